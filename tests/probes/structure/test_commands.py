import resource
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import soundfile

import ostinato
from ostinato.models.wav2vec2.model import Wav2Vec2

CLEAN = "onset,duration,trial_type\n0,0.1,a\n0.15,0.2,b\n0.35,0.05,a\n0.5,0.25,c\n"
NOISE = np.random.default_rng(0).normal(0, 0.1, 16_000)


@pytest.fixture(scope="module")
def checkpoint(tiny_network, tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoint")
    Wav2Vec2("tiny", tiny_network()).save(folder)
    return folder


@pytest.fixture
def surprise(cli, checkpoint, tmp_path):
    def run(events=CLEAN, *more, sound=NOISE, out="out.csv"):
        (tmp_path / "events.csv").write_bytes(events.encode() if isinstance(events, str) else events)
        soundfile.write(tmp_path / "sound.wav", sound, 16_000, subtype="FLOAT")
        options = ["--events", tmp_path / "events.csv", "--out", tmp_path / out, "--precision", 32]
        cli("surprise", checkpoint, tmp_path / "sound.wav", *options, *more)
        return pd.read_csv(tmp_path / out)

    return run


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        "Onset times of session 1,,\n,,\n" + CLEAN.replace("onset,duration,trial_type", "Onset,DURATION,Trial Type"),
        CLEAN.replace("\n", ",,\n,,,,\n"),
        CLEAN.replace("0.15", '"0,15"'),
    ],
)
def test_events_from_a_spreadsheet_read_as_clean_ones(surprise, saved):
    pd.testing.assert_frame_equal(surprise(saved), surprise())


def test_rows_keep_their_order_and_other_columns_stay_text(surprise):
    header, *rows = CLEAN.splitlines()
    table = surprise(f"{header},note\n{rows[2]},=1+1\n{rows[0]},-2\n{rows[3]},x\n{rows[1]},y")
    assert table["surprise"].tolist() == surprise()["surprise"][[2, 0, 3, 1]].tolist()
    assert table["note"].tolist() == ["'=1+1", "-2", "x", "y"]


def test_a_bids_table_scores_as_its_sounds_alone_do(surprise):
    rows = [
        "0,0.1,tone,a",
        "0.1,n/a,response,1",
        "0.15,0.2,tone,b",
        "0.35,n/a,tone,a",
        "0.4,0.3,cue,2",
        "0.5,0.25,tone,c",
    ]
    events = "\n".join(["onset,duration,trial_type,value", *rows])
    table = surprise(events, "--duration", 0.05, "--identity", "value", "--skip", "response", "cue")
    assert table["surprise"].isna().tolist() == [False, True, False, False, True, False]
    assert table["surprise"].dropna().tolist() == surprise()["surprise"].tolist()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"events": CLEAN + "0.3,0.05,c"}, "row 6: .* overlaps row 3"),
        ({"events": CLEAN + "0.9,0.2,c"}, "row 6: .* runs past the sound"),
        ({"events": CLEAN + "-0.2,0.1,c"}, "row 6: .* starts before the sound"),
        ({"events": CLEAN + "0.8,long,c"}, "row 6: duration is 'long'"),
        ({"events": CLEAN + "0.8,0.1,"}, "row 6: trial_type is missing"),
        ({"events": CLEAN + "0,8,0,1,c"}, "row 6, has more cells"),
        ({"events": CLEAN.replace(",b", ",a").replace(",c", ",a")}, "at least two"),
        ({"events": "onset,duration,trial_type\n"}, "no event to score"),
        ({"events": "onset,duration,trial_type\n0,100,a\n150,200,b"}, "milliseconds"),
        ({"events": CLEAN.replace("trial_type", "kind")}, "--identity"),
        ({"events": CLEAN.replace("onset", "when")}, "no header with"),
        ({"events": CLEAN.encode("utf-16")}, "UTF-8"),
        ({"sound": 0 * NOISE}, "silent"),
        ({"sound": np.append(NOISE, np.nan)}, "non-finite"),
        ({"sound": np.tile(NOISE, 121)}, "limit is 120 s"),
        ({"out": "events.csv"}, "also an input"),
        ({"out": "out.xlsx"}, "ends in .csv or .tsv"),
    ],
)
def test_bad_input_is_refused_with_its_cause(surprise, tmp_path, changes, message):
    with pytest.raises(SystemExit, match=message):
        surprise(**changes)
    assert not (tmp_path / "out.csv").exists()


def test_exported_stimuli_score_as_the_built_ones_do(cli, checkpoint, tmp_path):
    command = ["stimuli", "aab/abb", "structure.trials=2", "--config", "aab.yaml", "--out", tmp_path]
    cli(*command)
    sounds = sorted(tmp_path.glob("aab/abb/*.wav"))
    # The four kinds of trial, and a random ending with a match where the first one had none.
    assert len([sound for sound in sounds if not sound.name.startswith("random_matched")]) == 8
    assert 0.5 < max(abs(soundfile.read(sound)[0]).max() for sound in sounds) < 1
    sound, out = tmp_path / "aab/abb/deviant-000.wav", tmp_path / "out.csv"
    options = ["--events", sound.with_suffix(".tsv"), "--out", out, "--negatives", "all", "--precision", 32]
    cli("surprise", checkpoint, sound, *options)
    aab = {"pattern": "AAB", "deviants": ["ABB"], "alphabet": "syllables", "repetitions": 8, "generalize": True}
    built = ostinato.build_trials("aab/abb", trials=2, paradigms={"aab": aab})[0]
    expected = ostinato.surprise(ostinato.load_model(str(checkpoint)), built, "all", "32")
    # The exported sound has another gain, and so another hash.
    expected = expected.drop(columns=["negatives_left_out", "comparable_within"])
    pd.testing.assert_frame_equal(pd.read_csv(out).drop(columns="comparable_within"), expected, atol=1e-4)
    with pytest.raises(SystemExit, match="already holds stimuli"):
        cli(*command)


def test_stimuli_that_would_not_fit_on_the_disk_are_refused(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1e6))
    with pytest.raises(SystemExit, match=r"need 25\.6 MB.*1\.0 MB free"):
        cli("stimuli", "roving", "structure.trials=2", "--out", tmp_path / "stimuli")
    assert not (tmp_path / "stimuli").exists()


def test_stimuli_can_be_repeated_after_a_failed_write(cli, tmp_path):
    """A limit on file size fails a write as a full disk does. The files of cycle5 fit, and those of cycle10 don't."""
    command = ["stimuli", "repeated_tones/cycle5/cycle10", "structure.trials=1", "--out", tmp_path / "stimuli"]
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    script = f"import resource, sys; resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, {limits[1]}))\n"
    script += "from ostinato.cli import main; main(sys.argv[1:])"
    failed = subprocess.run([sys.executable, "-B", "-c", script, *command], capture_output=True, text=True, check=False)
    assert failed.stderr.startswith("Error: ") and "cycle10/random-000.wav: File too large" in failed.stderr
    assert not [path for path in (tmp_path / "stimuli").rglob("*") if path.is_file()]
    assert "Wrote 14 WAV files" in cli(*command)


def test_the_notebook_api_is_whole_and_imported_lazily():
    assert all(callable(getattr(ostinato, name)) for name in ostinato.__all__)
    code = "import sys, ostinato.commands.structure; sys.exit(bool({'torch', 'pandas'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)
    with pytest.raises(ostinato.InputError, match="Did you mean 'trials'"):
        ostinato.build_trials("words", trial=3)
