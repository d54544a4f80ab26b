import struct
from itertools import groupby, product

import mido
import numpy as np
import pandas as pd
import pytest

from ostinato.errors import InputError
from ostinato.probes.structure import midi, sequences
from ostinato.probes.structure.complexity import language_of_thought, lempel_ziv, phrases
from ostinato.probes.structure.experiments import PATTERNS


def write_midi(path, notes):
    melody = [mido.Message("note_on", note=note, velocity=v, time=10) for note in notes for v in (64, 0)]
    drums = [mido.Message("note_on", note=35 + step % 7, channel=9, time=7) for step in range(50)]
    mido.MidiFile(tracks=[mido.MidiTrack(drums), mido.MidiTrack(melody)]).save(path)


def test_the_ten_patterns():
    assert [language_of_thought(items) for items, _ in PATTERNS.values()] == [4, 6, 6, 6, 12, 15, 16, 18, 21, 28]


def test_programs_costed_by_hand():
    costs = {"A": 2, "AB": 4, "AAB": 5, "A" * 10: 3, "A" * 11: 4, "AABAAB": 8, "AB" * 128: 7}
    assert {items: language_of_thought(items) for items in costs} == costs


def test_no_pattern_costs_more_than_spelling_its_runs_or_depends_on_its_letters():
    for items in product((0, 1), repeat=9):
        runs = len(list(groupby(items)))
        assert language_of_thought(items) == language_of_thought([1 - item for item in items]) <= 5 * runs


def test_phrases_match_the_definition():
    # Lempel and Ziv's own example: 0 001 10 100 1000 101.
    assert phrases("0001101001000101") == 6
    rng = np.random.default_rng(0)
    for _ in range(200):
        text = "".join(rng.choice(list("abc")[: rng.integers(1, 4)], rng.integers(1, 60)))
        count = start = 0
        while start < len(text):
            stop = start + 1
            while stop < len(text) and text[start:stop] in text[: stop - 1]:
                stop += 1
            count, start = count + 1, stop
        assert phrases(text) == count


def test_lempel_ziv_is_near_one_for_noise_and_zero_for_a_loop():
    assert lempel_ziv(np.random.default_rng(0).integers(8, size=5000).tolist()) == pytest.approx(1, abs=0.08)
    assert lempel_ziv([1, 2, 3, 4] * 1000) < 0.01


def test_the_verb_cuts_notes_to_the_length_of_the_phonemes(cli, tmp_path):
    (tmp_path / "music").mkdir()
    write_midi(tmp_path / "music/loop.MID", [60, 64] * 4 + [61, 62, 63])
    write_midi(tmp_path / "music/short.mid", [60, 64])
    (tmp_path / "music/broken.mid").write_bytes(b"MThd\0")
    (tmp_path / "speech.txt").write_text(
        "\ufeff19-198-0000 DH AH K AE T S AE T\r\n\r\nAA N DH AH M AE T S\r\n", "utf-8"
    )
    inputs = ["aabb", "center_mirror", tmp_path / "music", tmp_path / "speech.txt"]
    printed = cli("complexity", *inputs, "--out", tmp_path / "all.csv")
    table = pd.read_csv(tmp_path / "all.csv")
    assert table["language_of_thought"][:2].tolist() == [6, 21]
    assert table["length"][2:].tolist() == [11, 2, 8, 8]
    np.testing.assert_allclose(table["lempel_ziv"][2:], [3 * 3 / 8, np.nan, 7 * np.log(8) / np.log(6) / 8, 1])
    assert "Skipped 1 file" in printed
    assert "1 shorter left out" in printed


@pytest.mark.parametrize(
    ("given", "message"), [("ABC", "two kinds"), ("gone.mid", "no file"), ("AB" * 200, "1 to 256")]
)
def test_bad_patterns(cli, given, message):
    with pytest.raises(SystemExit, match=message):
        cli("complexity", given)


def test_a_transcript_of_words_is_refused(cli, tmp_path):
    (tmp_path / "words.txt").write_text("19-198-0000 NORTHANGER ABBEY")
    with pytest.raises(SystemExit, match="words such as 'NORTHANGER'"):
        cli("complexity", tmp_path / "words.txt")


@pytest.mark.parametrize(
    "line", ["{phonemes}", "utt{n} {phonemes}", "00{n}\t{phonemes}", "LJ001-000{n}|{phonemes}", '"1-{n}","{phonemes}"']
)
def test_ids_and_quotes_are_not_phonemes(tmp_path, line):
    utterances = [["AH0", "K", "AE1", "T"], ["IY1", "T", "S"]]
    text = "\n".join(line.format(n=n, phonemes=" ".join(phonemes)) for n, phonemes in enumerate(utterances))
    (tmp_path / "speech.txt").write_text(text)
    assert [sequence.items for sequence in sequences.read(tmp_path / "speech.txt")[0]] == utterances
    (tmp_path / "speech.txt").write_text("utt1 DH AH")
    assert sequences.read(tmp_path / "speech.txt")[0][0].items == ["DH", "AH"]


def test_pauses_and_noises_are_not_phonemes(tmp_path):
    (tmp_path / "speech.txt").write_text("utt1 sil DH AH sp K # AE T [laughter] SIL\nutt2 <eps> AA N spn")
    found = [sequence.items for sequence in sequences.read(tmp_path / "speech.txt")[0]]
    assert found == [["DH", "AH", "K", "AE", "T"], ["AA", "N"]]


@pytest.mark.parametrize(
    ("line", "symbol"), [("id phonemes", "phonemes"), ("DH AH 19-198-0000", "19-198-0000"), ("0.00 0.25 DH", r"0\.00")]
)
def test_a_header_or_a_column_that_is_not_phonemes_is_refused_by_line(tmp_path, line, symbol):
    (tmp_path / "speech.txt").write_text(f"\n{line}\n" + "DH AH K AE T\n" * 50)
    with pytest.raises(InputError, match=f"line 2, holds .* such as '{symbol}'"):
        sequences.read(tmp_path / "speech.txt")


def chunk(kind, data):
    return kind + struct.pack(">I", len(data)) + data


def track(*pitches, before=b""):
    notes = b"".join(bytes([0, 0x90, pitch, 64, 10, 0x80, pitch, 0]) for pitch in pitches)
    return chunk(b"MTrk", before + notes + b"\0\xff\x2f\0")


def header(tracks, file_format=1, division=480):
    return chunk(b"MThd", struct.pack(">HHH", file_format, tracks, division))


ODD_MIDI = {
    "format 2": header(2, file_format=2) + track(62, 60) + track(61),
    "key signature": header(1) + track(62, 60, 61, before=b"\0\xff\x59\2\x20\xff"),
    "short time signature": header(1) + track(62, 60, 61, before=b"\0\xff\x58\2\4\2"),
    "SMPTE offset": header(1) + track(62, 60, 61, before=b"\0\xff\x54\5" + b"\xff" * 5),
    "SMPTE division": header(1, division=0xE728) + track(62, 60, 61),
    "delay in an unknown event": header(2) + track(61, before=b"\x20\xff\x60\1a") + track(62, 60),
    "system exclusive": header(1) + track(62, 60, 61, before=b"\0\xf0\3\1\x90\xf7"),
    "unknown chunks": header(1) + chunk(b"XFIH", b"MTrk") + track(62, 60, 61) + chunk(b"XFKM", b"a") + b"\0",
    "RIFF": b"RIFF\0\0\0\0RMIDdata\0\0\0\0" + header(1) + track(62, 60, 61),
    "too few tracks in the header": header(1, file_format=2) + track(62, 60) + track(61),
    "notes after the end of a track": header(1) + track(62, 60, 61, before=b"\0\xff\x2f\0"),
    "never released": header(1) + chunk(b"MTrk", b"\0\x90\x3e\x40\5\x3c\x40\5\x3d\x40\0\xff\x2f\0\0\0"),
}


@pytest.mark.parametrize("kind", ODD_MIDI)
def test_odd_midi_files_give_their_notes(tmp_path, kind):
    (tmp_path / "piece.mid").write_bytes(ODD_MIDI[kind])
    assert sequences.read(str(tmp_path / "piece.mid"))[0][0].items == [62, 60, 61]


def test_a_folders_other_files_are_counted(tmp_path):
    (tmp_path / "piece.mid").write_bytes(header(1) + track(62, 60, 61))
    (tmp_path / "score.mxl").touch()
    (tmp_path / "gone.mid").symlink_to("nowhere")
    pieces, (skipped, passed_over) = sequences.read(tmp_path)
    assert len(pieces) == 1 and "gone.mid" in skipped and "1 .mxl" in passed_over


def test_joined_midi_files_are_refused(tmp_path):
    (tmp_path / "two.mid").write_bytes(header(1) + track(60, 61) + header(1) + track(70, 71))
    with pytest.raises(InputError, match="several files are joined"):
        midi.pitches(tmp_path / "two.mid")


def test_a_midi_file_that_is_cut_anywhere_is_refused(tmp_path):
    whole = header(2) + track(60, 62) + track(64)
    for length in range(len(whole)):
        (tmp_path / "piece.mid").write_bytes(whole[:length])
        with pytest.raises(InputError, match="isn't readable MIDI"):
            midi.pitches(tmp_path / "piece.mid")


def test_ordinary_midi_files_give_the_notes_that_mido_wrote(tmp_path):
    rng = np.random.default_rng(0)
    tracks, onsets = [mido.MidiTrack() for _ in range(3)], []
    for messages in tracks:
        tick = 0
        for delay, channel, pitch, velocity in rng.integers([0, 8, 60, 0], [3, 11, 66, 3], (300, 4)).tolist():
            messages.append(mido.Message("note_on", note=pitch, velocity=velocity, channel=channel, time=100 * delay))
            others = [mido.Message("program_change"), mido.Message("pitchwheel"), mido.MetaMessage("lyrics", text="la")]
            messages += others[: rng.integers(4)]
            tick += delay
            if velocity and channel != 9:
                onsets.append((tick, pitch))
    mido.MidiFile(tracks=tracks).save(tmp_path / "piece.mid")
    assert midi.pitches(tmp_path / "piece.mid") == [pitch for _, pitch in sorted(onsets)]


@pytest.mark.parametrize(
    ("lengths", "common"),
    [([3, 48, 50], 48), ([3, 3, 4, 48], 48), ([40, 900], 900), ([100, 500, 600], 100), ([3, 12, 12], 12), ([5], 5)],
)
def test_a_very_short_piece_does_not_set_the_length(lengths, common):
    assert sequences.common_length([sequences.Symbols("", "", "notes", [60] * n) for n in lengths]) == common
