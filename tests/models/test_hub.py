"""The Hub's real client, against a stand-in server on loopback."""

import json
import shutil
from collections import Counter
from pathlib import Path

import huggingface_hub
import pytest

from ostinato.errors import InputError
from ostinato.evaluation import standalone
from ostinato.evaluation.hub_fingerprints import recognise
from ostinato.models.hub.series import checkpoint_series
from ostinato.models.loading import load_model
from ostinato.models.wav2vec2.model import Wav2Vec2
from ostinato.runs.checkpoints import Checkpoint
from ostinato.runs.folder import Run

SMALL = [
    "structure.experiments=[repeated_tones/cycle5,repeated_tones/cycle10]",
    "structure.battery=[]",
    "structure.trials=2",
]
REFUSALS = [(402, "Your download allowance is used up"), (429, "Slow down"), (503, "Back at noon")]


@pytest.fixture
def series(hub, tiny_network):
    for step in (1, 2):
        Wav2Vec2("", tiny_network(step)).save(hub.root / f"lab/music/checkpoint-{step}")
    return hub.root / "lab/music"


@pytest.fixture
def evaluate(hub, series, cli, monkeypatch):
    """Runs `eval` on the series, without a report, and returns the checkpoints whose weights it downloaded."""
    monkeypatch.setattr(standalone, "print_summary", lambda *_: None)

    def run():
        hub.downloads.clear()
        cli("eval", "lab/music", "--out", "out", "wandb.mode=disabled", *SMALL)
        return [file.parent.name for file in hub.downloads if file.suffix == ".safetensors"]

    return run


def results():
    return {path: path.stat().st_mtime_ns for path in Path("out/results").glob("step-*/*/result.json")}


def test_a_finished_checkpoint_is_not_downloaded_again(evaluate, hub, series, tiny_network):
    assert evaluate() == ["checkpoint-1", "checkpoint-2"]
    done = results()
    (series / "README.md").write_text("A new commit that changes no checkpoint.")
    assert evaluate() == hub.downloads == [] and results() == done != {}

    shutil.rmtree(next(Path("out/results/step-000001").iterdir()))
    assert evaluate() == ["checkpoint-1"]
    done = results()
    Wav2Vec2("", tiny_network(9)).save(series / "checkpoint-2")
    with pytest.raises(SystemExit, match="another model: at step 2"):
        evaluate()
    assert results() == done


def test_results_stored_without_file_hashes_still_count(evaluate):
    evaluate()
    done = results()
    shutil.rmtree("out/hub")
    assert sorted(evaluate()) == ["checkpoint-1", "checkpoint-2"]
    assert evaluate() == [] and results() == done


def test_no_result_is_stored_under_a_fingerprint_that_the_weights_lack(evaluate, capsys):
    evaluate()
    shutil.rmtree("out/results")
    for file in Path("out/hub").iterdir():
        file.write_text(json.dumps(json.loads(file.read_text()) | {"weights": "other"}))
    # The first is loaded before any job, to see whether it has a quantiser.
    with pytest.raises(SystemExit, match="checkpoint-1 now loads as another model"):
        evaluate()
    assert not results()
    with pytest.raises(SystemExit, match="evaluations failed"):
        evaluate()
    assert "checkpoint-2 now loads as another model" in capsys.readouterr().out
    assert {path.parts[2] for path in results()} == {"step-000001"}
    assert evaluate() == ["checkpoint-2"]


def test_a_checkpoint_that_loads_otherwise_than_for_its_results_needs_another_folder(evaluate):
    evaluate()
    for file in Path("out/hub").iterdir():
        file.write_text(json.dumps(json.loads(file.read_text()) | {"weights": "other"}))
    step, load = checkpoint_series("lab/music")[0]
    with pytest.raises(InputError, match="another folder with --out"):
        recognise(Checkpoint(step, load), Run(Path("out"))).load()


def test_the_preprocessor_beside_a_checkpoint_is_among_its_files(series):
    (series / "checkpoint-1/preprocessor_config.json").unlink()
    before = [load.files_hash for _, load in checkpoint_series("lab/music")]
    (series / "preprocessor_config.json").write_text('{"do_normalize": false}')
    after = [load.files_hash for _, load in checkpoint_series("lab/music")]
    assert before[0] != after[0] and before[1] == after[1]


@pytest.mark.parametrize("refused", ["/api/", "config.json", "model.safetensors"])
@pytest.mark.parametrize(("status", "message"), REFUSALS)
def test_the_hubs_own_reason_reaches_the_user(hub, series, refused, status, message):
    hub.refusals[refused] = status, message
    with pytest.raises(InputError, match=f"{status}: {message}") as raised:
        checkpoint_series("lab/music")[0][1]()
    assert "no such model" not in str(raised.value)


def test_a_refused_checkpoint_is_asked_for_once_and_a_repeat_fetches_it_alone(evaluate, hub, capsys):
    hub.refusals["checkpoint-2"] = REFUSALS[0]
    with pytest.raises(SystemExit, match="evaluations failed"):
        evaluate()
    assert REFUSALS[0][1] in capsys.readouterr().out
    # The client may have started on further files when the first is refused.
    assert max(Counter(hub.refused).values()) == 1
    hub.refusals.clear()
    assert evaluate() == ["checkpoint-2"]


def test_a_cached_model_loads_while_the_hub_is_down(hub, series):
    expected = load_model("lab/music/checkpoint-1").fingerprint
    hub.refusals["/"] = REFUSALS[2]
    assert checkpoint_series("lab/music/checkpoint-1") == []
    assert load_model("lab/music/checkpoint-1").fingerprint == expected


def test_a_mirror_may_answer_a_bare_404_for_an_absent_file(hub, series):
    hub.refusals["/processor_config.json"] = 404, ""
    assert load_model("lab/music/checkpoint-1").fingerprint == load_model(series / "checkpoint-1").fingerprint


def test_weights_in_two_formats_are_downloaded_once(hub, series):
    (series / "checkpoint-1/pytorch_model.bin").write_bytes(b"never read")
    load_model("lab/music/checkpoint-1")
    assert sorted(file.name for file in hub.downloads) == [
        "config.json",
        "model.safetensors",
        "preprocessor_config.json",
    ]


def test_a_feature_extractor_that_fails_to_download_is_not_treated_as_absent(hub, series, monkeypatch):
    hub.refusals["preprocessor_config.json"] = REFUSALS[2]
    with pytest.raises(InputError, match=REFUSALS[2][1]):
        load_model("lab/music/checkpoint-1")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="without internet"):
        load_model("lab/music/checkpoint-1")


def test_a_model_without_a_feature_extractor_loads_offline_once_downloaded(hub, series, monkeypatch):
    (series / "checkpoint-1/preprocessor_config.json").unlink()
    expected = load_model("lab/music/checkpoint-1").fingerprint
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert checkpoint_series("lab/music/checkpoint-1") == []
    assert load_model("lab/music/checkpoint-1").fingerprint == expected
