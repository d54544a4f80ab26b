import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from ostinato.evaluation import standalone
from ostinato.probes.structure import jobs as structure
from ostinato.runs.folder import Run
from ostinato.runs.metrics import rewind_log

NO_EVALUATION = "evaluation.during_training=false"
SMALL = [
    "structure.experiments=[repeated_tones/cycle5]",
    "structure.battery=[]",
    "structure.trials=2",
    "wandb.mode=disabled",
]


def stamps(run):
    return {path: path.stat().st_mtime_ns for path in Path(run).glob("results/*/*/result.json")}


def test_eval_reproduces_training_and_skips_what_is_done(fit, cli, saved):
    fit("run")
    cli("eval", "run", "--out", "again")
    pd.testing.assert_frame_equal(
        saved.metrics("again"), saved.metrics("run", ("structure", "baseline")), check_exact=True
    )
    cli("eval", "run/checkpoints/step-000002", "--out", "single")
    assert saved.metrics("single").equals(saved.metrics("again").query("step == 2").reset_index(drop=True))
    before = stamps("run")
    output = cli("eval", "run")
    assert stamps("run") == before != {}
    assert "nothing is left to compute" in output and "will be tested" not in output and "scored once" not in output
    shutil.rmtree("run/results/step-000002")
    output = cli("eval", "run")
    assert "Checkpoint at step 2:" in output and "Already stored: 9 results" in output


def test_a_failed_job_never_ends_training_and_can_be_redone(fit, cli, saved, monkeypatch):
    fit("calm")
    real = structure.jobs

    def with_one_broken(*arguments):
        first, *others = real(*arguments)
        return [type(first)(first.name, first.settings, lambda _: 1 / 0, 1.0), *others]

    with monkeypatch.context() as patch:
        patch.setattr(structure, "jobs", with_one_broken)
        assert "division by zero" in fit("run")
        # It fails at each of the four checkpoints, and on the baseline.
        assert len(list(Path("run/results").glob("*/*.failed.txt"))) == 5
        with pytest.raises(SystemExit, match="5 evaluations failed"):
            cli("eval", "run")
    cli("eval", "run")
    assert not list(Path("run/results").glob("*/*.failed.txt"))
    saved.assert_identical("run", "calm")


def test_follow_takes_checkpoints_as_they_appear_and_after_a_rewind(fit, cli, saved, monkeypatch):
    fit("calm")
    fit("run", NO_EVALUATION)
    run = Run(Path("run"))
    log = run.log_file.read_text()
    rewind_log(run, 1)
    held = [run.set_aside(run.checkpoints / f"step-00000{step}") for step in (2, 3)]

    def meanwhile(_):
        folder = held.pop(0)
        folder.rename(run.checkpoints / folder.name)
        if not held:
            run.log_file.write_text(log)
            run.set_aside(run.results / "step-000001")

    monkeypatch.setattr(standalone, "sleep", meanwhile)
    cli("eval", "run", "--follow")
    saved.assert_identical("run", "calm")


def test_a_result_never_counts_beside_other_weights(fit, cli, saved):
    fit("run", "trainer.max_steps=1")
    fit("other", "trainer.max_steps=1", "run.seed=1")
    own = saved.metrics("run")
    shutil.rmtree("run/results/step-000001")
    shutil.copytree("other/results/step-000001", "run/results/step-000001")
    fit("run", "trainer.max_steps=1", NO_EVALUATION)
    assert set(saved.metrics("run", "structure")["step"]) == {0}
    cli("eval", "run")
    assert saved.metrics("run").equals(own)


def test_a_checkpoint_whose_weights_changed_is_refused(fit, cli, capsys):
    fit("run", NO_EVALUATION, "trainer.max_steps=1")
    shutil.copy("run/checkpoints/step-000000/model.safetensors", "run/checkpoints/step-000001")
    with pytest.raises(SystemExit, match="failed"):
        cli("eval", "run")
    assert "step-000001 has changed since it was saved" in capsys.readouterr().out


def test_a_published_series_is_evaluated_by_step(cli, saved, tiny_network):
    for seed, name in enumerate(["initialmodel", "checkpoint-20", "checkpoint-100"]):
        tiny_network(seed).save_pretrained(f"series/{name}")
    cli("eval", "series", *SMALL)
    effects = saved.metrics("runs/eval-series", "structure").query("metric.str.endswith('effect')")
    assert effects["step"].tolist() == [0, 20, 100] and effects["value"].nunique() == 3
    with pytest.raises(SystemExit, match="--out"):
        cli("eval", "series/checkpoint-20", "--out", "runs/eval-series", *SMALL)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["bare", "--only", "structure"], "features but no surprise"),
        (["bare"], "brain.data"),
        (["full", "--only", "brain"], "brain.data"),
        (["full", "--only", "brian"], "Did you mean 'brain'"),
        (["full", "--follow"], "folder of a run"),
        (["./missing"], "Check the path"),
    ],
)
def test_an_evaluation_with_nothing_to_do_is_refused(cli, tiny_network, arguments, message):
    tiny_network().save_pretrained("full")
    tiny_network().wav2vec2.save_pretrained("bare")
    with pytest.raises(SystemExit, match=message):
        cli("eval", *arguments)
    assert not Path("runs").exists()


def test_a_newer_format_is_refused(fit, cli):
    fit("run", NO_EVALUATION, "trainer.max_steps=1")
    record = Path("run/run.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format": 99}))
    with pytest.raises(SystemExit, match="newer ostinato"):
        cli("eval", "run")


def test_damaged_results_and_stray_files_never_end_training(fit, saved):
    fit("calm")
    fit("run", "trainer.max_steps=2")
    next(Path("run/results/step-000001").glob("*/result.json")).write_text("")
    Path("run/checkpoints/step-000000/ostinato.json").unlink()
    for archive in ("results/step-000001.zip", "checkpoints/step-000001.tar"):
        Path("run", archive).touch()
    assert "step-000000 is not evaluated" in fit("run")
    assert saved.metrics("run").equals(saved.metrics("calm"))


def test_a_results_folder_never_mixes_two_models(cli, saved, tiny_network):
    tiny_network(0).save_pretrained("model")
    cli("eval", "model", *SMALL)
    before = saved.metrics("runs/eval-model")
    tiny_network(1).save_pretrained("model")
    with pytest.raises(SystemExit, match="another model"):
        cli("eval", "model", "structure.experiments=[local_global]", *SMALL[1:])
    assert saved.metrics("runs/eval-model").equals(before)


def test_the_newest_checkpoint_of_an_unfinished_run_gets_the_battery(fit, cli, saved):
    fit("run", NO_EVALUATION, "trainer.max_steps=2")
    shutil.rmtree("run/checkpoints/step-000002")
    cli("eval", "run", "structure.experiments=[]", "structure.battery=[repeated_tones/cycle5]")
    assert set(saved.metrics("run", "structure")["step"]) == {1}
    with pytest.raises(SystemExit, match="no checkpoint is saved"):
        cli("eval", "run", "evaluation.full_steps=[77]")
