"""Each tutorial, from its first step to its last, in an empty folder. Runs are cut short, and all data is simulated."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
import soundfile

from ostinato.cli import app
from ostinato.models.wav2vec2.model import Wav2Vec2

TUTORIALS = Path(__file__).parents[1] / "docs/tutorials"
STEP = re.compile(r"(?:Save this as `([^`]+)`[^`]*?)?^```(sh|yaml|python)\n(.*?)^```", re.DOTALL | re.MULTILINE)
STAND_INS = {
    r"step-001000": "step-000002",
    r"openai/whisper-tiny": "model0",
    r"facebook/wav2vec2-base-960h": "model1",
    r"max_steps: 20": "max_steps: 1",
    r"max_steps=40": "max_steps=2",
    r"(--config demo\S*)": r"\1 trainer.max_steps=2 structure.trials=2 wandb.mode=disabled",
    r"(--config triplets.yaml)(?!.*trials=)": r"\1 structure.trials=2 wandb.mode=disabled",
    r"--dry-run": "--dry-run model.layers=1 structure.trials=2 structure.battery=[]",
    # Other tests start several processes.
    r"trainer.devices=2": "trainer.devices=1",
}
# These need a server or a cluster, or are slow, and have tests of their own.
ONLY_PARSED = ("download", "submit", "sync", "check")


@pytest.fixture
def run_line(cli):
    def run(line):
        arguments = shlex.split(line.partition(" > ")[0])[1:]
        if arguments[0] in ONLY_PARSED:
            app.parse_args(arguments, exit_on_error=False)
            return ""
        return cli(*arguments)

    return run


@pytest.fixture
def follow(run_line, monkeypatch):
    """Follows a tutorial, and returns all that its commands printed."""
    monkeypatch.setenv("MPLBACKEND", "agg")

    def run(name):
        printed, variables = "", {}
        for file, language, code in STEP.findall(shortened((TUTORIALS / name).read_text())):
            if language == "yaml":
                Path(file).write_text(code)
            elif language == "python":
                exec(code, variables)
            else:
                lines = code.replace("\\\n", "").splitlines()
                printed += "".join(run_line(line) for line in lines if line.startswith("ostinato "))
        return printed

    return run


@pytest.fixture
def downloaded_fmri():
    generator, names = np.random.default_rng(0), [f"sound{number}" for number in range(12)]
    for folder in ("data/fmri/stimuli/165_natural_sounds", "data/fmri/neural/NH2015comp"):
        Path(folder).mkdir(parents=True)
    for name in names:
        noise = generator.uniform(-0.3, 0.3, 32_000)
        soundfile.write(f"data/fmri/stimuli/165_natural_sounds/{name}.wav", noise, 16_000)
    labels = {"stim_names": names, "category_labels": ["Music"] * 12, "component_names": ["speech", "music"]}
    arrays = {key: np.array(values, object) for key, values in labels.items()}
    scipy.io.savemat("data/fmri/neural/NH2015comp/components.mat", arrays | {"R": generator.random((12, 2))})


def shortened(text):
    for pattern, replacement in STAND_INS.items():
        text = re.sub(pattern, replacement, text)
    return text


def last_value(run, metric):
    return pd.read_csv(f"runs/{run}/metrics.csv").query("metric == @metric")["value"].iloc[-1]


def test_a_first_run(follow):
    printed = follow("first-run.md")
    for column in ("first", "last [95% interval]", "trials", "unigram", "above 0.5 nats"):
        assert column in printed
    assert "demo-control" in Path("comparison/report.html").read_text()


def test_designing_a_paradigm(follow):
    follow("paradigm.md")
    effect = "structure/triplets/last_tone/effect"
    assert abs(last_value("triplets-untrained", effect)) < 0.5 < last_value("triplets", f"baseline/{effect}")
    assert last_value("demo-causal-seed0", effect) == pytest.approx(last_value("triplets", effect))
    assert Path("triplets.png").exists()


@pytest.mark.usefixtures("downloaded_fmri")
def test_scoring_a_model_on_brain_data(follow, tiny_network):
    for seed in range(2):
        Wav2Vec2("tiny", tiny_network(seed)).save(Path(f"model{seed}"))
    assert "40 sounds x 12 voxels x 3 repeats" in follow("brain-data.md")
    assert last_value("whisper-tones", "baseline/brain/tones/r2") > 0.5
    assert "Whisper-tiny" in Path("speech-models/report.html").read_text()


@pytest.mark.usefixtures("downloaded_fmri")
def test_from_one_gpu_to_a_cluster(follow, tiny):
    Path("my_audio").symlink_to(tiny.parent / "sounds")
    printed = follow("cluster.md")
    assert "resuming at step 1" in printed and "371, of which 47" in printed


def test_the_eeg_notebook_finds_its_planted_responses(run_line, monkeypatch):
    pytest.importorskip("mne")
    monkeypatch.setenv("MPLBACKEND", "agg")
    variables = {"run_line": run_line}
    for cell in json.loads((TUTORIALS / "eeg.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            code = shortened("".join(cell["source"])).replace("plt.show()", "plt.close()")
            exec(re.sub(r"^!(.*)", lambda line: f"run_line({line[1]!r})", code, flags=re.MULTILINE), variables)
    to_envelope, to_surprise = variables["trf"].coef_[0]
    assert variables["lags"][[to_envelope.argmax(), to_surprise.argmin()]] == pytest.approx([0.06, 0.12])
    gain = variables["scores"]["envelope + surprise"] - variables["scores"]["envelope"]
    assert gain["both"] > 0.05 and abs(gain["envelope only"]) < 0.01
