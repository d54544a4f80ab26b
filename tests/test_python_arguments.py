"""The Python functions take what people type: strings for paths and devices, and ~ for their home."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile

import ostinato


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    Path.home().mkdir()
    soundfile.write(Path.home() / "a.wav", np.random.default_rng(0).uniform(-0.3, 0.3, 16_000), 16_000)
    (Path.home() / "a.tsv").write_text("onset\tduration\ttrial_type\n0\t0.5\ta\n0.5\t0.5\tb\n")
    return Path.home()


def test_activations_take_a_tilde_and_a_devices_name(home):
    model = ostinato.load_model("cochleagram").to("cpu")
    for typed, exact in zip(*(model.activations([a]).values() for a in ("~/a.wav", home / "a.wav")), strict=True):
        np.testing.assert_array_equal(typed, exact)


def test_a_recording_from_files_is_written_into_the_given_folder(home):
    ostinato.Recording.read("~/a.wav", home / "a.tsv").write("~/out", 1)
    ostinato.Recording.read(home / "a.wav", home / "a.tsv").write("~/out", 1)
    assert sorted(path.name for path in home.iterdir()) == ["a.tsv", "a.wav", "out"]
    tables = list(home.glob("out/**/*.tsv.tsv"))
    assert [len(pd.read_table(table)) for table in tables] == [2, 2]


@pytest.mark.parametrize("function", ["features", "frame_surprise", "surprise", "effects"])
def test_a_models_name_in_place_of_a_model_points_to_load_model(function):
    with pytest.raises(ostinato.InputError, match=r"ostinato\.load_model\('checkpoint'\)"):
        getattr(ostinato, function)("checkpoint", "a.wav")
