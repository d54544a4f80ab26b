import errno
import io
import json
import os
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soundfile
import webdataset
from hypothesis import given
from hypothesis import strategies as st

import ostinato
from ostinato import audio
from ostinato.datamodules import cutting, shards
from ostinato.errors import InputError


def content(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


@pytest.mark.parametrize(
    ("name", "rate", "channels"),
    [("a.wav", 8_000, 1), ("a.FLAC", 22_050, 6), ("a.mp3", 44_100, 2), ("a.ogg", 16_000, 2), ("a.wav", 96_000, 2)],
)
def test_clips_equal_a_whole_file_read(sound, prepare, read_back, monkeypatch, name, rate, channels):
    monkeypatch.setattr(audio.mixing, "MAX_BLOCK_SAMPLES", 10_000)
    path = sound(f"in/{name}", 3, rate, channels)
    manifest = prepare("folder", "in")
    [(_, clip)] = read_back()
    np.testing.assert_allclose(clip, audio.read(path), atol=0.6 / 32768)
    assert manifest["hours"] == pytest.approx(3 / 3600)


def test_a_long_recording_is_cut_into_equal_parts_without_loss(sound, prepare, read_back):
    path = sound("in/long.flac", 41)
    prepare("folder", "in")
    metadata, clips = zip(*read_back(), strict=True)
    assert [len(clip) for clip in clips] == [218_666, 218_667, 218_667]
    assert [round(entry["start_seconds"], 2) for entry in metadata] == [0, 13.67, 27.33]
    np.testing.assert_array_equal(np.concatenate(clips), audio.read(path))


@given(st.integers(32_000, 10**8))
def test_equal_parts(samples):
    parts = cutting.equal_parts(samples)
    lengths = [end - start for start, end in parts]
    assert sum(lengths) == samples == parts[-1][1]
    assert 32_000 <= min(lengths) <= max(lengths) <= min(min(lengths) + 1, 320_000)
    assert (len(parts) - 1) * 320_000 < samples


def test_a_long_recording_is_never_held_whole(tmp_path):
    soundfile.write("long.wav", np.resize(np.arange(999, dtype=np.int16), 1200 * 16_000), 16_000)
    tracemalloc.start()
    samples = sum(len(part) for _, part in cutting.cut(Path("long.wav"), tmp_path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert samples == 1200 * 16_000
    assert peak < 4 * samples / 2


@pytest.mark.parametrize("level", [1e-5, 30])
def test_very_quiet_and_overloud_files_keep_their_detail(sound, prepare, read_back, level):
    path = sound("in/a.wav", level=level, subtype="FLOAT")
    prepare("folder", "in")
    [(metadata, clip)] = read_back()
    np.testing.assert_allclose(clip / metadata["gain"], audio.read(path), atol=level * 1e-4)


def test_a_shard_has_the_bytes_that_webdataset_writes(sound, prepare):
    sound("in/é.wav", 25)
    prepare("folder", "in")
    written = io.BytesIO()
    with webdataset.TarWriter(written, mtime=0) as writer:
        for sample in webdataset.WebDataset(["shards/shard-000000.tar"], shardshuffle=False):
            writer.write({"__key__": sample["__key__"], "json": json.loads(sample["json"]), "wav": sample["wav"]})
    assert Path("shards/shard-000000.tar").read_bytes() == written.getvalue()


def test_awkward_names_get_safe_keys_and_keep_their_source(sound, prepare, read_back):
    names = ["Mr. A. no.1.wav", "Mr. A. no.2.wav", "x/same.wav", "y/same.wav", "[é] {1}.wav", "z" * 200 + ".wav"]
    for name in names:
        sound(f"in/{name}")
    sound("in/latin.wav").rename(os.fsdecode(b"in/caf\xe9.wav"))
    Path("in/._same.wav").write_text("a resource fork")
    Path("in/x/loop").symlink_to("..")
    assert prepare("folder", "in")["rejects"] == []
    assert sorted(entry["source"] for entry, _ in read_back()) == sorted([*names, os.fsdecode(b"caf\xe9.wav")])


def test_rejects_are_listed_with_reasons(sound, prepare):
    whole = sound("in/good.mp3", 6).read_bytes()
    Path("in/cut.mp3").write_bytes(whole[: len(whole) // 2])
    Path("in/tagged cut.mp3").write_bytes(b"ID3\4\0\0\0\0\1\0" + bytes(128) + whole[: len(whole) // 2])
    Path("in/untagged.mp3").write_bytes(whole[whole.index(whole[:2], 100) :])
    Path("in/no audio.mp3").write_bytes(b"ID3\4\0\0\0\0\1\0" + bytes(128))
    Path("in/cut.flac").write_bytes(sound("whole.flac", 9).read_bytes()[:150_000])
    Path("in/other.m4a").write_bytes(bytes(99))
    Path("in/gone.wav").symlink_to("nowhere")
    sound("in/short.wav", 1.9), sound("in/empty.wav", 0), sound("in/silent.wav", level=0)
    sound("in/nan.wav", level=np.nan, subtype="FLOAT")
    manifest = prepare("folder", "in")
    assert {reject["source"]: reject["reason"].partition(":")[0] for reject in manifest["rejects"]} == {
        **dict.fromkeys(["no audio.mp3", "cut.flac", "other.m4a", "gone.wav"], "can't be decoded"),
        **dict.fromkeys(["cut.mp3", "tagged cut.mp3"], "cut short"),
        "short.wav": "shorter than 2 s",
        "empty.wav": "no audio",
        "silent.wav": "silent",
        "nan.wav": "non-finite samples",
    }
    assert manifest["clips"] == 2
    assert "Rejected 10 files" in manifest["printed"]


@pytest.fixture
def reference(sound, prepare, small_shards):
    for number in range(9):
        sound(f"in/{number}.wav")
    assert len(prepare("folder", "in", "--workers", 1, out="reference")["shard_bytes"]) == 5
    return content("reference")


def test_a_job_array_writes_the_same_bytes(reference, cli, data):
    for job in (2, 0):
        assert "left to the other jobs" in cli("prepare", "folder", "in", "--out", "shards", "--job", job, "--jobs", 3)
    with pytest.raises(InputError, match="has not finished"):
        data()
    cli("prepare", "folder", "in", "--out", "shards", "--job", 1, "--jobs", 3, "--workers", 3)
    assert content("shards") == reference


KILLED = """
import os, signal
from ostinato.cli import main
from ostinato.datamodules import preparation
preparation.MIN_SOURCE_BYTES = 150_000
cut = preparation.cut
preparation.cut = lambda path, *rest: os.kill(os.getpid(), signal.SIGKILL) if path.stem == "5" else cut(path, *rest)
main("prepare folder in --out shards --workers 1".split())
"""


def test_a_killed_prepare_resumes(reference, prepare):
    environment = os.environ | {"PYTHONPATH": str(Path(ostinato.__file__).parents[1])}
    assert subprocess.run([sys.executable, "-c", KILLED], env=environment).returncode == -signal.SIGKILL
    assert list(Path("shards").glob(".partial-*"))
    assert "3 to write" in prepare("folder", "in")["printed"]
    assert content("shards") == reference


def test_a_full_disk_keeps_finished_shards(reference, prepare, monkeypatch):
    wav, calls = shards._wav, iter(range(99))

    def until_full(*arguments):
        if next(calls) >= 5:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return wav(*arguments)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match=r"shard-00000\d.tar: No space left"):
        patch.setattr(shards, "_wav", until_full)
        prepare("folder", "in", "--workers", 1)
    assert "3 to write" in prepare("folder", "in")["printed"]
    assert content("shards") == reference


def test_other_files_are_never_overwritten(reference, prepare, sound):
    with pytest.raises(SystemExit, match="not empty"):
        prepare("folder", "in", out="in")
    sound("in/new.wav")
    with pytest.raises(SystemExit, match="made from other files"):
        prepare("folder", "in", out="reference")
    assert content("reference") == reference


def test_hours_takes_a_seeded_sample(reference, prepare, read_back):
    def sources(seed, out):
        prepare("folder", "in", "--hours", 9 / 3600, "--seed", seed, out=out)
        return [entry["source"] for entry, _ in read_back(out)]

    first = sources(0, "a")
    assert len(first) == 4
    assert first == sources(0, "b") != sources(1, "c")


def test_nothing_usable_leaves_the_folder_free(sound, prepare):
    sound("in/short.wav", 1)
    with pytest.raises(SystemExit, match=r"No sound file in .* is usable.*shorter than 2 s"):
        prepare("folder", "in")
    sound("in/long.wav")
    assert prepare("folder", "in")["clips"] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fmaa in", "Did you mean 'fma'"),
        ("folder nowhere", "not a folder"),
        ("folder empty", "holds no WAV"),
        ("folder in --subset small", "--subset doesn't apply"),
        ("folder in --hours 0", "--hours is 0"),
        ("folder in --job 1", "together"),
        ("folder in --job 2 --jobs 2", "one less"),
        ("fma in", "use `prepare folder`"),
        ("librispeech in", "use `prepare folder`"),
        ("audioset in", "ostinato download audioset"),
    ],
)
def test_refusals(sound, prepare, arguments, message):
    sound("in/a.wav")
    Path("empty").mkdir()
    with pytest.raises(SystemExit, match=message):
        prepare(*arguments.split())
    assert not Path("shards").exists()


def test_an_unfinished_folder_from_another_decoder_is_refused(reference, cli, monkeypatch):
    cli("prepare", "folder", "in", "--out", "shards", "--job", 0, "--jobs", 2)
    before = content("shards")
    monkeypatch.setattr("ostinato.datamodules.preparation.DECODER", "PyAV 99")
    with pytest.raises(SystemExit, match="begun with another decoder"):
        cli("prepare", "folder", "in", "--out", "shards")
    assert content("shards") == before


def test_a_lost_shard_is_rewritten_only_as_it_was(reference, prepare, monkeypatch):
    monkeypatch.setattr("ostinato.datamodules.preparation.DECODER", "PyAV 99")
    Path("reference/shard-000002.tar").unlink()
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="can't be made again as it was"):
        patch.setattr(shards, "_gain", lambda _: 0.5)
        prepare("folder", "in", out="reference")
    prepare("folder", "in", out="reference")
    assert content("reference") == reference


def test_dc_is_rejected_and_other_files_are_counted(sound, prepare):
    sound("in/good.caf")
    soundfile.write("in/dc.wav", np.full(100_000, 0.2), 44_100)
    Path("in/notes.xyz").touch()
    manifest = prepare("folder", "in")
    assert manifest["rejects"] == [{"source": "dc.wav", "reason": "silent"}]
    assert (manifest["clips"], manifest["passed_over"]) == (1, {".xyz": 1})


def test_the_manuals_datasets_recipe_reads_every_clip(sound, prepare, small_shards):
    pytest.importorskip("datasets")
    for number in range(3):
        sound(f"in/{number}.wav")
    assert len(prepare("folder", "in", "--workers", 1, out="data/shards/mine")["shard_bytes"]) == 2
    manual = (Path(ostinato.__file__).parents[1] / "docs/data.md").read_text()
    recipe = manual.partition("### Reading shards elsewhere")[2].split("```")[1].removeprefix("python")
    environment = os.environ | {"HF_HOME": "cache", "HF_HUB_OFFLINE": "1"}
    printed = subprocess.check_output([sys.executable, "-c", recipe], env=environment, text=True)
    assert printed.splitlines() == [f"{number}.wav 2.5" for number in range(3)]
