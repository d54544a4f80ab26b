"""Which aligned labels are words, how classes are spelled, and runs that began before those rules."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

from ostinato.config.loading import load_config
from ostinato.datamodules import alignments, labels
from ostinato.datamodules.labelled.datamodule import PairsDataModule, open_pairs
from ostinato.errors import InputError
from ostinato.runs.folder import DATA_HASH, Run

SPOKEN = ["Home,", "home.", "{NOISE}", "garden"]


def write_textgrid(path, tiers):
    """Each tier's labels last 0.25 s each, from 1 s on."""
    lines = ['"ooTextFile" "TextGrid" 0 4 <exists>', len(tiers)]
    for name, texts in tiers.items():
        lines.append(f'"IntervalTier" "{name}" 0 4 {len(texts)}')
        lines += [f'{1 + index / 4} {1.25 + index / 4} "{text}"' for index, text in enumerate(texts)]
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("\n".join(map(str, lines)), "utf-8")
    return Path(path)


def write_noises(paths):
    for seed, path in enumerate(map(Path, paths)):
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, np.random.default_rng(seed).uniform(-0.3, 0.3, 56_000), 16_000)


@pytest.mark.parametrize(
    ("tiers", "expected"),
    [
        ({"phone": ["AE1"], "word": ["sp", "AMBER", "{BR}", "sil", "#", "?", "silent"]}, ["amber", "silent"]),
        ({"words": ["Home,", "home.", "cafe\u0301", "don\u2019t"]}, ["home", "home", "caf\u00e9", "don't"]),
        ({"ann": ["we", "left", "New York"]}, ["we", "left", "new york"]),
        ({"words": ["go", "on"]}, ["go", "on"]),
        ({"ORT-MAU": ["home"], "MAU": ["h"]}, ["home"]),
        (
            {"ann - words": ["one", "", "three"], "ann - phones": ["w"], "bo - word": ["", "two"]},
            ["one", "two", "three"],
        ),
    ],
)
def test_a_textgrids_words(tiers, expected):
    assert [word.text for word in alignments.read_textgrid(write_textgrid("a.TextGrid", tiers))] == expected


@pytest.mark.parametrize(
    ("tiers", "message"),
    [
        ({"phones": ["HH", "OW1"]}, "'phones', seems to hold phones"),
        ({"ann": ["sil", "h", "@U", "m", "sil"]}, "'ann', seems to hold phones"),
        ({"syllables": ["ket", "tle"]}, "phones or syllables"),
        ({"ann": ["THE AMBER KETTLE IS COLD"]}, "a transcript rather than the times of words"),
        ({"words": ["going home now", "yes", "so am I"]}, "at 1 s is 'going home now'"),
    ],
)
def test_a_tier_that_does_not_hold_words_is_refused(tiers, message):
    with pytest.raises(InputError, match=message):
        alignments.read_textgrid(write_textgrid("a.TextGrid", tiers))


def test_a_directory_that_links_to_itself_is_read_once():
    write_textgrid("aligned/a.TextGrid", {"words": ["home"]})
    for name in "xy":
        Path("aligned", name).symlink_to(".")
    assert alignments.Alignments(Path("aligned")).words("a.wav") == [(1, 1.25, "home")]


def record_verbatim_run(config):
    """Record a run in which each spelling is a class, and return its data."""
    data = PairsDataModule(config.data, 0, config.objective.tasks, split_version=1)
    Run(Path(config.run.dir)).describe("earlier", {DATA_HASH: data.fingerprint}, config)
    return data


def test_class_names_are_unified_except_in_a_run_that_began_without_that(cli):
    classes = {"first/Dog": "ab", "first/cat": "cd", "second/dog": "ef"}
    write_noises(f"{directory}/{letter * 3}.wav" for directory, letters in classes.items() for letter in letters)
    for directory in ("first", "second"):
        cli("prepare", "folder", directory, "--out", f"{directory}-shards")
    config = load_config(["demo-supervised"], ["data.shards=[first-shards,second-shards]", "run.dir=run"])
    data = open_pairs(config)
    assert data.classes["class"] == ["(none)", "Dog", "cat"]
    assert (data.training[0].class_counts("class") + data.held_out[0].class_counts("class")).tolist() == [0, 4, 2]
    record_verbatim_run(config)
    assert open_pairs(config).classes["class"] == ["(none)", "Dog", "cat", "dog"]


def test_stored_words_are_unified_except_in_a_run_that_began_without_that(cli, monkeypatch):
    write_noises(f"sounds/{number}.wav" for number in range(4))
    for number in range(4):
        write_textgrid(f"aligned/{number}.TextGrid", {"words": SPOKEN})
    prepare = ("prepare", "folder", "sounds", "--out", "shards", "--alignments", "aligned")
    with monkeypatch.context() as patch:
        patch.setattr(alignments, "to_vocabulary_word", str.lower)
        cli(*prepare)
    overrides = ["data.shards=shards", "objective.tasks=[word]", "data.min_class_clips=2", "run.dir=run"]
    config = load_config(["demo-supervised"], overrides)
    unified = open_pairs(config)
    assert unified.classes["word"] == ["(none)", "garden", "home"]

    verbatim = record_verbatim_run(config)
    assert verbatim.classes["word"] == ["(none)", "garden", "home,", "home.", "{noise}"]
    assert open_pairs(config).fingerprint == verbatim.fingerprint
    for _ in range(2):
        assert "Aligned 12 words, 2 of them distinct" in cli(*prepare)
        assert open_pairs(config).fingerprint == verbatim.fingerprint
    assert np.load(Path("shards", labels.WORDS))["names"].tolist() == ["garden", "home"]
    shutil.rmtree("run")
    assert open_pairs(config).fingerprint == unified.fingerprint
