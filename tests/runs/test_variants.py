"""A curve is one model under one method, and no result takes the place of another."""

import errno
import gc
import json
import os
import random
import shutil
import subprocess
import sys
import weakref
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from ostinato.config import schema
from ostinato.config.schema import Config
from ostinato.errors import InputError
from ostinato.evaluation import precision, standalone
from ostinato.evaluation.runner import Evaluator
from ostinato.models.abilities import MASKED_PREDICTION
from ostinato.probes.jobs import Job, Result
from ostinato.probes.structure.settings import METHOD_VERSION
from ostinato.reports import caveats, closing
from ostinato.reports.study import Study
from ostinato.runs import results
from ostinato.runs.folder import Run, by_step
from ostinato.runs.metrics import MetricsFile
from ostinato.runs.results import ResultStore, all_results, failures
from ostinato.runs.states import rewind

ONE_JOB = "structure.experiments=[repeated_tones/cycle5]"
JOB = "structure/repeated_tones/cycle5/effects"
EFFECT = "structure/repeated_tones/cycle5/effect"
FOREIGN = [ONE_JOB, "structure.battery=[]", "structure.trials=2", "wandb.mode=disabled"]
BATTERY_ONLY = ["structure.experiments=[]", "structure.battery=[repeated_tones/cycle5/effects]"]
RELEASE = Path(__file__).parents[1] / "stored/format-1"


@pytest.fixture(autouse=True)
def _without_closing_figures(monkeypatch):
    """Drawing would take most of these tests' time. The verb `report` still draws."""
    monkeypatch.setattr(closing, "write_report", lambda *_: None)
    monkeypatch.setattr(closing, "_draw_picture", lambda *_: None)


@pytest.fixture
def train(fit):
    return lambda folder, *overrides, steps=2: fit(folder, ONE_JOB, f"trainer.max_steps={steps}", *overrides)


@pytest.fixture
def keep_even_steps(monkeypatch):
    """A setting that drops the weights of odd steps, so that a run needn't reach step 11 to drop any."""
    monkeypatch.setattr(schema, "_significant_digits", lambda step: 1 + step % 2)
    return "checkpoints.keep_digits=1"


@contextmanager
def locked_by_another_process(path):
    holding = f"import fcntl; f = open({path!r}, 'a'); fcntl.lockf(f, fcntl.LOCK_EX); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", holding], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        yield lambda: holder.communicate(b"\n")
        if holder.poll() is None:
            holder.communicate(b"\n")


def store(step, name=JOB, **settings):
    return ResultStore(Run(Path("run")), step, Job(name, settings, None, 0))


def stored(folder):
    """The bytes of every record under results/, by path."""
    paths = (path.relative_to(folder) for path in Path(folder).glob("results/**/result.json"))
    return {path: (folder / path).read_bytes() for path in paths if ".partial-" not in str(path)}


def curves(folder):
    """The effect at each step for each set of settings, read without the program's help."""
    found = {}
    for path, content in stored(folder).items():
        if (record := json.loads(content))["job"] == JOB:
            step = int(path.parts[1].removeprefix("step-"))
            found.setdefault(json.dumps(record["settings"]), {})[step] = record["metrics"][EFFECT]
    return found


def curve(folder, **settings):
    (values,) = (each for key, each in curves(folder).items() if settings.items() <= json.loads(key).items())
    return values


def shown(folder):
    table = pd.read_csv(Path(folder, "metrics.csv"), dtype={"value": str}).query("metric == @EFFECT")
    return dict(zip(table["step"], map(float, table["value"]), strict=True))


def test_other_settings_are_kept_beside_and_shown_when_asked(train, cli):
    train("run", steps=1)
    assert "With this command's settings" in cli("eval", "run", "structure.trials=3")
    both = stored("run")
    assert shown("run") == curve("run", trials=2) != curve("run", trials=3)
    others = pd.read_csv("run/metrics.csv").query(
        "metric.str.match(@pattern)", local_dict={"pattern": f"variant/.*/{EFFECT}$"}
    )
    assert others["value"].tolist() == pytest.approx(list(dict(sorted(curve("run", trials=3).items())).values()))
    asked = Study.read([Path("run")], requests=["trials=3"]).final(JOB)
    assert [each.value(EFFECT) for each in asked] == [curve("run", trials=3)[1]]
    with pytest.raises(SystemExit, match="No result has the variant 'trials=9'"):
        cli("report", "run", "--variant", "trials=9")

    cli("eval", "run", "structure.trials=3", "--show")
    assert "trials=2 are kept" in cli("eval", "run")
    assert shown("run") == curve("run", trials=3)
    assert stored("run") == both and not Path("run/set-aside").exists()


def test_a_second_config_in_the_folder_replaces_nothing(train):
    train("run", steps=1)
    before = stored("run")
    train("run", "structure.seed=1", steps=1)
    assert before.items() < stored("run").items() and shown("run") == curve("run", seed=0)


def test_a_longer_curve_never_displaces_a_result(fit, cli):
    fit("run", *BATTERY_ONLY, "trainer.max_steps=1")
    cli("eval", "run", ONE_JOB, "structure.trials=3")
    assert shown("run") == curve("run", trials=2) and len(shown("run")) == 1 < len(curve("run", trials=3))
    Path("run/results/shown.json").write_text("")
    with pytest.raises(SystemExit, match="Delete this one file"):
        cli("report", "run")
    Path("run/results/shown.json").unlink()
    assert Study.read([Path("run")]).series([EFFECT])["value"].tolist() == [*curve("run", trials=2).values()]


def test_the_later_of_show_and_a_change_in_fit_decides(train, cli, keep_even_steps):
    train("run", keep_even_steps)
    cli("eval", "run", "structure.trials=3", "--show")
    assert "have changed" not in train("run", keep_even_steps, steps=4)
    assert shown("run") == curve("run", trials=3)
    assert "1 evaluation jobs have changed" in train("run", keep_even_steps, "structure.trials=4", steps=5)
    assert shown("run") == curve("run", trials=4) and list(shown("run")) == [0, 2, 4, 5]


def test_runs_with_other_settings_of_their_own_are_pooled_by_those_they_share(train, cli):
    for seed in range(2):
        train(f"run{seed}", f"run.seed={seed}", f"structure.seed={seed}", steps=1)
        cli("eval", f"run{seed}", "structure.seed=2")
    pooled = Study.read([Path("run0"), Path("run1")]).final(JOB)
    assert [each.record["settings"]["seed"] for each in pooled] == [2, 2]


def test_a_result_that_cannot_be_read_just_now_stays(monkeypatch):
    def stale(_):
        raise OSError(errno.ESTALE, "Stale file handle")

    store(0, trials=30).write(Result({EFFECT: 30}), "weights", 0)
    with monkeypatch.context() as patch:
        patch.setattr(results, "read_record", stale)
        store(0, trials=2).write(Result({EFFECT: 2}), "weights", 0)
    assert curve("run", trials=30) == {0: 30} and curve("run", trials=2) == {0: 2}


def test_a_baseline_by_a_newer_method_hides_nothing():
    store(0, method=1).write(Result({EFFECT: 1}), "weights", 0)
    store(None, f"baseline/{JOB}", method=2).write(Result({f"baseline/{EFFECT}": 2}), "observer", 0)
    assert MetricsFile(Run(Path("run"))).table()["metric"].tolist() == [EFFECT]


def test_each_variant_has_its_own_failure():
    for trials in (2, 3):
        store(0, trials=trials).write_failure(f"{trials} trials")
    Path(f"{store(0).folder}.failed.txt").write_text("from version 0.1.0")
    store(0, trials=2).write(Result({}), "weights", 0)
    assert [path.read_text() for path in failures(Run(Path("run")))] == ["3 trials"]


def test_steps_whose_weights_are_gone_stay_in_their_own_curve(train, cli):
    train("run")
    for step in (0, 1):
        shutil.rmtree(f"run/checkpoints/step-00000{step}")
    cli("eval", "run", "structure.trials=4")
    assert shown("run") == curve("run", trials=2) and len(shown("run")) == 3
    cli("report", "run")
    listed = pd.read_csv("run/report/other_variants.csv").query("job == @JOB").reset_index()
    assert listed[["differs in", "checkpoints"]].to_numpy().tolist() == [["trials=4", 1]]
    assert Path("run", listed["folder"][0], "curves.parquet").exists()


def test_two_writers_at_once_lose_and_mix_nothing(monkeypatch):
    # Each writer has looked before the other wrote, and believes that its settings are the first.
    monkeypatch.setattr(ResultStore, "_has_first_settings", lambda _: True)
    run = Run(Path("run"))
    for step, order in enumerate([(2, 4, 4), (4, 2, 4)]):
        for trials in order:
            ResultStore(run, step, Job(JOB, {"trials": trials}, None, 0)).write(
                Result({EFFECT: trials}), "weights", step
            )
    MetricsFile(run).refresh()
    assert shown("run") == {0: 2, 1: 2} and curve("run", trials=4) == {0: 4, 1: 4} and len(stored("run")) == 4


def test_baselines_of_two_models_stand_together_and_follow_their_jobs():
    run = Run(Path("run"))
    for job, seed, weights in (("brain/a", 0, "filters"), ("structure/b", 0, "observer"), ("brain/a", 1, "filters")):
        name = f"baseline/{job}"
        ResultStore(run, None, Job(name, {"seed": seed}, None, 0)).write(Result({name: seed}), weights, 0)
    ResultStore(run, 0, Job("brain/a", {"seed": 1}, None, 0)).write(Result({"brain/a": 5}), "weights", 0)
    assert len(dict(all_results(run))[None]) == 3
    assert MetricsFile(run).table().set_index("metric")["value"].to_dict() == {"baseline/brain/a": 1, "brain/a": 5}


@pytest.mark.parametrize("first", ["bf16", "16"])
def test_auto_precision_is_recorded_as_a_format_and_survives_other_hardware(train, cli, monkeypatch, first):
    def hardware(fastest):
        monkeypatch.setattr(precision, "pick_dtype", lambda name, _: precision.PRECISIONS.get(name, fastest))

    hardware(precision.PRECISIONS[first])
    train("run", "structure.precision=auto", steps=1)
    before = stored("run")
    hardware(torch.float32)
    # A follower may start before the first result is stored.
    early = Run(shutil.copytree(Path("run"), Path("early"), ignore=shutil.ignore_patterns("results")))
    assert (
        precision.with_precision(Config(), early, torch.device("cpu"), abilities=MASKED_PREDICTION).structure.precision
        == first
    )
    cli("eval", "run")
    assert stored("run") == before
    train("run", "structure.precision=auto")
    assert len(curves("run")) == 1 and sorted(curve("run", precision=first)) == [0, 1, 2]


def test_a_gpu_without_the_first_format_starts_another_curve(monkeypatch, capsys):
    def v100(name, _):
        if name == "bf16":
            raise InputError
        return torch.float16

    run = Run(Path("run"))
    ResultStore(run, 0, Job(JOB, {"precision": "bf16"}, None, 0)).write(Result({}), "weights", 0)
    monkeypatch.setattr(precision, "pick_dtype", v100)
    assert (
        precision.with_precision(Config(), run, torch.device("cuda"), abilities=MASKED_PREDICTION).structure.precision
        == "16"
    )
    assert "evaluated again" in capsys.readouterr().out


def test_a_format_that_no_job_uses_is_never_refused(fit, cli, monkeypatch):
    def v100(*_):
        raise InputError("This GPU only emulates bf16.")

    monkeypatch.setattr(precision, "pick_dtype", v100)
    for unplanned in (["evaluation.during_training=false"], ["structure.experiments=[]", "structure.battery=[]"]):
        fit("run", "structure.precision=bf16", "trainer.max_steps=1", *unplanned)
    with pytest.raises(SystemExit, match="nothing to evaluate on"):
        cli("eval", "run", ONE_JOB, "--only", "brain")
    with pytest.raises(SystemExit, match="emulates"):
        cli("eval", "run", ONE_JOB)


def test_the_releases_effects_are_labelled_and_never_joined_to_a_newer_methods(cli, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASE, "copy"))
    before, old = stored("run"), shown("run")
    cli("report", "run")
    page = Path("run/report/report.html").read_text()
    assert "older method (method 1)" in page and "ostinato eval run" in page

    other_seed = Run(shutil.copytree(Path("run"), Path("seed1")))
    other_seed.record_file.write_text(json.dumps(other_seed.record() | {"seed": 1}))
    shutil.rmtree("run/checkpoints/step-000000")
    assert "older method (method=1)" in cli("fit", "--config", "run/config.yaml", "trainer.max_steps=2")
    assert shown("run") == curve("run", method=METHOD_VERSION) and list(shown("run")) == [1, 2]
    assert before.items() < stored("run").items() and curve("run", method=1) == old

    study = Study.read([Path("run"), other_seed.path])
    assert set(study.series([EFFECT])["run"]) == {"run"} and "seed1: Its structure results with an older" in str(
        caveats.warnings(study)
    )
    study = Study.read([Path("run"), other_seed.path], requests=["method=1"])
    assert study.series([EFFECT])["value"].tolist() == [*old.values()] * 2


def test_a_results_folder_follows_weights_and_not_paths(train, cli):
    train("run", "evaluation.during_training=false")
    cli("eval", "run", "--out", "out")
    before = stored("out")
    Path("run").rename("renamed")
    cli("eval", "renamed", "--out", "out")
    # With the same seed, this run starts from the same weights.
    train("run", "evaluation.during_training=false", "optimizer.learning_rate=0.01", steps=1)
    with pytest.raises(SystemExit, match="another model"):
        cli("eval", "run", "--out", "out")
    shutil.rmtree("run/checkpoints/step-000001")
    with pytest.raises(SystemExit, match="up to step 2"):
        cli("eval", "run", "--out", "out")
    assert stored("out") == before


def test_follow_ends_on_a_finished_run_whose_last_checkpoint_is_gone(train, cli, monkeypatch):
    train("run", "evaluation.during_training=false")
    shutil.rmtree("run/checkpoints/step-000002")
    # While a fit holds the lock, it may be about to save that checkpoint.
    with locked_by_another_process("run/.lock") as release:
        waits = [release]
        monkeypatch.setattr(standalone, "sleep", lambda _: waits.pop()())
        cli("eval", "run", "--follow")
        assert not waits and list(shown("run")) == [0, 1]
    assert "run: 2 checkpoints" in cli("eval", "run", "--follow")


def test_following_into_another_folder_drops_abandoned_weights(train, cli, monkeypatch):
    train("run", "evaluation.during_training=false", steps=3)
    train("replay", "evaluation.during_training=false", "optimizer.learning_rate=0.01", steps=3)
    Path("run/training.jsonl").unlink()
    for gone in ("run/checkpoints/step-000003", "replay/checkpoints/step-000002"):
        shutil.rmtree(gone)

    def replay(_):
        shutil.rmtree("run/checkpoints")
        Path("replay/checkpoints").rename("run/checkpoints")

    monkeypatch.setattr(standalone, "sleep", replay)
    cli("eval", "run", "--follow", "--out", "out")
    assert list(shown("out")) == [0, 1, 3]


@pytest.mark.parametrize("case", ["rewound", "replayed", "without set-aside"])
def test_a_restarted_follower_drops_abandoned_weights(train, cli, monkeypatch, case):
    for steps in (1, 2):
        train("run", "evaluation.during_training=false", steps=steps)
    train("replay", "evaluation.during_training=false", "optimizer.learning_rate=0.01")
    cli("eval", "run", "--out", "out")
    before = shown("out")
    rewind(Run(Path("run")), 1)

    def replay(_):
        Path("replay/checkpoints/step-000002").rename("run/checkpoints/step-000002")

    if case == "replayed":
        replay(0)
    elif case == "without set-aside":
        shutil.rmtree("run/set-aside")
        with pytest.raises(SystemExit, match="up to step 2"):
            cli("eval", "run", "--out", "out")
    monkeypatch.setattr(standalone, "sleep", replay)
    assert "abandoned its earlier weights from step 2" in cli("eval", "run", "--follow", "--out", "out")
    assert [shown("out")[step] == value for step, value in before.items()] == [True, True, False]
    assert [path.name for path in Path("out").glob("set-aside/*/results/*")] == ["step-000002"]


def test_a_results_folder_takes_one_eval_at_a_time_and_a_series_one_model(cli, tiny_network, monkeypatch):
    for seed in range(2):
        tiny_network(seed).save_pretrained(f"series/checkpoint-{seed}")
    Path("out").mkdir()
    with locked_by_another_process("out/.lock"), pytest.raises(SystemExit, match="Another command is writing to out"):
        cli("eval", "series", "--out", "out", *FOREIGN)
    assert list(Path("out").iterdir()) == [Path("out/.lock")]

    evaluate, models = Evaluator.evaluate, []
    probe = "import fcntl; fcntl.lockf(open('new/.lock', 'a'), fcntl.LOCK_EX | fcntl.LOCK_NB)"

    def watched(evaluator, checkpoint):
        assert b"BlockingIOError" in subprocess.run([sys.executable, "-c", probe], capture_output=True).stderr
        gc.collect()
        assert not any(model() for model in models)
        models.append(weakref.ref(checkpoint.load()))
        return evaluate(evaluator, checkpoint)

    monkeypatch.setattr(Evaluator, "evaluate", watched)
    cli("eval", "series", "--out", "new", *FOREIGN)
    assert len(models) == 2


def test_a_series_without_a_quantiser_and_folders_that_differ_in_stages(cli, tiny, tiny_network):
    for seed in range(2):
        tiny_network(seed).wav2vec2.save_pretrained(f"series/checkpoint-{seed}")
    responses = np.random.default_rng(0).random((12, 3))
    np.savez("lab.npz", sounds=[f"{number}.wav" for number in range(12)], responses=responses, participant=1)
    brain = ["brain.datasets=[lab.npz]", f"brain.sounds={tiny.parent / 'sounds'}", "evaluation.baseline=false"]
    for stage in ("layer_1", "layer_2"):
        printed = cli("eval", "series", "--out", stage, f"comparison.stages=[{stage}]", *brain, *FOREIGN)
        assert "probes are left out: structure" in printed
    study = Study.read([Path("layer_1"), Path("layer_2")])
    assert len(study.models) == len(study.final("brain/lab")) == 2


class Killed(BaseException):
    pass


class History:
    """A run, its results folder, and the things that a user may do to them."""

    def __init__(self, seed, train, cli, monkeypatch):
        self.random, self.train, self.cli, self.monkeypatch = random.Random(seed), train, cli, monkeypatch
        self.run, self.steps = Path("run"), 1
        self.requests = 0
        """How many commands may have changed which variant is shown."""
        self.used_show = False

    def settings(self):
        return self.random.choice([[], ["structure.trials=3"], ["structure.seed=1"]])

    def fit(self, more_steps=(0, 1, 2)):
        self.steps += self.random.choice(more_steps)
        trains = max(Run(self.run).states(), default=0) < self.steps
        self.requests += trains
        self.train(self.run, *self.settings(), steps=self.steps)
        assert self.steps in shown(self.run) or self.used_show or not trains

    def eval(self):
        options = self.random.choice([[], [], ["--show"], ["--out", "out"]])
        if "--show" in options:
            self.requests, self.used_show = self.requests + 1, True
        if by_step(self.run / "checkpoints"):
            self.cli("eval", self.run, ONE_JOB, *self.settings(), *options)

    def glance(self):
        """Evaluate every checkpoint with settings that no other command has."""
        if by_step(self.run / "checkpoints"):
            self.cli("eval", self.run, ONE_JOB, "structure.seed=2")

    def rewind(self):
        """The run goes back to a state from before its last checkpoint, which a follower has evaluated."""
        saved = max(Run(self.run).states())
        self.fit(more_steps=[1])
        self.cli("eval", self.run, ONE_JOB, "--out", "followed")
        rewind(Run(self.run), saved)
        if by_step(self.run / "checkpoints"):
            self.cli("eval", self.run, ONE_JOB, "--out", "followed")
            assert max(shown("followed")) <= saved

    def kill(self):
        """Stop a command just before one of the renames by which it stores anything."""
        left, replace = [self.random.randint(0, 12)], Path.replace

        def dying(path, target):
            left[0] -= 1
            if left[0] < 0:
                raise Killed
            return replace(path, target)

        with self.monkeypatch.context() as patch, suppress(Killed):
            patch.setattr(Path, "replace", dying)
            self.random.choice([self.fit, self.eval])()

    def delete(self):
        folders = list(by_step(self.run / "checkpoints").values())
        for folder in self.random.sample(folders, self.random.randint(0, len(folders))):
            shutil.rmtree(folder)

    def move(self):
        self.run = self.run.rename(f"{self.run}x")

    def replace(self):
        """Another model takes the run's path."""
        self.run.rename(f"old{self.random.random()}")
        rate, train = f"optimizer.learning_rate={self.random.uniform(0.001, 0.01)}", self.train
        self.train = lambda folder, *more, steps: train(folder, *more, *[rate] * ("rate" not in str(more)), steps=steps)
        self.fit()

    def report(self):
        self.cli("report", self.run)


@pytest.mark.parametrize("seed", range(int(os.environ.get("OSTINATO_TEST_HISTORIES", "2"))))
def test_no_history_mixes_a_curve_or_loses_or_displaces_a_result(seed, fit, cli, monkeypatch, keep_even_steps):
    def train(folder, *overrides, steps):
        # A run that has the job only in its battery has a shorter curve than any `eval` of it.
        jobs = [ONE_JOB] if seed % 2 else BATTERY_ONLY
        fit(folder, *jobs, keep_even_steps, f"trainer.max_steps={steps}", *overrides)

    def plain_curve(folder):
        table = MetricsFile(Run(folder)).table()
        return set(table.loc[table["metric"] == EFFECT, ["step", "value"]].itertuples(index=False))

    history = History(seed, train, cli, monkeypatch)
    names = ["fit", "kill", "kill", "eval", "eval", "eval", "rewind", "delete", "move", "replace"]
    models = {}
    for name in ["fit", "glance", *history.random.sample(names, len(names)), "report"]:
        print(name, file=sys.stderr)
        before, before_out = stored(history.run), stored("out")
        resumable = max(Run(history.run).states(), default=0)
        plain, requests = plain_curve(history.run), history.requests
        try:
            getattr(history, name)()
        except SystemExit as refusal:
            assert name in ("eval", "kill") and "another model" in str(refusal)

        # Only a resume may move results, and only those of the steps that it replays.
        for path, _ in before.items() - stored(history.run).items() if name != "replace" else ():
            assert name in ("fit", "kill", "rewind") and int(path.parts[1].removeprefix("step-")) > resumable
        for path, content in before_out.items() - stored("out").items():
            abandoned = history.run.glob(f"set-aside/*/checkpoints/{path.parts[1]}/ostinato.json")
            assert any(json.loads(content)["weights"] in record.read_text() for record in abandoned)
        if history.requests == requests and name != "replace":
            assert plain <= plain_curve(history.run)

        rate = Run(history.run).record()["identity"]["optimizer.learning_rate"]
        for record in (history.run / "checkpoints").glob("step-*/ostinato.json"):
            models.setdefault(rate, set()).add(json.loads(record.read_text())["weights"])
        for folder in (history.run, Path("out")):
            if not (all_curves := curves(folder)):
                continue
            records = map(json.loads, stored(folder).values())
            weights = {record["weights"] for record in records if record["job"] == JOB}
            assert folder == history.run or any(weights <= model for model in models.values())
            reported = Study.read([folder]).series([EFFECT])
            reported = dict(zip(reported["step"], reported["value"], strict=True))
            assert reported in all_curves.values()
            # A killed command may not have rebuilt metrics.csv.
            table = MetricsFile(Run(folder)).table()
            table = table[table["metric"].str.endswith(EFFECT) & ~table["metric"].str.startswith("baseline/")]
            for metric, rows in table.groupby("metric"):
                values = dict(zip(rows["step"], rows["value"], strict=True))
                assert values in all_curves.values() and (metric != EFFECT or values == reported)
            assert len(table) == sum(map(len, all_curves.values()))
