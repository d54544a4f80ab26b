import gzip
import io
import json
import random
import shutil
import signal
import subprocess
import sys
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf

from ostinato import audio
from ostinato.datamodules import foreign, synthetic
from ostinato.errors import InputError


def take(loader, count):
    return [
        (batch.number, group.position, group.waveforms.numpy().tobytes())
        for batch in islice(loader, count)
        for group in batch.groups
    ]


def flip_every(path, step):
    content = np.fromfile(path, np.uint8)
    content[3_000::step] ^= 1
    content.tofile(path)


@pytest.fixture
def corpus(sound, prepare):
    for number in range(24):
        sound(f"in/{number}.wav", 2 + number / 20)
    assert len(prepare("folder", "in")["shard_bytes"]) == 1


def test_groups_are_standardised_crops_of_the_stored_clips(corpus, data, read_back):
    module = data()
    by_length = {len(clip): clip for _, clip in read_back()}
    batch = next(iter(module.train_dataloader()))
    for group, draw in zip(batch.groups, module.sampler.batch(0), strict=True):
        clips = [by_length[length] for length in module.training[0].clips["samples"][draw.clips]]
        crops = np.stack([clip[start : start + draw.samples] for clip, start in zip(clips, draw.starts, strict=True)])
        assert group.waveforms.dtype == torch.float32
        np.testing.assert_allclose(group.waveforms, audio.standardize(crops.astype(float)), atol=1e-5)


def test_64_ranks_with_6_workers_read_the_one_rank_batches_from_a_single_shard(corpus, data):
    alone = take(data(batch_clips=64, group_clips=1, workers=0).loader(0, 1), 3)
    module = data(batch_clips=64, group_clips=1, workers=6)
    assert sorted(group for rank in range(64) for group in take(module.loader(rank, 64), 3)) == alone


def test_resuming_neither_replays_nor_skips(corpus, data):
    resumed = data()
    resumed.first_batch = 3
    assert take(resumed.loader(0, 1), 4) == take(data().loader(0, 1), 7)[6:] != take(data(seed=1).loader(0, 1), 7)[6:]


def test_global_generators_are_untouched(corpus, data):
    def states():
        return torch.get_rng_state().tolist(), str(np.random.get_state()), random.getstate()  # noqa: NPY002

    before, module = states(), data()
    take(module.loader(0, 1), 3), list(module.validation_groups(0, 1))
    assert states() == before


def test_workers_outlast_a_signal_and_end_with_their_loader(corpus, data):
    before, handler = set(threading.enumerate()), signal.signal(signal.SIGUSR1, lambda *_: None)
    batches = iter(data(workers=2).loader(0, 1))
    next(batches)
    workers = set(threading.enumerate()) - before
    for worker in workers:
        signal.pthread_kill(worker.ident, signal.SIGUSR1)
    assert [batch.number for batch in islice(batches, 9)] == list(range(1, 10))
    batches.close()
    for worker in workers:
        worker.join(30)
    signal.signal(signal.SIGUSR1, handler)
    assert workers
    assert not any(worker.is_alive() for worker in workers)


def test_lightning_serves_batches_from_first_batch(corpus, data):
    import pytorch_lightning as lightning

    seen = []

    class Recorder(lightning.LightningModule):
        def training_step(self, batch):
            seen.append((batch.number, [group.position for group in batch.groups]))
            self.trainer.should_stop = len(seen) == 3

        def configure_optimizers(self):
            return torch.optim.SGD([torch.zeros(1, requires_grad=True)])

    module = data()
    module.first_batch = 90_000
    lightning.Trainer(accelerator="cpu", barebones=True, max_epochs=1).fit(Recorder(), datamodule=module)
    assert seen == [(number, [0, 1]) for number in (90_000, 90_001, 90_002)]


def test_validation_is_fixed(sound, prepare, data):
    for number in range(120):
        sound(f"in/{number}.wav", 2 + number / 200)
    prepare("folder", "in")

    def groups(module, ranks):
        every = (group for rank in range(ranks) for group in module.validation_groups(rank, ranks))
        return sorted((group.position, len(group.waveforms), group.waveforms.numpy().tobytes()) for group in every)

    expected = groups(data(), 1)
    assert [clips for _, clips, _ in expected] == [4, 2]
    assert groups(data(seed=5, hours_per_corpus=0.01), 3) == expected
    assert [clips for _, clips, _ in groups(data(validation_clips=3), 2)] == [3]
    assert groups(data(validation_clips=0), 1) == []


def test_a_copy_of_a_training_clip_is_not_validated_on(sound, prepare, data):
    shutil.copy(sound("in/a.wav"), "in/b.wav")
    prepare("folder", "in")
    assert list(data().validation_groups(0, 1)) == []


def test_one_recording_trains_and_says_that_nothing_is_held_out(sound, prepare, data):
    sound("in/a.wav")
    prepare("folder", "in")
    module = data()
    assert len(take(module.loader(0, 1), 2)) == 4
    assert list(module.validation_groups(0, 1)) == []
    assert "single recording" in module.notes[0]


def test_the_fingerprint_follows_content_and_not_place(corpus, sound, prepare, data):
    fingerprint = data().fingerprint
    shutil.copytree("shards", "moved")
    assert data("moved", validation_clips=1, workers=3).fingerprint == fingerprint
    assert data(hours_per_corpus=0.005).fingerprint != data(hours_per_corpus=0.005, seed=1).fingerprint
    for number in range(2):
        sound(f"in/{number}.wav", 2 + number / 20, level=0.2)
    prepare("folder", "in", out="changed")
    assert data("changed").fingerprint != fingerprint


def test_a_mixture_takes_its_hours_of_each_corpus(corpus, sound, prepare, data):
    for number in range(5):
        sound(f"other/{number}.wav", 3)
    prepare("folder", "other", out="more")
    module = data(OmegaConf.create(["shards", "more"]), hours_per_corpus=20 / 3600)
    assert 20 <= module.corpus_hours["shards"] * 3600 < 23.2
    assert module.corpus_hours["more"] * 3600 == pytest.approx(12)
    assert "more has 0.00 hours" in module.notes[0]
    assert {draw.corpus for draw in module.sampler.batch(0)} == {0, 1}


@pytest.mark.parametrize("workers", [0, 2])
def test_a_corrupt_shard_is_named_and_its_remedy_works(corpus, prepare, data, workers):
    expected = take(data().loader(0, 1), 2)
    flip_every("shards/shard-000000.tar", 20_000)
    with pytest.raises(InputError, match=r"^The shard shards/shard-000000.tar is corrupt.*delete it and repeat"):
        take(data(workers=workers).loader(0, 1), 1)
    Path("shards/shard-000000.tar").unlink()
    with pytest.raises(InputError, match="is missing"):
        data()
    prepare("folder", "in")
    assert take(data().loader(0, 1), 2) == expected


@pytest.mark.parametrize("name", ["shard-000000.tar", "index.npy", "manifest.json", "receipts/shard-000000.npz"])
def test_a_truncated_file_is_found_at_the_start_and_mended(corpus, prepare, data, name):
    path, fingerprint = Path("shards", name), data().fingerprint
    path.write_bytes(path.read_bytes()[:150])
    if not name.startswith("receipts"):
        with pytest.raises(InputError, match=f"{name}.*ostinato prepare"):
            data()
    prepare("folder", "in")
    assert data().fingerprint == fingerprint


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"shards": None}, "data.shards is not set.*prepare folder"),
        ({"shards": "x/y", "corpora": "fma"}, "download fma --out data/fma\n  ostinato prepare fma data/fma --out x/y"),
        ({"shards": ["a", "b"], "corpora": ["librispeech", "audioset"]}, "download librispeech.*download audioset"),
        ({"shards": "in"}, "ostinato prepare folder in"),
        ({"shards": "."}, "but shards do"),
        ({"shards": ["shards", "./shards"]}, "twice"),
        ({"shards": {"a": 1}}, "a list of names"),
        ({"shards": "a-{000..999999999}.tar"}, "over 1,000,000 files"),
        ({"shards": "a-{000..009}.tar"}, "needs the tar file a-000.tar"),
        ({"shards": "a-{0..3.tar"}, "braces"),
        ({"shards": "pipe:cat a.tar"}, "not a local path"),
        ({"shards": None, "synthetic": "loop"}, "Did you mean 'looping'"),
        ({"batch_clips": 6}, "must be a multiple of data.group_clips"),
        ({"group_clips": 0}, "data.group_clips is 0"),
        ({"hours_per_corpus": 0}, "data.hours_per_corpus is 0"),
    ],
)
def test_refusals(sound, prepare, data, settings, message):
    sound("in/a.wav")
    prepare("folder", "in")
    with pytest.raises(InputError, match=f"(?s){message}"):
        data(**settings)


def write_tar(path, members, mode="w"):
    Path(path).parent.mkdir(exist_ok=True)
    with tarfile.open(path, mode) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


@pytest.mark.parametrize(("suffix", "rate"), [("flac", 22_050), ("mp3", 44_100), ("ogg", 8_000), ("wav", 16_000)])
def test_foreign_clips_equal_a_whole_file_read(sound, suffix, rate):
    path = sound(f"a.{suffix}", 20.513, rate)
    write_tar("a.tar", {f"{'deep/' * 30}key.{suffix}": path.read_bytes(), "key.txt": b"words"})
    corpus, whole = foreign.open_foreign("a", [Path("a.tar")], Path("cache")), audio.read(path)
    assert corpus.clips["samples"].tolist() == [164_104, 164_104]
    for row, start in [(0, 0), (0, 640), (1, 0), (1, 333)]:
        crop = np.empty(164_104 - start, np.float32)
        corpus.read(row, start, crop)
        np.testing.assert_allclose(crop, whole[row * 164_104 + start : (row + 1) * 164_104], atol=1e-4)


@pytest.fixture
def tars(sound):
    for shard in range(3):
        members = {"broken.flac": b"no audio"} if shard == 1 else {}
        for number in range(4):
            members[f"{shard}{number}.flac"] = sound(f"{shard}{number}.flac").read_bytes()
            members[f"{shard}{number}.json"] = json.dumps({"recording": shard}).encode()
        write_tar(f"tars/part-{shard:02d}.tar", members)
    return "tars/part-{00..02}.tar"


INDEXING_RANK = """
import sys
from pathlib import Path
from ostinato.datamodules import foreign

def index_and_record(path, *rest, index=foreign._index):
    with open("indexed.txt", "a") as record:
        print(path.name, file=record)
    return index(path, *rest)

# With one core, a rank indexes in its own process, where this function is in place.
foreign._index, foreign.cores = index_and_record, lambda: 1
foreign.open_foreign("tars", foreign.find_tars(sys.argv[1]), Path("data/indexes"))
"""


def test_foreign_shards_are_indexed_once_by_ranks_that_start_together(tars, data):
    patterns = [tars, tars, "tars", "tars/*.tar"]
    ranks = [subprocess.Popen([sys.executable, "-c", INDEXING_RANK, pattern]) for pattern in patterns]
    assert [rank.wait() for rank in ranks] == [0] * 4 and len(list(Path("data/indexes").glob("*.npz"))) == 3
    modules = list(map(data, patterns))
    assert sorted(Path("indexed.txt").read_text().split()) == sorted(path.name for path in Path("tars").iterdir())
    assert len({module.fingerprint for module in modules}) == 1
    assert len(modules[0].held_out[0].clips) == 4
    assert "part-01.tar/broken.flac" in modules[0].notes[0]
    assert len(take(modules[0].loader(0, 1), 2)) == 4


def test_a_foreign_shard_that_changes_is_noticed(tars, data):
    module = data(tars)
    for tar in Path("tars").iterdir():
        flip_every(tar, 20_000)
    with pytest.raises(InputError, match=r"part-0\d.tar is corrupt"):
        take(module.loader(0, 1), 1)


@pytest.mark.parametrize("damage", ["in a member", "at a header", "a header", "a zeroed header"])
def test_a_damaged_foreign_shard_is_refused(tars, data, damage):
    path = Path("tars/part-02.tar")
    with tarfile.open(path) as archive:
        offset = archive.getmembers()[4].offset
    head, tail = path.read_bytes()[:offset], path.read_bytes()[offset:]
    ends = {"in a member": tail[:999], "at a header": b"", "a header": b"?" + tail[1:]}
    path.write_bytes(head + ends.get(damage, bytes(512) + tail[512:]))
    with pytest.raises(InputError, match=r"part-02.tar is corrupt or cut short"):
        data(tars)


def test_compressed_shards_are_refused_with_commands_that_work(sound, data):
    for shard in range(2):
        write_tar(f"my tars/{shard}.tar.gz", {"0.wav": sound(f"{shard}.wav").read_bytes()}, "w:gz")
    with pytest.raises(InputError, match="compressed") as refusal:
        data("my tars/{0..1}.tar.gz")
    subprocess.run(str(refusal.value).splitlines()[1], shell=True, check=True)
    assert len(data("data/shards/converted").corpora[0].shards) == 2


def test_a_large_member_is_refused_with_commands_that_work(sound, cli, data, monkeypatch):
    write_tar("my tars/0.tar", {"0.wav": sound("0.wav").read_bytes()})
    monkeypatch.setattr(foreign, "MAX_MEMBER_BYTES", 50_000)
    with pytest.raises(InputError, match="over 128 MB") as refusal:
        data("my tars")
    _, unpack, prepare = str(refusal.value).splitlines()
    subprocess.run(unpack, shell=True, check=True)
    assert "1 clip" in cli(*prepare.split()[1:])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("train.tsv", b"audio\none.flac\t48000\n"),
        ("manifest.json", b'{"audio_filepath": "one.flac", "duration": 3}\n'),
        ("cuts.jsonl.gz", gzip.compress(b'{"id": "one"}\n', mtime=0)),
        ("train.parquet", b"PAR1" + bytes(range(256)) * 4),
    ],
    ids=["fairseq", "NeMo", "lhotse", "Parquet"],
)
def test_a_manifest_is_refused_with_the_prepare_command(data, name, content):
    Path(name).write_bytes(content)
    with pytest.raises(InputError, match=rf"(?s){name} is not a tar file.*prepare folder"):
        data(name)


def test_members_with_a_data_suffix_are_read(sound, data):
    write_tar("a.tar", {"0.ogg.data": sound("0.ogg").read_bytes(), "0.ogg.label": b"1"})
    assert data("a.tar").training[0].clips["samples"].tolist() == [40_000]


def test_shards_without_audio_are_refused(data):
    write_tar("a.tar", {"0.npy": b"numbers"})
    with pytest.raises(InputError, match="no usable WAV"):
        data("a.tar")


def test_only_looping_melodies_repeat():
    def best_repeat(waveform):
        """The likeness of the spectrogram to itself at the best lag that a motif can have."""
        frames = np.abs(np.fft.rfft(np.lib.stride_tricks.sliding_window_view(waveform, 512)[::64] * np.hanning(512)))
        frames /= np.linalg.norm(frames, axis=1, keepdims=True)
        return max((frames[lag:] * frames[:-lag]).sum(axis=1).mean() for lag in range(29, 162))

    for number in range(6):
        assert best_repeat(synthetic.melody(number, True)) > 0.95
        assert best_repeat(synthetic.melody(number, False)) < 0.5


def test_melodies_are_generated_once_by_ranks_that_start_together(data, monkeypatch):
    generate, generated = synthetic.generate, []
    monkeypatch.setattr(synthetic, "CLIPS", 20)
    monkeypatch.setattr(synthetic, "generate", lambda kind, *rest: generated.append(kind) or generate(kind, *rest))
    with ThreadPoolExecutor(4) as pool:
        modules = list(pool.map(lambda kind: data(None, synthetic=kind), 2 * ["looping", "control"]))
    assert sorted(generated) == ["control", "looping"]
    assert modules[0].fingerprint == modules[2].fingerprint != modules[1].fingerprint
    assert modules[0].mean_clip_seconds == 2


def test_foreign_samples_without_a_usable_sound_are_counted(sound):
    content = sound("a.wav").read_bytes()
    write_tar(
        "a.tar", {"a.wav": content, "a.cls": b"1", "b.npy": b"", "b.cls": b"2", "._a.wav": b"", "d/c.wav": content}
    )
    link = tarfile.TarInfo("e.wav")
    link.type, link.linkname = tarfile.SYMTYPE, "a.wav"
    with tarfile.open("a.tar", "a") as archive:
        archive.addfile(link)
    corpus = foreign.open_foreign("a", [Path("a.tar")], Path("cache"))
    assert "Skipping 2 files in a (1 only a link, 1 without a sound file's suffix" in corpus.note
    # Stored runs have held clips out by these names.
    assert corpus.clips["recording"].tolist() == [foreign.recording_id("/a"), foreign.recording_id("d/c")]


@pytest.mark.parametrize("suffix", ["mp3", "ogg"])
def test_a_joined_foreign_member_is_read_at_the_right_place(sound, suffix):
    joined = Path(f"joined.{suffix}")
    joined.write_bytes(b"".join(sound(f"{level}.{suffix}", 4, level=level).read_bytes() for level in (0.3, 0.1)))
    write_tar("a.tar", {joined.name: joined.read_bytes()})
    crop = np.empty(16_000, np.float32)
    foreign.open_foreign("a", [Path("a.tar")], Path("cache")).read(0, 90_000, crop)
    np.testing.assert_allclose(crop, audio.read(joined)[90_000:106_000], atol=1e-4)
