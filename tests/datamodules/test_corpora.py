import csv
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from ostinato.datamodules.corpora import audioset, fma
from ostinato.datamodules.corpora.ontology import Ontology
from ostinato.errors import InputError


def test_librispeech_takes_train_parts_and_holds_out_whole_chapters(sound, prepare, read_back, data):
    for chapter in range(4):
        for utterance in range(3):
            sound(f"in/LibriSpeech/train-clean-100/7/{chapter}/7-{chapter}-000{utterance}.flac")
    sound("in/LibriSpeech/train-clean-100/7/0/7-0-0000.wav")
    sound("in/LibriSpeech/dev-clean/8/1/8-1-0000.flac")
    manifest = prepare("librispeech", "in")
    assert (manifest["clips"], manifest["recordings"]) == (12, 4)
    assert "files in dev-clean, which --subset doesn't name: 1 in all" in manifest["printed"]
    assert "files that are second copies" in manifest["printed"]
    assert {entry["recording"] for entry, _ in read_back()} == {"7-0", "7-1", "7-2", "7-3"}
    [held_out] = data().held_out
    assert (len(held_out.clips), len(set(held_out.clips["recording"]))) == (3, 1)
    assert prepare("librispeech", "in", "--subset", "dev-clean", "train-clean-100", out="both")["clips"] == 13
    assert prepare("librispeech", "in/LibriSpeech/dev-clean", out="dev")["clips"] == 1
    with pytest.raises(SystemExit, match="download librispeech --subset dev-other"):
        prepare("librispeech", "in", "--subset", "dev-other")


def test_real_librispeech(materials, prepare):
    manifest = prepare("librispeech", materials / "data/librispeech", "--subset", "test-clean", "test-other")
    assert (manifest["clips"], manifest["recordings"], manifest["rejects"]) == (24, 4, [])


TRACKS = """,album,set,track,track
,information,subset,genre_top,license
track_id,,,,
2,"two
lines, ""quoted"" too",small,Pop,CC
3,,medium,Rock,CC
5,,large,,CC
7,,small,Pop,CC
8,,small,Pop,CC
"""


@pytest.mark.parametrize(
    ("options", "tracks"), [(["--subset", "small"], [2]), (["--subset", "medium"], [2, 3]), ([], [2, 3, 5])]
)
def test_fma_subsets_are_nested(sound, prepare, read_back, options, tracks):
    for track in (2, 3, 5, 9):
        sound(f"fma_large/000/{track:06d}.mp3")
    Path("fma_large/000/000007.mp3").write_bytes(bytes(1000))
    Path("fma_metadata").mkdir()
    Path("fma_metadata/tracks.csv").write_text(TRACKS)
    manifest = prepare("fma", "fma_large", *options)
    assert [int(entry["recording"]) for entry, _ in read_back()] == tracks
    assert [reject["source"] for reject in manifest["rejects"]] == ["000/000007.mp3"]
    assert manifest["left_out"]["not in tracks.csv"] == {"files": 1, "example": "000/000009.mp3"}
    assert list(manifest["coverage"].values()) == [{"found": len(tracks) + 1, "listed": len(tracks) + 2}]


@pytest.mark.parametrize(("text", "message"), [(TRACKS + "9,,sma", "line 10"), ("genre_id,title\n1,a", "header rows")])
def test_a_wrong_fma_table_is_refused(text, message):
    Path("tracks.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        fma.read_tracks(Path("tracks.csv"))


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_an_fma_table_saved_by_a_spreadsheet(delimiter):
    Path("tracks.csv").write_text(TRACKS.replace(",", delimiter), encoding="utf-8-sig", newline="\r\n")
    assert fma.read_tracks(Path("tracks.csv"))["000003"] == {"subset": "medium", "genre": "Rock", "license": "CC"}


def test_fma_columns_may_come_in_any_order():
    with Path("tracks.csv").open("w", newline="") as file:
        csv.writer(file).writerows(row[::-1] for row in csv.reader(TRACKS.splitlines(keepends=True)))
    assert fma.read_tracks(Path("tracks.csv"))["000003"] == {"subset": "medium", "genre": "Rock", "license": "CC"}


@pytest.mark.parametrize("order", [(3, 2, 1, 0), (1, 3, 0, 2), (0, 2, 1, 3)])
def test_audioset_columns_may_come_in_any_order(order):
    header = ["# YTID", "start_seconds", "end_seconds", "positive_labels"]
    rows = [header, ["12345678901", "30.000", "40.000", "/m/rain,/m/bark"]]
    with Path("segments.csv").open("w", newline="") as file:
        csv.writer(file).writerows([row[column] for column in order] for row in rows)
    assert dict(audioset.read_segments(Path("segments.csv"))) == {"12345678901": (30, 40, ("/m/rain", "/m/bark"))}


def test_an_audioset_duration_is_not_taken_for_a_start():
    Path("segments.csv").write_text('abcdefghijk, 30.000, 10.000, "/m/rain"')
    with pytest.raises(InputError, match="line 1"):
        list(audioset.read_segments(Path("segments.csv")))


def test_real_fma(materials, prepare, read_back):
    table = materials / "data/fma/tracks.csv"
    expected = pd.read_csv(table, index_col=0, header=[0, 1])["set", "subset"]
    assert {int(track): row["subset"] for track, row in fma.read_tracks(table).items()} == expected.to_dict()
    prepare("fma", table.parent, "--subset", "small")
    [(metadata, clip)] = read_back()
    assert (metadata["genre"], len(clip)) == ("Pop", 32_000)


LABELS = {
    "/m/09x0r": ("Speech", ["/m/man"]),
    "/m/man": ("Male speech, man speaking", []),
    "/m/04rlf": ("Music", ["/m/inst"]),
    "/m/inst": ("Instrument", ["/m/guitar"]),
    "/m/guitar": ("Guitar", []),
    "/m/dog": ("Dog", ["/m/bark"]),
    "/m/bark": ("Bark", []),
    "/m/rain": ("Rain", []),
}
SEGMENTS = """# Segments csv
# YTID, start_seconds, end_seconds, positive_labels
--dashes000, 0.000, 10.000, "/m/rain"
Yitself0000, 30.000, 40.000, "/m/rain,/m/bark"
Yprefixed00, 30.000, 40.000, "/m/rain"
timed_00_30, 30.000, 40.000, "/m/rain"
millisecond, 30.000, 40.000, "/m/rain"
othertime00, 30.000, 40.000, "/m/rain"
wholevideo0, 30.000, 33.000, "/m/rain"
speech00000, 0.000, 10.000, "/m/rain,/m/man"
music000000, 0.000, 10.000, "/m/guitar"
newlabel000, 0.000, 10.000, "/m/rain,/m/new"
gone0000000, 0.000, 10.000, "/m/rain"
"""
KEPT = {"--dashes000", "Yitself0000", "Yprefixed00", "timed_00_30", "millisecond"}


@pytest.fixture
def ontology():
    Path("dump").mkdir()
    entries = [{"id": label, "name": name, "child_ids": children} for label, (name, children) in LABELS.items()]
    Path("dump/ontology.json").write_text(json.dumps(entries))
    return Ontology(Path("dump/ontology.json"))


@pytest.fixture
def dump(sound, ontology):
    Path("dump/eval_segments.csv").write_text(SEGMENTS)
    stems = (
        "Y--dashes000 Yitself0000 YYprefixed00_30.000_40.000 timed_00_30_30 millisecond_30000_40000 othertime00_50_60"
    )
    for stem in [*stems.split(), "speech00000", "Ymusic000000", "newlabel000", "unlisted000"]:
        sound(f"dump/audio/{stem}.wav")
    sound("dump/audio/wholevideo0.wav", 5)


def test_audioset_matches_names_and_leaves_out_unknown_labels(dump, prepare, read_back):
    manifest = prepare("audioset", "dump/audio")
    assert {entry["recording"] for entry, _ in read_back()} == KEPT
    assert manifest["removed_by_label"] == {"Male speech, man speaking": 1, "Guitar": 1}
    assert manifest["coverage"] == {"eval_segments.csv": {"found": 10, "listed": 11}}
    assert {reason: entry["files"] for reason, entry in manifest["left_out"].items()} == {
        "in no segment list, so of unknown labels": 2,
        "with a label to remove": 2,
        "with a label that the ontology lacks": 1,
    }
    assert manifest["rejects"] == [{"source": "wholevideo0.wav", "reason": "longer than its labels cover: over 4 s"}]
    assert "10 of 11 entries (90.9%)" in manifest["printed"]


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        (["--exclude", "dog"], KEPT - {"Yitself0000"}),
        (["--exclude", "Dog", "/m/guitar", "--only-listed"], KEPT | {"speech00000"}),
    ],
)
def test_audioset_takes_the_users_labels(dump, prepare, read_back, options, kept):
    prepare("audioset", "dump", *options)
    assert {entry["recording"] for entry, _ in read_back()} == kept


@pytest.mark.parametrize(
    "text",
    [
        "Dog\nMale speech, man speaking\n",
        '\ufeff# mine\r\nLabel\r\n\r\n DOG \r\n"Male speech, man speaking"\r\n',
        'index,mid,display_name\n0,/m/dog,"Dog"\n1,/m/man,"Male speech, man speaking"',
        "index;name\n0;Dog\n;\n1;Male speech, man speaking",
        "male speech,man speaking, dog",
        "/m/dog /m/man",
        "/m/man, Dog",
        "My labels\n\nmid\tname\twhy\n/m/dog\tDog\tloud\n/m/man\t\tRain",
    ],
)
def test_label_lists_as_people_save_them(ontology, text):
    Path("list.csv").write_text(text, encoding="utf-8")
    assert ontology.listed("list.csv") == {"/m/dog", "/m/man"}


def test_a_list_may_start_with_a_label_that_looks_like_a_header(ontology):
    Path("list.csv").write_text("Music\nDog")
    assert ontology.listed("list.csv") == {"/m/04rlf", "/m/dog"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Dog\nRian", "line 2.*Did you mean 'Rain'"),
        ("name\nRian\nDog", "line 2"),
        ("name\n", "no label"),
        ("Dog\n" * 300_000, "1 MB"),
    ],
    ids=["typo", "typo after a header", "empty", "large"],
)
def test_a_wrong_label_list_is_refused(ontology, text, message):
    Path("list.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        ontology.listed("list.csv")


def test_a_segment_list_cut_within_its_labels_is_refused():
    Path("segments.csv").write_text(SEGMENTS + 'cutshort000, 0.000, 10.000, "/m/rain')
    with pytest.raises(InputError, match="line 14"):
        list(audioset.read_segments(Path("segments.csv")))


def test_real_audioset_filter_equals_a_plain_one(materials):
    shutil.copytree(materials / "data/audioset", "metadata")
    with Path("metadata/eval_segments.csv").open() as file:
        rows = list(csv.reader(file, skipinitialspace=True))[3:]
    Path("dump").mkdir()
    for number, (video, start, end, _) in enumerate(rows):
        stems = [video, f"Y{video}", f"{video}_{start}_{end}", f"Y{video}_{float(start):.0f}"]
        Path(f"dump/{stems[number % 4]}.wav").touch()
    entries = json.loads(Path("metadata/ontology.json").read_text())
    unwanted = {entry["id"] for entry in entries if entry["name"] in ("Speech", "Music")}
    for _ in range(10):
        unwanted |= {child for entry in entries if entry["id"] in unwanted for child in entry["child_ids"]}
    listing = audioset.list_sources(Path("dump"))
    expected = sorted(video for video, _, _, labels in rows if not unwanted & set(labels.split(",")))
    assert [source.recording for source in listing.sources] == expected
    assert list(listing.report["left_out"]) == ["with a label to remove"]
    assert 0.3 < len(expected) / len(rows) < 0.6


@pytest.mark.parametrize(
    "name", ["Dr. Who [live] [ID].opus", "Dr._Who-[ID].opus", "Dr. Who [ID].f251.webm", "Dr. Who - live-ID.m4a"]
)
def test_the_names_of_downloads_give_their_id(name):
    assert audioset._possible_ids(f"dump/{name.replace('ID', 'Y-4gqARaEJE')}") == [("Y-4gqARaEJE", None)]
