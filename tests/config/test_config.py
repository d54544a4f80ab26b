import subprocess
import sys
from dataclasses import asdict, fields
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ostinato.config.loading import PACKAGED, load_config
from ostinato.config.schema import CheckpointSettings, Config
from ostinato.errors import InputError
from ostinato.runs.folder import Run


@pytest.mark.parametrize("path", sorted(PACKAGED.glob("*.yaml")), ids=lambda path: path.name)
def test_a_packaged_config_is_found_with_or_without_its_suffix(path):
    assert load_config([path.name]) == load_config([path.stem]) != load_config()


@pytest.mark.parametrize("name", ["speech", "music", "environment", "mixed"])
def test_the_paper_configs_hold_its_recipe(name):
    config = load_config([name])
    assert (config.data.batch_clips, config.data.group_clips, config.trainer.max_steps) == (256, 4, 100_000)
    assert (config.model.layers, config.model.heads, config.model.pre_norm) == (12, 12, False)
    rates = [config.optimizer.rate(step) for step in (16_000, 32_000, 216_000)]
    assert rates == pytest.approx([2.5e-4, 5e-4, 2.5e-4])
    temperatures = [config.objective.gumbel_temperature(step) for step in (0, 100_000, 400_000)]
    assert temperatures == pytest.approx([2, 1.2131, 0.5], abs=1e-4)


def test_the_schedule_is_the_papers():
    expected = [*range(101), *range(110, 1001, 10), *range(1100, 10_001, 100), *range(11_000, 100_001, 1000)]
    assert CheckpointSettings().steps(100_000) == expected
    assert len(expected) == 371


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(1, 3), st.integers(1, 12_000))
def test_the_listed_steps_are_those_that_are_due(digits, last):
    schedule = CheckpointSettings(digits)
    assert schedule.steps(last) == [step for step in range(last + 1) if schedule.is_due(step, last)]


def test_a_file_extends_the_packaged_config_of_its_own_name():
    Path("music.yaml").write_text("extends: music.yaml\nmodel:\n  layers: 3\nrun:\n  seed: 4\n")
    config = load_config(["music.yaml"], ["run.seed=5"])
    assert (config.model.layers, config.run.seed, config.data.corpora) == (3, 5, "fma")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_reads_the_same(encoding):
    Path("mine.yaml").write_text("extends: demo.yaml\r\n\r\nrun:\r\n  dir: café\r\n", encoding=encoding, newline="")
    assert asdict(load_config(["mine.yaml"])) == asdict(load_config(["demo.yaml"], ["run.dir=café"]))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model.layer=3"], "Did you mean 'model.layers'"),
        (["max_steps=3"], "trainer.max_steps"),
        (["model.layers=many"], "model.layers is not valid"),
        (["model.layers"], "key=value"),
        (["model=3"], "model is a section"),
        (["model.heads=7"], "multiple of model.heads"),
        (["model.heads=0"], "model.heads is 0"),
        (["optimizer.learning_rate=-1"], "above 0"),
        (["trainer.devices=-1"], "auto or a count"),
        (["trainer.max_steps=500000"], "optimizer.decay_steps"),
        (["wandb.mode=loud"], "wandb.mode"),
        (["structure.experiments=words"], r"\[words\]"),
        (["structure.paradigms.x.patern=AAB"], "patern"),
        (["brain.datasets=NH2015"], "brain.datasets"),
        (["run.dir=${run.nowhere}"], "run.dir"),
        (["brain.rois=[a"], "not valid YAML"),
        (["data.shards=a-0.tar", "data.shards=a-1.tar"], "quote a value with braces"),
    ],
)
def test_a_bad_setting_is_named(overrides, message):
    with pytest.raises(InputError, match=message):
        load_config(["music.yaml"], overrides)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model:\n\tlayers: 3", "not valid YAML"),
        ("run: {seed: 1}\nrun: {dir: x}", "duplicate key"),
        ("- a", "not a list"),
        ("run:\n  dir: run #1", "line 2.*in quotes"),
        ("run: &a {<<: *a}", "not valid YAML"),
        ("", "is empty"),
        ("extends: musik.yaml", "Did you mean 'music.yaml'"),
        ("extends: other.yaml", "extends itself"),
        ("run: !!python/object/apply:os.mkdir [made]", "run is a section"),
    ],
)
def test_a_bad_file_is_named(text, message):
    Path("other.yaml").write_text("extends: mine.yaml")
    Path("mine.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_config(["mine.yaml"])
    assert not Path("made").exists()


def test_help_and_config_errors_import_nothing_heavy():
    script = (
        "import sys, ostinato.cli, ostinato.config.loading; ostinato.cli.main(['--help']);"
        "assert not {'torch', 'pandas', 'wandb'} & set(sys.modules)"
    )
    shown = subprocess.run([sys.executable, "-c", script], cwd=PACKAGED.parents[1], capture_output=True, text=True)
    assert shown.returncode == 0, shown.stderr
    assert "fit" in shown.stdout


NAMES = ["2024.10", "007", "no", "1e3", "1_000", "12:30", "2024-01-02", "c${foo}", "c${", r"a\${b}\c", "???", "é"]


def texts(config):
    paths = [config.run.dir, config.run.init_from, config.data.shards, config.brain.data, config.wandb.group]
    return [*paths, config.structure.alphabets["1.10"]]


def saved_and_loaded(config):
    Run(Path("saved")).describe("name", {}, config)
    Path("copy.yaml").write_bytes(Path("saved/config.yaml").read_bytes())
    return load_config(["copy.yaml"])


@pytest.mark.parametrize("name", [*NAMES, "run #1", "a: b", "[a", "{1..3}.tar", "'tis", "*a", " a "])
def test_a_typed_name_stays_text_on_the_command_line_and_in_the_saved_config(name):
    keys = ["run.dir", "run.init_from", "data.shards", "brain.data", "wandb.group", "structure.alphabets.1.10"]
    config = load_config([], [f"{key}={name}" for key in keys])
    assert texts(config) == [name] * 6
    assert saved_and_loaded(config) == config


@pytest.mark.parametrize("name", NAMES)
def test_a_typed_name_stays_text_in_a_file(name):
    Path(name).write_text("run: {seed: 3}")
    text = "extends: @\nrun:\n dir: @\n init_from: @ # why\ndata:\n shards: @\nbrain:\n data: @\n rois:\n - @\n"
    text += "wandb:\n group: @\nstructure:\n alphabets:\n  1.10: @\n"
    Path("mine.yaml").write_text(text.replace("@", name), encoding="utf-8")
    config = load_config(["mine.yaml"])
    assert (texts(config), config.brain.rois, config.run.seed) == ([name] * 6, [name], 3)


@pytest.mark.parametrize(
    "reference",
    ["${.seed}", "${..run.seed}", "${ run.seed }", "${run[seed]}", "${[run][seed]}", "${oc.select:run.seed}"],
)
def test_every_form_of_reference_is_resolved(reference):
    Path("mine.yaml").write_text(f"run:\n dir: s{reference}\n seed: 3")
    assert (
        load_config(["mine.yaml"]).run.dir == load_config([], ["run.seed=3", f"run.dir=s{reference}"]).run.dir == "s3"
    )


def test_lists_nulls_quotes_references_and_aliases_keep_their_meaning(monkeypatch):
    monkeypatch.setenv("SCRATCH", "/big")
    Path("mine.yaml").write_text("run: {seed: &n 010}\nwandb: {<<: {group: *n}, entity: }\noptimizer: {eps: 1e-3}")
    overrides = ["data.shards=[007, 1.10]", "brain.data=null", "brain.sounds='null'"]
    config = load_config(["mine.yaml"], [*overrides, "run.dir=${oc.env:SCRATCH}/s${run.seed}"])
    assert (config.data.shards, config.brain.data, config.brain.sounds) == (["007", "1.10"], None, "null")
    assert (config.run.dir, config.wandb.group, config.wandb.entity) == ("/big/s10", "010", None)
    assert config.optimizer.eps == 0.001
    assert saved_and_loaded(config) == config


def test_a_number_with_leading_zeros_is_decimal():
    Path("mine.yaml").write_text("structure:\n paradigms:\n  x: {soa_ms: 0500, length: 060, train_lengths: [010, 08]}")
    config = load_config(["mine.yaml"], ["run.seed=010", "structure.negatives=050", "trainer.max_steps=1_000"])
    paradigm = config.structure.paradigms["x"]
    assert (paradigm.soa_ms, paradigm.length, paradigm.train_lengths) == (500, 60, [10, 8])
    assert (config.run.seed, config.structure.negatives, config.trainer.max_steps) == (10, 50, 1000)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("optimizer.betas=[[0.9], 0.98]", r"optimizer.betas\[0\] is \[0.9\], but it takes one number"),
        ("evaluation.full_steps=[[1, 2]]", r"full_steps\[0\] is \[1, 2\], but it takes one number"),
        ("structure.paradigms.x.train_lengths=[{a: 1}]", r"train_lengths\[0\] is a section"),
        ("structure.experiments=[[words]]", r"experiments\[0\] is \[words\], but it takes one value"),
        ("data.shards=[[a, b]]", r"shards\[0\] is \[a, b\]"),
        ("model.layers=", "model.layers is empty"),
        (f"run.seed={10**22}", rf"run.seed .* '{10**22}'. Give a whole number below 2\^63"),
        ("checkpoints.resume_minutes=1:30", "resume_minutes .* '1:30'"),
        ("optimizer.learning_rate=0,001", "learning_rate .* '0,001'"),
        ("optimizer.clip_norm=.nan", "clip_norm .* '.nan'"),
        ("structure.paradigms.x.sounds.a.db=-.inf", "a.db .* finite"),
    ],
)
def test_a_value_of_the_wrong_type_is_refused_with_its_key(override, message):
    with pytest.raises(InputError, match=message):
        load_config([], [override])


@pytest.mark.parametrize("value", [".nan", ".inf", "1e999"])
def test_every_float_setting_but_the_clip_norm_must_be_finite(value):
    keys = {
        f"{section.name}.{field.name}"
        for section in fields(Config)
        for field in fields(section.type)
        if field.type in (float, float | None)
    }
    assert len(keys) > 20
    for key in keys - {"optimizer.clip_norm"}:
        with pytest.raises(InputError, match=f"{key} is not valid: got '{value}'. Give a finite number"):
            load_config([], [f"{key}={value}"])
    assert load_config([], ["optimizer.clip_norm=.inf"]).optimizer.clip_norm == float("inf")


def test_a_saved_config_keeps_numbers_that_a_new_config_may_not_have():
    config = load_config([], ["run.dir=saved"])
    config.checkpoints.resume_minutes, config.structure.seed = float("inf"), 10**22
    Run(Path("saved")).describe("name", {}, config)
    assert load_config(["saved/config.yaml"]) == config


def test_an_error_in_a_file_names_the_line():
    Path("mine.yaml").write_text("run:\n  seed: 1\nmodel:\n  layers: 2.5\n")
    with pytest.raises(InputError, match=r"mine.yaml, line 4: model.layers .* '2.5'"):
        load_config(["mine.yaml"])


def test_choices_and_booleans_are_read_in_any_letter_case():
    config = load_config([], ["wandb.mode=Offline", "model.pre_norm=TRUE", "evaluation.baseline=No"])
    assert (config.wandb.mode, config.model.pre_norm, config.evaluation.baseline) == ("offline", True, False)


def test_a_number_may_be_a_reference():
    assert load_config([], ["run.seed=7", "structure.seed=${run.seed}"]).structure.seed == 7
