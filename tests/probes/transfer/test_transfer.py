import re
import shutil
import zlib
from functools import cached_property

import numpy as np
import pandas as pd
import pytest
import soundfile
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ostinato.errors import InputError
from ostinato.models.base import Model
from ostinato.models.loading import load_model
from ostinato.probes.transfer import class_folders, gtzan, ollo
from ostinato.probes.transfer.clips import splits
from ostinato.probes.transfer.jobs import jobs
from ostinato.probes.transfer.readout import predict
from ostinato.probes.transfer.settings import TransferSettings


def vector(text, size=200):
    return np.random.default_rng(zlib.crc32(str(text).encode())).standard_normal(size)


def write(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / name, 0.1 * vector(name, 800), 16_000)
    return str(folder)


class Knows(Model):
    """A simulated model, each stage of which encodes one fact about a clip's path."""

    def __init__(self, **facts):
        super().__init__("simulated")
        self.facts = facts

    @cached_property
    def fingerprint(self):
        return "simulated"

    def _compute(self, sounds):
        return {stage: np.stack([vector(fact(sound)) for sound in sounds]) for stage, fact in self.facts.items()}


def run(model, **settings):
    (job,) = jobs(TransferSettings(**settings))
    return job.run(model)


def test_there_are_no_jobs_by_default():
    assert jobs(TransferSettings()) == []


def test_the_class_is_read_out_but_a_recording_is_no_help(tmp_path):
    names = [f"{label}/{label}_rec{index}{label}_part{k}.wav" for label in "ab" for index in range(40) for k in "12"]
    folder = write(tmp_path / "pets", names)
    model = Knows(label=lambda path: path.parent.name, recording=lambda path: path.stem[:-1])
    result = run(model, folders=[folder])
    assert result.metrics["transfer/pets/accuracy/label"] == 1
    assert result.metrics["transfer/pets/chance"] == 0.5
    assert result.metrics["transfer/pets/accuracy/recording"] < 0.65
    assert result.tables["accuracy"].groupby("stage").test_clips.sum().tolist() == [160, 160]
    leaky = run(model, folders=[folder], recording_pattern=".*").metrics
    assert leaky["transfer/pets/accuracy/recording"] > 0.7
    assert run(model, folders=[folder], shuffle_labels=True).metrics["transfer/pets_shuffled/accuracy/label"] < 0.65


@pytest.mark.parametrize(
    "layout",
    [
        "{label}/{who}/{take}.wav",
        "{label}/{who}_nohash_{take}.wav",
        "{label}/{label}_{who}_{take}.wav",
        "{label}/clip-{who}-{label}-{take}.flac",
        "{label}/all/{who} ({take}).WAV",
    ],
)
@pytest.mark.parametrize("seed", range(2))
def test_no_speaker_sits_on_both_sides(tmp_path, layout, seed):
    generator = np.random.default_rng(seed)
    speakers = {
        tmp_path / layout.format(label=label, who=who, take=take): who
        for label in ("7", "sea_waves")
        for who in ("ann", "bo", "cy", "di", "ed", "flo", "gus")
        for take in range(generator.integers(1, 4))
    }
    write(tmp_path, speakers)
    clips = class_folders.read(tmp_path, TransferSettings(seed=seed)).clips
    who, tested = clips.path.map(speakers), 0
    for _, train, test in splits(clips.assign(content=clips.path)):
        assert not set(who[train]) & set(who[test])
        assert (train | test).all()
        tested += test.sum()
    assert tested == len(speakers)


@pytest.mark.parametrize(
    ("layout", "pattern"),
    [
        ("{count:03}_{who}.wav", "([^_]+)$"),
        ("{take}_{who}.wav", "([^_]+)$"),
        ("{take}_{number}.wav", "([^_]+)$"),
        ("take{take}/{who}.wav", "[^/]+$"),
        ("take_{take}_spk_{number}.wav", "([^_]+)$"),
        ("{mood}_{who}.wav", "([^_]+)$"),
        ("{who}{take}.wav", "([a-z]+)"),
        ("{count}{who}.wav", "([a-z]+)"),
        ("{number}_{take}.wav", "^[^_]+"),
    ],
)
def test_names_that_leave_the_speaker_in_doubt_are_refused_until_a_pattern_finds_it(tmp_path, layout, pattern):
    speakers = {}
    for label in ("yes", "no"):
        for number, who in enumerate(("ann", "bo", "cy"), 11):
            for take, mood in enumerate(("calm", "sad")):
                name = layout.format(count=len(speakers), who=who, number=number, take=take, mood=mood)
                speakers[tmp_path / label / name] = who
    write(tmp_path, speakers)
    with pytest.raises(InputError, match=r"or both from .*transfer\.recording_pattern"):
        class_folders.read(tmp_path, TransferSettings())
    clips = class_folders.read(tmp_path, TransferSettings(recording_pattern=pattern)).clips
    assert clips.fold.groupby(clips.path.map(speakers)).nunique().tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("layout", "recordings"),
    [("{label}_{a}{b}", 6), ("{label}{a}{b}", 12), ("Speaker_{a}_take_{b}", 3), ("S0{a}/{b}", 3), ("f{a}c9_x_{b}", 3)],
)
def test_numbered_names_with_one_reading_need_no_pattern(tmp_path, layout, recordings):
    names = [f"{n}/{layout.format(label=n, a=a, b=b)}.wav" for n in ("yes", "no") for a in range(3) for b in range(2)]
    write(tmp_path, names)
    assert class_folders.read(tmp_path, TransferSettings()).clips.recording.nunique() == recordings


def test_two_spellings_of_a_subfolder_are_one_class(tmp_path):
    write(tmp_path, [f"{label}/{index}.wav" for label in ("Dog", "cat", "dog.") for index in range(2)])
    assert class_folders.read(tmp_path, TransferSettings()).clips.label.value_counts().to_dict() == {"Dog": 4, "cat": 2}


def test_copies_of_a_test_clip_do_not_train(tmp_path):
    folder = write(tmp_path, [f"{label}/{index}.wav" for label in "ab" for index in range(5)])
    shutil.copy(tmp_path / "a/0.wav", tmp_path / "a/1.wav")
    result = run(Knows(name=str), folders=[folder])
    assert sorted(result.tables["accuracy"].train_clips) == [7, 7, 8, 8, 8]
    assert "2 clips" in result.notes[-1]


def test_a_constant_clip_is_left_out_with_a_note(tmp_path):
    folder = write(tmp_path, [f"{label}/{index}.wav" for label in "ab" for index in range(5)])
    (tmp_path / "quiet").mkdir()
    for name in ["a/5.wav", *(f"quiet/{index}.wav" for index in range(5))]:
        soundfile.write(tmp_path / name, np.full(800, 0.2), 16_000)
    result = run(Knows(name=str), folders=[folder])
    assert result.tables["accuracy"].test_clips.sum() == 10
    assert re.search(r"left out 6 clips with only silence.*5\.wav.* these classes: quiet", result.notes[-1])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: write(folder, ["c/0.wav"]), "Class 'c'.*too few"),
        (lambda folder: write(folder, ["c/7_a.wav", "c/7_b.wav"]), "Class 'c'.*one recording"),
        (lambda folder: (folder / "a/1.wav").write_text("not audio"), r"1\.wav is unusable"),
        (lambda folder: soundfile.write(folder / "a/1.wav", np.zeros(10), 16_000), r"1\.wav lasts"),
        (
            lambda folder: soundfile.write(folder / "a/1.wav", np.zeros(12_100), 100),
            r"1\.wav is longer than the limit of 120",
        ),
        (lambda folder: shutil.rmtree(folder / "a"), "two or more"),
        (shutil.rmtree, "not a folder"),
    ],
)
def test_a_bad_folder_is_refused_before_any_model_runs(tmp_path, damage, message):
    folder = write(tmp_path / "set", [f"{label}/{index}.wav" for label in "ab" for index in range(3)])
    damage(tmp_path / "set")
    with pytest.raises(InputError, match=message):
        jobs(TransferSettings(folders=[folder]))


def test_a_job_follows_its_clips_and_not_their_place(tmp_path):
    def settings(folder):
        return jobs(TransferSettings(folders=[str(folder)]))[0].settings

    for place in ("here", "there"):
        write(tmp_path / place, [f"{label}/{index}.wav" for label in "ab" for index in range(3)])
    assert settings(tmp_path / "here") == settings(tmp_path / "there")
    soundfile.write(tmp_path / "there/a/0.wav", np.zeros(800), 16_000)
    assert settings(tmp_path / "here") != settings(tmp_path / "there")


@pytest.mark.parametrize("separator", [",", ";"])
def test_esc50_uses_its_folds_less_recordings_that_cross_them(tmp_path, separator):
    rows = [(fold, 10 * fold + target, target) for fold in range(1, 6) for target in range(3)] + [(2, 10, 0)]
    table = pd.DataFrame(rows, columns=["fold", "src_file", "target"])
    table["filename"] = ["{}-{}-A-{}.wav".format(*row) for row in rows]
    write(tmp_path / "audio", table.filename)
    (tmp_path / "meta").mkdir()
    table.to_csv(tmp_path / "meta/esc50.csv", sep=separator, index=False, encoding="utf-8-sig")
    result = run(Knows(label=lambda path: path.stem[-1]), esc50=str(tmp_path))
    assert result.metrics["transfer/esc50/accuracy"] == 1
    assert result.tables["accuracy"].train_clips.tolist() == [12, 11, 13, 13, 13]
    (tmp_path / "audio/3-31-A-1.wav").unlink()
    with pytest.raises(InputError, match=r"3-31-A-1\.wav is missing"):
        jobs(TransferSettings(esc50=str(tmp_path)))


def test_gtzan_follows_the_filtered_split_and_skips_the_corrupt_clip(tmp_path):
    lists = {"train": (1, 54), "valid": (2,), "test": (3, 4)}
    names = {part: [f"{g}/{g}.{n:05}.wav" for g in ("jazz", "pop") for n in lists[part]] for part in lists}
    folder = write(tmp_path / "genres", [*names["train"], *names["valid"], *names["test"], "pop/pop.00009.wav"])
    with pytest.raises(InputError, match=r"blues\.00029 is listed"):
        jobs(TransferSettings(gtzan=folder))
    for part, listed in names.items():
        (tmp_path / f"{part}_filtered.txt").write_text("\r\n".join(listed))
    (tmp_path / "genres/jazz/jazz.00054.wav").write_text("not audio")
    result = run(Knows(genre=lambda path: path.parent.name), gtzan=folder, gtzan_split=str(tmp_path))
    assert result.tables["accuracy"][["train_clips", "test_clips", "accuracy"]].to_numpy().tolist() == [[5, 4, 1]]
    assert "jazz.00054" in result.notes[0]
    (tmp_path / "genres/pop/pop.00003.wav").unlink()
    with pytest.raises(InputError, match=r"pop\.00003 is listed"):
        jobs(TransferSettings(gtzan=folder, gtzan_split=str(tmp_path)))


def test_the_default_gtzan_split_is_the_published_one(materials):
    for part, size in (("train", 443), ("valid", 197), ("test", 290)):
        assert sorted(gtzan.listed(part)) == sorted(gtzan.listed(part, materials / "data/gtzan_splits"))
        assert len(gtzan.listed(part)) == size


def test_ollo_takes_nine_logatomes_and_holds_speakers_out(tmp_path):
    speakers = ("S01F", "S02M", "S03F")
    write(tmp_path, [f"{who}/{who}_L{n:03}_V6_M1_N2_CS0.wav" for who in speakers for n in range(1, 18)])
    clips = ollo.read(tmp_path, TransferSettings()).clips
    assert sorted(set(clips.label)) == [f"L{n:03}" for n in range(1, 18, 2)]
    assert clips.groupby("fold").path.agg(lambda paths: len({p.parent for p in paths})).tolist() == [1, 1, 1]
    result = run(Knows(logatome=lambda path: path.stem[5:9]), ollo=str(tmp_path), ollo_logatomes=[2, 5])
    assert (result.metrics["transfer/ollo/accuracy"], result.metrics["transfer/ollo/chance"]) == (1, 0.5)


@pytest.mark.parametrize("units", [20, 500])
def test_the_readout_equals_scikit_learns_pipeline(units):
    generator = np.random.default_rng(units)
    labels = np.arange(260) % 4
    activity = generator.standard_normal((260, units)) + 0.2 * generator.standard_normal((4, units))[labels]
    activity = (activity * generator.uniform(0, 9, units) * (np.arange(units) > 0)).astype(np.float32)
    plain = make_pipeline(StandardScaler(), LogisticRegression()).fit(activity[:60], labels[:60])
    ours, converged = predict(activity[:60], labels[:60], activity[60:])
    assert converged
    assert np.mean(ours == plain.predict(activity[60:])) >= 0.99


def test_real_sounds_are_told_apart_by_their_cochleagram(materials):
    model, folder = load_model("cochleagram"), str(materials / "data/esc10")
    model.frames = lambda waveforms, whole=model.frames: whole(waveforms[:, :40_000])  # One window, for speed.
    assert run(model, esc50=folder).metrics["transfer/esc50/accuracy"] > 0.3
    assert run(model, esc50=folder, shuffle_labels=True).metrics["transfer/esc50_shuffled/accuracy"] < 0.22
