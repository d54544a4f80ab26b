"""The manual's commands, run at small size on simulated data."""

import re
import shlex
import shutil
from contextlib import chdir
from dataclasses import asdict
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import soundfile
import yaml

from ostinato.cli import app, main
from ostinato.config.loading import load_config
from ostinato.config.schema import Config
from ostinato.probes.structure.settings import ContrastSettings, ParadigmSettings, SoundSettings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PARADIGMS = ROOT / "docs/paradigms.md"
TUTORIALS = sorted((ROOT / "docs/tutorials").glob("*.md"))
NOTEBOOK = ROOT / "docs/tutorials/eeg.ipynb"
SMALL_TRAINING = """trainer.max_steps=1 data.batch_clips=4 data.group_clips=4 data.validation_clips=2
    model.conv_channels=8 model.layers=1
    model.width=16 model.inner_width=16 model.heads=2 model.position_kernel=4 model.position_groups=2 model.codes=8"""
SMALL_EVALUATION = """structure.trials=2 structure.experiments=[repeated_tones/cycle5] structure.battery=[]
    evaluation.baseline=false wandb.mode=disabled"""
CHECKPOINT = "runs/demo-seed0/checkpoints/step-000001"
PLACEHOLDERS = {
    r"step-\d{6}": "step-000001",
    r"\b(CHECKPOINT|MODEL)\b|facebook/wav2vec2-base-960h": CHECKPOINT,
    r" midi_folder": "",
    r"seed\*": "seed0",
}
# These need a server, a cluster, or a publisher's files, and have tests of their own. Here they are only parsed.
ONLY_PARSED = (
    r"ostinato (check|download|submit|sync|prepare (?!folder))|num_nodes|NDEM/|openai/|comparison\.|transfer\.esc50"
    # validation.md's commands are others of this manual, at a size that takes minutes.
    r"|--only structure structure\.precision=32"
)


def blocks(page, language):
    text = page.read_text()
    for placeholder, value in PLACEHOLDERS.items():
        text = re.sub(placeholder, value, text)
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def commands(page):
    return [
        line
        for block in blocks(page, "sh")
        for line in block.replace("\\\n", "").splitlines()
        if line.startswith("ostinato ")
    ]


def made_small(arguments):
    small = {"fit": f"{SMALL_TRAINING} {SMALL_EVALUATION}", "eval": SMALL_EVALUATION}.get(arguments[0], "")
    given = {argument.partition("=")[0] for argument in arguments}
    if {"aab.yaml", "pitch.yaml"} & set(arguments):
        given |= {"structure.experiments", "structure.battery"}
    return [*arguments, *(setting for setting in small.split() if setting.partition("=")[0] not in given)]


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """The files that the manual takes for granted."""
    folder = tmp_path_factory.mktemp("manual")
    generator = np.random.default_rng(0)
    names = [f"sound{number}" for number in range(12)]
    with chdir(folder):
        for place in ("my_audio", "stimuli", "data/fmri/stimuli/165_natural_sounds", "data/birds/a", "data/birds/b"):
            Path(place).mkdir(parents=True)
            for name in names:
                soundfile.write(f"{place}/{name}.wav", generator.uniform(-0.3, 0.3, 32_000), 16_000)
        Path("data/fmri/neural/NH2015comp").mkdir(parents=True)
        labels = {"stim_names": names, "category_labels": ["Music"] * 12, "component_names": ["speech", "music"]}
        components = {key: np.array(values, object) for key, values in labels.items()} | {
            "R": generator.random((12, 2))
        }
        scipy.io.savemat("data/fmri/neural/NH2015comp/components.mat", components)
        np.savez("mylab.npz", sounds=names, responses=generator.random((12, 5, 2)), participant=1)
        shutil.copy("stimuli/sound0.wav", "sound.wav")
        Path("events.tsv").write_text("onset\tduration\ttrial_type\n0\t0.5\ta\n0.5\t0.5\tb\n")
        Path("phonemes.txt").write_text("DH AH K AE T S AE T\n")
        Path("pitch.yaml").write_text(blocks(PARADIGMS, "yaml")[0])
        Path("people.csv").write_text(blocks(PARADIGMS, "csv")[0])
        main(["prepare", "folder", "my_audio", "--out", "data/shards/fma"])
        main(made_small(["fit", "--config", "demo.yaml"]))
        for name in ("music", "speech"):
            main(made_small(["fit", "--config", f"{name}.yaml", "data.shards=data/shards/fma"]))
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_the_commands_of_a_page(page, workspace, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(shutil.copytree(workspace, tmp_path / "workspace"))
    for line in commands(page):
        arguments = shlex.split(line, comments=True)[1:]
        if re.search(ONLY_PARSED, line):
            app.parse_args(arguments, exit_on_error=False)
            load_config([], [argument for argument in arguments if re.match(r"\w+\.[\w.]+=", argument)])
        else:
            assert cli(*made_small(arguments)), line


def test_the_python_examples_that_need_only_a_run(workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    monkeypatch.setenv("MPLBACKEND", "agg")
    names = {}
    for page in ("reference.md", "structure.md"):
        exec(blocks(ROOT / "docs" / page, "python")[0], names)
    assert len(names["curves"]) and names["table"]["surprise"].notna().all()


def test_yaml_examples_are_valid_configs(tmp_path):
    examples = [block for page in PAGES for block in blocks(page, "yaml")]
    assert examples
    for example in examples:
        (tmp_path / "example.yaml").write_text(example)
        assert load_config([tmp_path / "example.yaml"]) != Config()


def test_every_key_has_one_row_and_its_stated_default_is_true():
    defaults = asdict(Config())
    row = rf"^\| `((?:{'|'.join(defaults)})\.(?!json)\w+)` \|(.*?)\|"
    rows = [found for page in PAGES for found in re.findall(row, page.read_text(), re.MULTILINE)]
    assert sorted(key for key, _ in rows) == sorted(f"{name}.{key}" for name, keys in defaults.items() for key in keys)
    for key, cell in rows:
        if stated := re.fullmatch(r" `?([\d.]+|false|true|(?<=`)[^`]+)`? ", cell):
            assert load_config([], [f"{key}={stated[1]}"]) == Config(), key
        else:
            # A default may be given in words only where the value is empty.
            assert not attrgetter(key)(Config()), key


def test_every_key_of_a_paradigm_has_one_row_and_its_stated_default_is_true():
    defaults = asdict(ParadigmSettings())
    for section, settings in (("sounds", SoundSettings()), ("contrasts", ContrastSettings())):
        del defaults[section]
        defaults |= {f"{section}.NAME.{key}": value for key, value in asdict(settings).items()}
    table = PARADIGMS.read_text().split("\n## Keys\n")[1].split("\n## ")[0]
    rows = re.findall(r"^\| `([\w.]+)` \|.*?\|(.*?)\|", table, re.MULTILINE)
    assert sorted(key for key, _ in rows) == sorted(defaults)
    for key, cell in rows:
        if stated := re.fullmatch(r" (\d+|`[\w-]+`) ", cell):
            assert yaml.safe_load(stated[1].strip("`")) == defaults[key], key
        else:
            assert not defaults[key], key


@pytest.mark.parametrize("page", [*PAGES, *TUTORIALS, NOTEBOOK], ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_files_and_headings(page):
    for file, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"(?s)```.*?```", "", page.read_text())
    ):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], anchor
