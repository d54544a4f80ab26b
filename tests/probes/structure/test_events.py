"""Files of events as people have them, and which of their rows each kind of model scores."""

import csv
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import soundfile
from praatio import textgrid

import ostinato
from ostinato.errors import InputError
from ostinato.models.abilities import MASKED_PREDICTION, Abilities, SurpriseMethod
from ostinato.models.frames import FrameGeometry
from ostinato.models.wav2vec2.model import Wav2Vec2
from ostinato.probes.structure import events
from ostinato.probes.structure.recordings import Recording
from ostinato.probes.structure.selection import select

ROWS = [[0.1, 0.1, "a"], [0.3, 0.2, "start"], [0.5, 0.1, "a"]]
INTERVALS = [(0.1, 0.2, "a"), (0.3, 0.5, "start"), (0.5, 0.6, "a")]
ONE_PASS = SurpriseMethod("one", uses_negatives=False)
# Noise, with silence from 0.7 to 0.8 s.
SOUND = np.random.default_rng(0).normal(0, 0.1, 16_000).astype(np.float32)
SOUND[11_200:12_800] *= 1e-4


@pytest.fixture
def read(tmp_path):
    def run(text, name="events.tsv"):
        (tmp_path / name).write_text(text, "utf-8")
        return events.read(str(tmp_path / name))

    return run


@pytest.fixture(scope="module")
def model(tiny_network):
    return Wav2Vec2("tiny", tiny_network())


def recording(rows, columns=("trial_type",), sound=SOUND, **options):
    return Recording("sound", sound, pd.DataFrame(rows, columns=["onset", "duration", *columns]), **options)


def selected(recording, method=MASKED_PREDICTION.surprise):
    return select(recording, method, FrameGeometry(400, 320))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "name,start,duration\na,0.1,0.1\nstart,0.3,0.2\na,0.5,0.1"),
        ("a.csv", "Start,today\nBegin (s),End (s),Label\n0.1,0.2,a\n0.3,0.5,start\n0.5,0.6,a"),
        ("a.csv", "start_time,stop_time,label\n0.1,0.2,a\n0.3,0.5,start\n0.5,0.6,a"),
        ("a.tsv", "Label\tToken Onset\tToken Offset\na\t0.1\t0.2\nstart\t0.3\t0.5\na\t0.5\t0.6"),
        ("a.csv", "Word onsets\nwordOnset,wordDuration,label\n0.1,0.1,a\n0.3,0.2,start\n0.5,0.1,a"),
        ("a.csv", "trial_end,word_start_s,word_end_s,label\n9,0.1,0.2,a\n9,0.3,0.5,start\n9,0.5,0.6,a"),
        ("a.csv", "word.onset,duration,label\n0.1,0.1,a\n0.3,0.2,start\n0.5,0.1,a"),
        ("a.csv", "Begin Time (s),End Time (s),label\n0.1,0.2,a\n0.3,0.5,start\n0.5,0.6,a"),
        ("a.csv", "trial_onset,trial_duration,onset,end,label\n0,9,0.1,0.2,a\n0,9,0.3,0.5,start\n0,9,0.5,0.6,a"),
        ("a.csv", "onset,duration,offset,label\n0.1,n/a,0.2,a\n0.3,n/a,0.5,start\n0.5,,0.6,a"),
        ("a.tsv", '"onset"\t"duration"\t"value"\n0.1\t0.1\t"a"\n0.3\t0.2\t"start"\n0.5\t0.1\t"a"\n'),
        ("a.txt", "0.100000\t0.200000\ta\n\\\t100.0\t900.0\n0,300000\t0,500000\tstart\n0.500000\t0.600000\ta\n"),
    ],
)
def test_other_headers_and_audacity_labels(read, name, text):
    table = read(text, name)
    (label,) = set(table) & set(events.IDENTITY_NAMES)
    assert table[["onset", "duration", label]].to_numpy().tolist() == ROWS


@pytest.mark.parametrize("delimiter", "\t, ")
@pytest.mark.parametrize(
    "title", ["Start and end times of the tones", "# onset and duration in seconds\n", "Onset, duration, and type"]
)
def test_a_title_that_names_times_is_not_the_header(read, title, delimiter):
    lines = [delimiter.join(map(str, row)) for row in [["onset", "duration", "trial_type"], *ROWS]]
    assert read("\n".join([title, *lines])).to_numpy().tolist() == ROWS


def test_no_line_below_the_first_event_is_the_header(read):
    assert read("onset\tlabel\n0.1\tfrom start to end\nn/a\tstart")["label"].tolist() == ["from start to end", "start"]
    with pytest.raises(InputError, match="row 3: onset is 'onset'"):
        read("onset\tlabel\n0.1\ta\nonset\tlabel\n0.1\tb")


def test_the_path_may_start_at_home_and_must_be_a_file(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "a.csv").write_text("onset,duration\n1,2")
    assert events.read("~/a.csv").to_numpy().tolist() == [[1, 2]]
    with pytest.raises(InputError, match=r"b\.csv is not a file"):
        events.read("~/b.csv")


def test_a_table_may_have_no_durations(read):
    table = read("Onset times\nonset\ttrial_type\n0.1\tstart\nn/a\tb")
    np.testing.assert_array_equal(table["onset"], [0.1, np.nan])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "0\t0.5\t1\n1\t0.5\t2", "row 2, ends before it starts"),
        ("a.csv", "0,0.5,start\n1,0.5,b", "no header"),
        ("a.tsv", "onset\tduration\n999.5\t1\n1,200\t1", "row 3: onset is '1,200'"),
        ("a.csv", "Word Onset,Phone Onset,duration\n1,1,1", "several columns of onsets: Word Onset, Phone Onset"),
        ("a.csv", "onset_ms,duration_ms\n1,1", "in seconds"),
        ("a.TextGrid", "onset,duration", "isn't a readable TextGrid"),
    ],
)
def test_ambiguous_files_are_refused(read, name, text, message):
    with pytest.raises(InputError, match=message):
        read(text, name)


@pytest.mark.parametrize("delimiter", "\t,;")
def test_quote_marks_in_labels_swallow_no_row(read, tmp_path, delimiter):
    rng = np.random.default_rng(0)
    for _ in range(20):
        labels = rng.choice(['"come', 'now"', "here", '"', '5"', '"no" he', "it's"], (6, 2)).tolist()
        rows = [["onset", "duration", "trial_type", "next"], *([str(n), "1", *pair] for n, pair in enumerate(labels))]
        assert read("\n".join(map(delimiter.join, rows)))[["trial_type", "next"]].to_numpy().tolist() == labels
        # The same labels and a few more, quoted as a spreadsheet does it.
        rows += [["6", "1", f"a{delimiter}b", "two\nlines"], ["7", "1", '"yes"', "x"]]
        with (tmp_path / "quoted.csv").open("w", newline="") as file:
            csv.writer(file, delimiter=delimiter).writerows(rows)
        assert events.read(tmp_path / "quoted.csv").iloc[:, 2:].to_numpy().tolist() == [row[2:] for row in rows[1:]]


@pytest.mark.parametrize("form", ["short_textgrid", "long_textgrid"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_textgrids(tmp_path, form, encoding):
    path, grid = tmp_path / "sound.TextGrid", textgrid.Textgrid()
    grid.addTier(textgrid.PointTier("clicks", [(0.25, "ʃ")], 0, 0.6))
    grid.addTier(textgrid.IntervalTier("phones", INTERVALS, 0, 0.6))
    grid.save(str(path), form, includeBlankSpaces=True)
    path.write_text(path.read_text("utf-8").rstrip(), encoding)
    assert events.read(path, "phones").to_numpy().tolist() == ROWS
    assert events.read(path, "clicks").to_numpy().tolist() == [[0.25, 0, "ʃ"]]
    with pytest.raises(InputError, match=r"tiers clicks, phones\. .*--identity"):
        events.read(path)
    with pytest.raises(InputError, match="Did you mean 'phones'"):
        events.read(path, "phone")


@pytest.mark.parametrize("form", ["short_textgrid", "long_textgrid"])
def test_a_textgrids_quote_marks_tier_name_and_encoding(tmp_path, form):
    path, grid = tmp_path / "sound.TextGrid", textgrid.Textgrid()
    grid.addTier(textgrid.PointTier("onset", [(0.25, '"é"'), (0.5, 'a""b')], 0, 0.6))
    grid.save(str(path), form, includeBlankSpaces=True)
    for tier in (None, "trial_type"):
        assert events.read(path, tier).to_numpy().tolist() == [[0.25, 0, '"é"'], [0.5, 0, 'a""b']]
    with pytest.raises(InputError, match="Rename the tier"):
        events.read(path, "onset")
    path.write_text(path.read_text("utf-8"), "latin-1")
    with pytest.raises(InputError, match="Latin-1"):
        events.read(path)


@pytest.mark.parametrize("form", ["short_textgrid", "long_textgrid"])
def test_a_textgrid_that_is_cut_anywhere_is_refused(tmp_path, form):
    path, grid = tmp_path / "sound.TextGrid", textgrid.Textgrid()
    grid.addTier(textgrid.IntervalTier("phones", INTERVALS, 0, 0.6))
    grid.addTier(textgrid.PointTier("clicks", [(0.25, "a"), (0.5, "b")], 0, 0.6))
    grid.save(str(path), form, includeBlankSpaces=True)
    text = path.read_text("utf-8").rstrip()
    for length in range(len(text)):
        path.write_text(text[:length], "utf-8")
        with pytest.raises(InputError, match=r"cut short|isn't a readable"):
            events.read(path, "phones")


@pytest.mark.parametrize(
    ("row", "options", "note"),
    [
        ([0.15, 0.3, "response"], {"skip": "response"}, "skipped"),
        ([-3, 9, 0], {"skip": [0]}, "skipped"),
        ([0.15, 0.3, "n/a"], {}, "trial_type is n/a"),
        ([0.15, 0.3, "NA"], {}, "trial_type is NA"),
        ([0.2, 0.1, "<eps>"], {"identity": "trial_type"}, "a pause or a noise with '<eps>'"),
        ([0.2, 0.1, "#"], {}, "a pause or a noise with '#'"),
        ([0.15, 0.3, "Response/R128"], {}, "marks a response"),
        ([np.nan, 0.1, "b"], {}, "onset is missing"),
        ([0.15, np.nan, "press"], {}, "--duration"),
        ([0.15, 0, "press"], {}, "--duration"),
        ([0.7, 0.1, "gap"], {}, "silent"),
        ([0.2, 0.02, "burst"], {}, "too short"),
    ],
)
def test_a_row_that_cannot_be_scored_has_no_value_and_changes_no_other(model, row, options, note):
    expected = ostinato.surprise(model, recording(ROWS), precision="32")["surprise"].tolist()
    assert np.isfinite(expected).all()
    with pytest.warns(UserWarning, match=f"row 1: .*{note}"):
        table = ostinato.surprise(model, recording([ROWS[0], row, *ROWS[1:]], **options), precision="32")
    np.testing.assert_array_equal(table["surprise"], [expected[0], np.nan, *expected[1:]])


def test_the_identity_is_asked_for_where_columns_disagree():
    def with_second_column(values, **options):
        rows = [[*row, value] for row, value in zip(ROWS, values, strict=True)]
        return selected(recording(rows, ("trial_type", "stim_file"), **options))

    assert with_second_column("xyx").identity_column == with_second_column("xxx").identity_column == "trial_type"
    assert with_second_column("xxy", identity="stim_file").stimulus.identities.tolist() == [0, 0, 1]
    with pytest.raises(InputError, match=r"trial_type and stim_file .* --identity"):
        with_second_column("xxy")
    with pytest.raises(InputError, match="Did you mean 'stim_file'"):
        with_second_column("xxy", identity="stimfile")


def test_a_contrast_is_taken_within_the_identity_that_was_scored(model):
    rows = [[0.1, 0.1, "tone", "low", "standard"], [0.3, 0.1, "tone", "high", "deviant"]]
    table = ostinato.surprise(model, recording(rows, ("trial_type", "value", "role"), identity="value"))
    with pytest.raises(InputError, match="No sound is both"):
        ostinato.contrast(table, "role", "deviant", "standard")


def test_mistakes_in_the_options_are_named():
    with pytest.raises(InputError, match="Did you mean 'a'"):
        selected(recording(ROWS, skip=["A"]))
    with pytest.raises(InputError, match="--duration SECONDS"):
        selected(recording([[0.1, 0, "a"], [0.3, np.nan, "b"]]))
    with pytest.raises(InputError, match="above 0"):
        recording(ROWS, duration=0)
    assert selected(recording(ROWS, skip=["star"])).notes == ["No row has 'star' to skip."]


def labelled(identity=None, skip=(), **columns):
    """A recording with an event every 0.1 s. Each keyword is a column, with spaces between its cells."""
    table = pd.DataFrame({name: cells.split() for name, cells in columns.items()})
    return Recording("sound", SOUND, table.assign(onset=table.index / 10, duration=0.1), identity=identity, skip=skip)


@pytest.mark.parametrize("method", [MASKED_PREDICTION.surprise, ONE_PASS])
@pytest.mark.parametrize(
    ("options", "rows"),
    [
        ({"trial_type": "na NaN NA <NA> #N/A ba"}, [0, 5]),
        ({"value": "1 nan 2"}, [0, 2]),
        ({"trial_type": "a b a", "value": "NA NA NA", "label": "None None None"}, [0, 1, 2]),
        ({"trial_type": "a b", "stim_file": "ask/a.wav response/b.wav", "identity": "trial_type"}, [0, 1]),
        ({"trial_type": "a b", "type": "question response", "identity": "trial_type"}, [0, 1]),
        ({"trial_type": "n/a n/a n/a", "value": "1 n/a 2"}, [0, 2]),
        ({"Event Type": "tone response tone", "value": "1 9 2"}, [0, 2]),
        ({"trial_type": "a Response b", "stim_file": "a.wav n/a b.wav"}, [0, 2]),
        ({"trial_type": "a button_press b", "identity": "trial_type"}, [0, 2]),
        ({"trial_type": "a response b", "value": "1 9 2", "identity": "trial_type"}, [0, 1, 2]),
        ({"trial_type": "a left b", "stim_file": "a.wav n/a b.wav", "identity": "Stim File"}, [0, 2]),
        ({"trial_type": "amber sp {BR} silent sil", "identity": "trial_type"}, [0, 3]),
        ({"trial_type": "tone Cough noise cough", "skip": "cough"}, [0, 2]),
        ({"trial_type": "Dog cat dog", "value": "1 2 1"}, [0, 1, 2]),
        ({"word": "<unk> <unk> sp", "phone": "a b sp", "identity": "phone"}, [0, 1]),
        ({"value": "1.0 128.0 2.0 7", "skip": [128, "7.0"]}, [0, 2]),
    ],
)
def test_labels_say_which_rows_are_sounds(options, rows, method):
    selection = selected(labelled(**options), method)
    assert selection.rows.tolist() == np.flatnonzero(~selection.not_a_sound).tolist() == rows


@pytest.mark.parametrize("method", [MASKED_PREDICTION.surprise, ONE_PASS])
def test_columns_that_are_not_applicable_in_different_rows_are_asked_about(method):
    with pytest.raises(InputError, match=r"trial_type and stim_file .* --identity"):
        selected(labelled(trial_type="a left b", stim_file="a.wav n/a b.wav"), method)


@pytest.mark.parametrize("label", ["response", "left_press", "silence", "None"])
def test_a_doubtful_label_becomes_a_negative_only_if_the_user_says_so(label):
    cells = f"a {label} b"
    with pytest.raises(InputError, match=f"row 1: .* --skip {label}, .* --identity trial_type"):
        selected(labelled(trial_type=cells))
    for selection in (selected(labelled("trial_type", trial_type=cells)), selected(labelled(value=cells), ONE_PASS)):
        assert len(selection.rows) == 3 and f"--skip {label}" in selection.notes[0]


def test_a_code_is_one_sound_with_or_without_a_point():
    assert selected(labelled(value="1 1.0 1.1 1.10 10")).stimulus.identities.tolist() == [0, 0, 1, 2, 3]


def test_triggers_take_the_given_duration_but_a_short_sound_among_longer_ones_does_not():
    triggers = [[0.1, 0.002, "a"], [0.3, 0.002, "b"]]
    assert selected(recording(triggers, duration=0.1)).stimulus.spans == ((1600, 3200), (4800, 6400))
    with pytest.raises(InputError, match="--duration SECONDS"):
        selected(recording(triggers))
    assert selected(recording([*ROWS, [0.9, 0.002, "b"]], duration=0.1)).rows.tolist() == [0, 1, 2]


def test_scoring_again_keeps_the_old_values_and_not_the_old_identity(model):
    with pytest.warns(UserWarning, match="skipped"):
        first = ostinato.surprise(model, labelled("word", skip="z", word="x y z", trial_type="a b a"))
    with pytest.warns(UserWarning, match="kept as surprise_1"):
        second = ostinato.surprise(model, Recording("sound", SOUND, first.drop(columns="negatives_left_out")))
    np.testing.assert_array_equal(second["surprise_1"], first["surprise"])
    assert second["surprise"].notna().all()
    assert set(first) - set(second) == {"sound_identity", "not_a_sound"}


@pytest.mark.parametrize("trials", ["a.wav", Path("a.wav"), ["a.wav"]])
def test_a_path_is_no_trial(model, trials):
    with pytest.raises(InputError, match=r"Recording\.read"):
        ostinato.surprise(model, trials)


def test_a_model_with_one_pass_and_no_negatives_takes_any_length_overlaps_and_no_identity(tmp_path):
    long = recording([[120.5, 0.5], [120, 0.75]], columns=(), sound=np.tile(SOUND, 121))
    assert selected(long, ONE_PASS).stimulus.spans == ((1_920_000, 1_932_000), (1_928_000, 1_936_000))
    with pytest.raises(InputError, match="limit is 120 s"):
        selected(long)

    files = str(tmp_path / "long.wav"), str(tmp_path / "long.tsv")
    soundfile.write(files[0], long.waveform, 16_000)
    events.write(long.events, tmp_path / "long.tsv")
    one_pass = SimpleNamespace(abilities=Abilities(surprise=ONE_PASS))
    assert len(Recording.read(*files, model=one_pass).waveform) == 121 * 16_000
    for model in (None, SimpleNamespace(abilities=MASKED_PREDICTION)):
        with pytest.raises(InputError, match="limit is 120 s"):
            Recording.read(*files, model=model)


def test_a_model_that_needs_no_identity_still_leaves_out_rows_that_are_not_applicable():
    rows = [[0, 0.2, "a"], [0.2, 0.2, "n/a"], [0.4, 0.2, "b"]]
    selection = selected(recording(rows), ONE_PASS)
    assert selection.rows.tolist() == [0, 2] and "trial_type is n/a" in selection.notes[0]


def test_an_open_quote_does_not_swallow_a_row_with_no_onset(read):
    table = read('onset\tduration\ttrial_type\n0.1\t0.2\t"a\nNaN\t0.2\tb"\n', "events.tsv")
    assert table["trial_type"].tolist() == ['"a', 'b"']


def test_a_textgrid_time_with_an_exponent(tmp_path):
    path, grid = tmp_path / "sound.TextGrid", textgrid.Textgrid()
    grid.addTier(textgrid.IntervalTier("phones", [(0.125, 0.5, "a")], 0, 0.6))
    grid.save(str(path), "long_textgrid", includeBlankSpaces=True)
    path.write_text(path.read_text().replace("0.125", "6.25e-05"))
    assert events.read(path)["onset"].tolist() == [6.25e-05]


@pytest.mark.parametrize(("spelling", "syllables"), [("NA", ["Ba", "DA"]), ("nan", ["grandma", "mother"])])
def test_a_spelling_of_missing_that_could_be_a_syllable_is_asked_about(spelling, syllables):
    rows = [[0.2 * place, 0.1, label] for place, label in enumerate([*syllables, spelling])]
    with pytest.raises(InputError, match=f"may not be a sound. Add --skip {spelling}"):
        selected(recording(rows))
    assert selected(recording(rows, skip=[spelling])).rows.tolist() == [0, 1]
    assert selected(recording(rows, identity="trial_type")).rows.tolist() == [0, 1, 2]


def test_an_alphabets_sounds_are_scored_whatever_their_names(tmp_path):
    generator = np.random.default_rng(0)
    (tmp_path / "office").mkdir()
    for name in ["key_press", "button", *(f"door{number}" for number in range(18))]:
        soundfile.write(tmp_path / f"office/{name}.wav", generator.uniform(-0.5, 0.5, 4000), 16_000)
    alphabets = {"office": str(tmp_path / "office")}
    trial, *_ = ostinato.build_trials("repeated_tones/office/cycle20", trials=1, alphabets=alphabets)
    assert {"key_press", "button"} <= set(trial.events["trial_type"])
    assert len(selected(trial).rows) == len(trial.events)


@pytest.mark.parametrize(
    "text",
    [
        "onset,duration,trial_type\n,,start\n0.1,0.1,1\n0.3,0.1,2",
        "onset,trial_type\n,start\n0.1,1\n0.3,2",
        'trial_type,sentence,onset,duration\na,"Well, from start to end it rained",0.1,0.1\nb,"So, yes",0.3,0.1',
    ],
)
def test_a_row_is_not_taken_for_the_header(read, text):
    assert read(text, "a.csv")["onset"].dropna().tolist() == [0.1, 0.3]


def test_a_column_called_stop_does_not_fill_a_gap_among_durations(read):
    table = read("onset,duration,trial_type,stop\n0.1,0.1,a,0\n0.3,n/a,t,1", "a.csv")
    assert table["duration"].isna().tolist() == [False, True]


def select_labels(labels):
    return selected(recording([[0.1 * index, 0.1, label] for index, label in enumerate(labels)]))


def test_the_spellings_of_a_word_are_one_sound():
    selection = select_labels(["home", "caf\u00e9 noir", "Home,", "cafe\u0301\u00a0noir", "home."])
    assert selection.stimulus.identities.tolist() == [0, 1, 0, 1, 0]
    assert "'home' and 'Home,' count as one sound" in selection.notes[0]


def test_phonetic_symbols_differ_by_case_and_punctuation():
    assert select_labels(["s", "S", "a", "a:", "s"]).stimulus.identities.tolist() == [0, 1, 2, 3, 0]


def test_a_contrast_is_taken_within_a_word_in_any_spelling():
    roles = ["deviant", "deviant", "standard", "standard"]
    columns = {"trial_type": ["Dog", "dog", "dog", "cat"], "role": roles, "surprise": [6, 4, 3, 1]}
    assert ostinato.contrast(pd.DataFrame(columns), "role", "deviant", "standard") == 2


def test_a_model_that_needs_no_identity_finds_pauses_in_a_transcript():
    assert selected(labelled(Word="amber <eps> kettle #"), ONE_PASS).rows.tolist() == [0, 2]


def test_a_textgrids_speaker_tiers_are_joined(tmp_path):
    path, grid = tmp_path / "sound.TextGrid", textgrid.Textgrid()
    for name, intervals in {
        "ann - words": INTERVALS[::2],
        "ann - phones": INTERVALS,
        "bo - words": INTERVALS[1:2],
    }.items():
        grid.addTier(textgrid.IntervalTier(name, intervals, 0, 0.6))
    grid.save(str(path), "long_textgrid", includeBlankSpaces=True)
    assert events.read(path, "words").to_numpy().tolist() == ROWS
    assert events.read(path, "bo - words").to_numpy().tolist() == ROWS[1:2]


@pytest.mark.parametrize("method", [MASKED_PREDICTION.surprise, ONE_PASS])
@pytest.mark.parametrize(
    ("onsets", "column", "evidence"),
    [
        ([0.1, 0.4, 0.05, 0.35], "take", "overlap earlier ones"),
        ([0.1, 0.4, 0.0, 0.25], "Part", "Part changes from 1 to 2"),
    ],
)
def test_a_table_of_several_sounds_is_refused(onsets, column, evidence, method):
    table = pd.DataFrame({"onset": onsets, "duration": 0.1, "trial_type": list("abab"), column: [1, 1, 2, 2]})
    with pytest.raises(InputError, match=f"row 2: the onsets start again, .*{evidence}.* several sounds"):
        selected(Recording("sound", SOUND, table), method)


def test_a_table_that_is_sorted_by_condition_is_one_sound():
    rows = [[*ROWS[0], 1], [*ROWS[2], 2], [*ROWS[1], 1]]
    assert selected(recording(rows, ("trial_type", "block"))).rows.tolist() == [0, 2, 1]


def test_a_sorted_table_may_have_overlapping_events():
    rows = [[0.05, 0.1], [0.1, 0.1], [0.35, 0.1], [0.4, 0.1]]
    assert selected(recording(rows, columns=()), ONE_PASS).rows.tolist() == [0, 1, 2, 3]
