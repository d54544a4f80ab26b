"""No recording, speaker or artist is on both sides of a split. The corpora are simulated."""

import io
import json
import tarfile
from pathlib import Path

import pytest

from ostinato.datamodules.datamodule import ShardsDataModule
from ostinato.datamodules.labelled.datamodule import PairsDataModule
from ostinato.datamodules.labels import clip_metadata
from ostinato.datamodules.recordings import infer_recordings, strip_part_number
from ostinato.datamodules.settings import DataSettings
from ostinato.errors import InputError


def open_supervised(task="class", split_version=2, **settings):
    return PairsDataModule(DataSettings(shards="shards", batch_clips=8, **settings), 0, [task], False, split_version)


def list_sources(examples):
    """Return the source files of a supervised split's examples."""
    sources = [metadata["source"] for metadata in clip_metadata(examples.source.corpora[0])]
    return {sources[clip] for clip in examples.clips}


def write_tar(members):
    with tarfile.open("a.tar", "w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


@pytest.fixture
def prepare_names(sound, prepare):
    def run(names):
        for name in names:
            sound(f"in/{name}", 2)
        return prepare("folder", "in", "--workers", 1)

    return run


@pytest.fixture
def parts(prepare_names):
    """Eight recordings of three parts, in two classes."""
    return prepare_names(f"{'ab'[index % 2]}/rec{index}_part{part}.wav" for index in range(8) for part in range(3))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("a/talk_part2", "a/talk"),
        ("Talk (Part 2)", "Talk"),
        ("talk-seg03_10.5_20.5", "talk"),
        ("rec1chunk7", "rec1"),
        ("talk/chunk_007", "talk"),
        *(
            (name, name)
            for name in ("part1", "counterpart2", "sept12", "dog_001", "part1/a", "part2_of_talk", "voice_pt_19273358")
        ),
    ],
)
def test_a_part_number_is_stripped(name, expected):
    assert strip_part_number(name) == expected


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["rec1_part1", "rec1_part2", "rec2_part1", "rec2_part2"], ["rec1", "rec1", "rec2", "rec2"]),
        (["dog_seg1", "dog_seg2", "cat_seg1", "cat_seg2"], ["seg1", "seg2", "seg1", "seg2"]),
    ],
)
def test_parts_of_a_classs_only_recording_stay_together(names, expected):
    assert infer_recordings("", [f"{name}.wav" for name in names], ["dog", "dog", "cat", "cat"], None, "") == expected


@pytest.mark.parametrize("has_groups_file", [True, False])
def test_pretraining_holds_out_all_parts_of_a_recording(parts, data, has_groups_file):
    if not has_groups_file:
        Path("shards/groups.npz").unlink()
    [held_out] = data().held_out
    assert parts["recordings"] == 8
    # The clips are in order of their names, so each three are one recording.
    offsets = sorted([*data().training[0].clips["offset"], *held_out.clips["offset"]])
    assert [offsets.index(offset) % 3 for offset in held_out.clips["offset"]] == [0, 1, 2]


def test_a_pattern_groups_pretraining_clips(prepare_names, data):
    prepare_names(f"{take}_{speaker}.wav" for speaker in ("ann", "bo", "cy") for take in range(4))
    assert len(data().held_out[0].clips) == 1
    assert len(data(recording_pattern="[a-z]+$").held_out[0].clips) == 4
    with pytest.raises(InputError, match=r"data\.recording_pattern finds nothing in '0_bo'"):
        data(recording_pattern="ann")


@pytest.mark.parametrize(
    ("layout", "pattern"),
    [
        ("{speaker}_part{take}", None),
        ("{speaker}/{take}", None),
        ("{speaker}_nohash_{take}", None),
        ("{take}_{speaker}", "[a-z]+$"),
    ],
)
def test_supervised_training_holds_out_whole_speakers(prepare_names, layout, pattern):
    speakers = {
        f"{label}/{layout.format(speaker=speaker, take=take)}.wav": speaker
        for label in ("yes", "no")
        for speaker in ("ann", "bo", "cy", "di", "ed")
        for take in range(2)
    }
    prepare_names(speakers)
    if pattern:
        with pytest.raises(InputError, match=r"or both from .*data\.recording_pattern"):
            open_supervised()
    module = open_supervised(recording_pattern=pattern)
    training, held_out = ({speakers[name] for name in list_sources(s[0])} for s in (module.training, module.held_out))
    assert (len(training), len(held_out), len(training | held_out)) == (3, 2, 5)
    assert "Validation rests on 2 recordings." in module.notes[-1]


def test_a_class_of_one_recording_in_parts_is_refused(prepare_names):
    prepare_names(f"{name}_part{part}.wav" for name in ("a/ann", "b/bo", "b/cy") for part in range(2))
    with pytest.raises(InputError, match=r"Class 'a'.*one recording"):
        open_supervised()


def test_a_speaker_with_a_numeric_id_is_on_one_side_in_every_class(prepare_names):
    prepare_names(f"{label}/{speaker}_{label}.wav" for label in ("happy", "sad") for speaker in range(1001, 1011))
    module = open_supervised()
    training, held_out = (
        {Path(name).name[:4] for name in list_sources(split[0])} for split in (module.training, module.held_out)
    )
    assert held_out
    assert not training & held_out


def test_version_1_holds_out_what_the_release_did(parts):
    expected = ["a/rec4_part1.wav", "a/rec6_part2.wav", "b/rec5_part0.wav", "b/rec5_part2.wav"]
    assert sorted(list_sources(open_supervised(split_version=1).held_out[0])) == expected


@pytest.fixture
def artists(sound, prepare):
    """Each track's artist. Artist 0 has both genres."""
    by_track = {f"{track:06d}.wav": track % 7 for track in range(1, 22)}
    rows = [",set,track,track,artist", ",subset,genre_top,license,id", "track_id,,,,"]
    for track, (name, artist) in enumerate(by_track.items(), 1):
        sound(f"fma/{name}", 2)
        rows.append(f"{track},small,{('Pop', 'Rock')[(artist or track) % 2]},CC,{artist}")
    Path("fma/tracks.csv").write_text("\n".join(rows))
    assert prepare("fma", "fma", "--workers", 1)["artists"] == 7
    return by_track


@pytest.mark.parametrize("share", [0.15, 0.5])
def test_genres_are_validated_on_other_artists(artists, share):
    module = open_supervised("genre", validation_share=share)
    training, held_out = ({artists[name] for name in list_sources(s[0])} for s in (module.training, module.held_out))
    assert len(held_out) >= 2 and not training & held_out


def test_fma_shards_without_artists_get_them_from_a_repeated_prepare(artists, prepare):
    expected = open_supervised("genre").fingerprint
    Path("shards/groups.npz").unlink()
    with pytest.raises(InputError, match=r"no groups\.npz.*prepare fma"):
        open_supervised("genre")
    assert open_supervised("genre", split_version=1).fingerprint != expected
    assert "0 to write" in prepare("fma", "fma")["printed"]
    assert open_supervised("genre").fingerprint == expected


@pytest.mark.parametrize(
    ("key", "metadata", "recording_count"),
    [
        ("cut{}", {"id": "lecture", "sources": []}, 1),
        ("cut{}", {"recording_id": "lecture"}, 1),
        ("cut{}", {"recording": {"id": "lecture"}}, 1),
        ("cut{}", {"video_id": "lecture"}, 1),
        ("lecture_part{}", {}, 1),
        ("cut{}", {"id": "sample", "recording": None}, 3),
        ("cut{}", ["recording"], 3),
    ],
)
def test_a_tars_recording_id_is_read(sound, data, key, metadata, recording_count):
    members = {}
    for index in range(3):
        members[f"{key.format(index)}.wav"] = sound(f"{index}.wav", 2).read_bytes()
        members[f"{key.format(index)}.json"] = json.dumps(metadata).encode()
    write_tar(members)
    module = data("a.tar")
    assert len(module.held_out[0].clips) == (recording_count > 1)
    assert any("a.tar is a single recording" in note for note in module.notes) == (recording_count == 1)


def test_version_1_indexes_a_tar_as_the_release_did(sound, data):
    members = {f"{index}.wav": sound(f"{index}.wav", 5).read_bytes() for index in range(3)}
    members |= {f"{index}.json": b'{"recording_id": "lecture"}' for index in range(3)}
    members["0.wav"] = members["0.wav"][: 44 + 96_000]
    write_tar(members | {"3.wav.data": sound("3.wav", 4).read_bytes()})
    old, new = ShardsDataModule(DataSettings("a.tar", batch_clips=4), 0, split_version=1), data("a.tar")
    for module, expected_seconds, recording_count in ((old, [3, 5, 5], 3), (new, [4, 5, 5], 2)):
        clips = [clip for corpus in (*module.training, *module.held_out) for clip in corpus.clips]
        assert sorted(clip["samples"] / 16_000 for clip in clips) == expected_seconds
        assert len({clip["recording"] for clip in clips}) == recording_count


def test_a_pattern_that_applies_to_no_corpus_is_refused(sound, data):
    write_tar({"0.wav": sound("0.wav").read_bytes()})
    with pytest.raises(InputError, match=r"data\.recording_pattern is 'x'.*prepare folder"):
        data("a.tar", recording_pattern="x")
