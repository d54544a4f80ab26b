"""Frame-level features, from the command line and from Python."""

from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from torch import nn

import ostinato
from ostinato.config.loading import load_config
from ostinato.lightning_modules.causal.task import CausalTask
from ostinato.models.causal.model import Causal
from ostinato.models.features import save_features
from ostinato.models.wav2vec2.model import Wav2Vec2


@pytest.fixture
def waveform():
    return np.random.default_rng(0).uniform(-0.3, 0.3, 22_050).astype(np.float32)


def test_the_files_hold_transformers_own_hidden_states(tiny_network, cli, waveform):
    network = tiny_network()
    Wav2Vec2("tiny", network, standardize=False).save(Path("checkpoint"))
    soundfile.write("a.wav", waveform, 16_000, "FLOAT")
    soundfile.write("b.c.flac", waveform[:8000], 16_000)
    cli("features", "checkpoint", "a.wav", "b.c.flac", "--out", "out")
    with torch.no_grad():
        expected = network.wav2vec2(torch.from_numpy(waveform)[None], output_hidden_states=True).hidden_states
    saved = dict(np.load("out/a.npz"))
    assert list(saved) == ["times", "embedding", "layer_1", "layer_2"] and len(np.load("out/b.c.npz")["times"]) == 24
    np.testing.assert_allclose(saved["times"], 0.025 + 0.02 * np.arange(68))
    np.testing.assert_allclose(np.stack(list(saved.values())[1:]), torch.cat(expected), atol=1e-4)
    model = ostinato.load_model("checkpoint")
    np.testing.assert_equal(ostinato.features(model, "a.wav"), saved)
    np.testing.assert_equal(ostinato.features(model, waveform, 16_000), saved)
    np.testing.assert_allclose(model.activations([Path("a.wav")])["layer_2"][0], saved["layer_2"].mean(0), atol=1e-5)

    cli("features", "checkpoint", "a.wav", "--out", "some", "--stages", "layer_2")
    assert list(np.load("some/a.npz")) == ["times", "layer_2"]


def test_an_array_is_resampled_like_a_file(waveform):
    soundfile.write("a.wav", waveform, 22_050, "FLOAT")
    model = ostinato.load_model("cochleagram")
    from_file, from_array = ostinato.features(model, Path("a.wav")), ostinato.features(model, waveform, 22_050)
    np.testing.assert_allclose(from_array["cochleagram"], from_file["cochleagram"], atol=1e-4)


def test_a_click_is_found_at_its_time_across_overlapping_windows():
    for seconds in (0.5, 1.9, 2.7):
        click = np.zeros(60_000, np.float32)
        click[round(seconds * 20_000)] = 1
        found = ostinato.features(ostinato.load_model("cochleagram"), click, 20_000)
        assert (np.diff(found["times"]) > 0).all()
        # The frame that is centred on the click ends half a window of 50 ms later.
        assert found["times"][found["cochleagram"][:, -50:].sum(axis=1).argmax()] == pytest.approx(
            seconds + 0.025, abs=0.005
        )


def test_a_stage_on_another_grid_has_its_own_times(waveform):
    network = nn.Sequential(nn.Unflatten(1, (1, -1)), nn.Conv1d(1, 3, 160, 160), nn.AvgPool1d(2))
    found = ostinato.features(ostinato.Submodules(network, ["1", "2"], time_axis=2), waveform[:16_000], 16_000)
    shapes = {name: values.shape for name, values in found.items()}
    assert shapes == {"times": (100,), "times/2": (50,), "1": (100, 3), "2": (50, 3)}


def test_a_stage_may_have_a_slash_in_its_name_but_not_hide_the_times(waveform):
    soundfile.write("a.wav", waveform, 16_000, "FLOAT")
    layers = {"split": nn.Unflatten(1, (1, -1)), "a/b": nn.Conv1d(1, 3, 160, 160), "c/d": nn.AvgPool1d(2)}
    network = nn.Sequential(OrderedDict(layers, times=nn.ReLU()))
    model = ostinato.Submodules(network, ["a/b", "c/d"], time_axis=2)
    save_features(model, Path("a.wav"), Path("a.npz"))
    np.testing.assert_equal(dict(np.load("a.npz")), ostinato.features(model, "a.wav"))
    assert list(np.load("a.npz")) == ["times", "times/c/d", "a/b", "c/d"]
    with pytest.raises(ostinato.InputError, match="would hide the frames' times"):
        ostinato.features(ostinato.Submodules(network, ["times"], time_axis=2), "a.wav")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cochleagram"], "at least one sound"),
        (["cochleagram", "absent.wav"], "absent.wav is not a file"),
        (["cochleagram", "a.wav", "A.flac"], "Several sounds are named a"),
        (["cochleagram", "done.wav"], "done.npz exists already"),
        (["spectrotemporal", "a.wav"], "no stage with an axis of time"),
        (["transitions", "a.wav"], "has no frames"),
        (["cochleagram", "flat.wav"], "flat.wav is silent"),
    ],
)
def test_bad_input_is_named_and_nothing_is_overwritten(cli, waveform, arguments, message):
    for name in ("a.wav", "A.flac", "done.wav"):
        soundfile.write(name, waveform[:4000], 16_000)
    soundfile.write("flat.wav", np.full(4000, 0.3), 16_000)
    Path("out").mkdir()
    Path("out/done.npz").write_text("mine")
    with pytest.raises(SystemExit, match=message):
        cli("features", *arguments, "--out", "out")
    assert [file.read_text() for file in Path("out").iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("samples", "rate", "message"),
    [
        (np.zeros(8000), None, "Give sample_rate"),
        (np.zeros((8000, 2)), 16_000, "one channel"),
        (np.zeros(8000, np.int16), 16_000, "Give floats"),
        (np.full(8000, np.nan), 16_000, "not finite"),
        (np.full(8000, 0.3), 16_000, "is silent"),
        (np.eye(1, 121 * 20_000)[0], 20_000, "lasts 121.000 s"),
    ],
)
def test_a_bad_array_is_refused(samples, rate, message):
    with pytest.raises(ostinato.InputError, match=message):
        ostinato.features(ostinato.load_model("cochleagram"), samples, rate)


def test_every_unusable_sound_is_named_before_any_file_is_written(cli, waveform):
    Path("causal").mkdir()
    Causal("tiny", CausalTask(load_config(["demo-causal.yaml"])).network).save(Path("causal"))
    sounds = {"good": waveform, "nan": np.append(waveform, np.nan), "flat": np.zeros(8000), "short": waveform[:100]}
    for name, samples in sounds.items():
        soundfile.write(f"{name}.wav", samples, 16_000, "FLOAT")
    with pytest.raises(SystemExit, match=r"2 sounds can't be used.*\n.*nan.wav.*\n.*flat.wav"):
        cli("features", "causal", "good.wav", "nan.wav", "flat.wav", "--out", "out")
    with pytest.raises(SystemExit, match=r"short.wav lasts 0.006 s"):
        cli("features", "causal", "good.wav", "short.wav", "--out", "out")
    assert not Path("out").exists()


def test_a_repeated_command_writes_only_the_missing_files(cli, waveform):
    for name in "ab":
        soundfile.write(f"{name}.wav", waveform[:4000], 16_000)
    cli("features", "cochleagram", "a.wav", "--out", "out")
    written = Path("out/a.npz").stat().st_mtime_ns
    assert "Wrote 1 file" in cli("features", "cochleagram", "a.wav", "b.wav", "--out", "out")
    assert "Wrote 0 files" in cli("features", "cochleagram", "a.wav", "b.wav", "--out", "out")
    assert Path("out/a.npz").stat().st_mtime_ns == written
    np.testing.assert_equal(dict(np.load("out/b.npz")), ostinato.features(ostinato.load_model("cochleagram"), "b.wav"))


def test_a_file_from_another_sound_or_model_is_not_taken_for_finished(cli, waveform, tiny_network):
    soundfile.write("a.wav", waveform[:4000], 16_000)
    cli("features", "cochleagram", "a.wav", "--out", "out")
    tiny_network().save_pretrained("other")
    with pytest.raises(SystemExit, match="exists already, from another sound, model"):
        cli("features", "other", "a.wav", "--out", "out")
    soundfile.write("a.wav", waveform[4000:8000], 16_000)
    with pytest.raises(SystemExit, match="exists already, from another sound, model"):
        cli("features", "cochleagram", "a.wav", "--out", "out")
