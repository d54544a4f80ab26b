"""Which sounds a contrast in a user's own scored table is taken within."""

import numpy as np
import pandas as pd
import pytest

import ostinato
from ostinato.errors import InputError
from ostinato.models.wav2vec2.model import Wav2Vec2
from ostinato.probes.structure import events
from ostinato.probes.structure.own_contrast import contrast, read_scored

# Tone 2 is 10 nats more surprising than tone 1, and a deviant 1 nat more than a standard.
TONES = [1, 1, 1, 2, 2, 2]
SCORED = pd.DataFrame({"onset": range(6), "role": list("ssddds"), "surprise": [0, 0, 1, 11, 11, 10]})


def test_the_identity_is_found_as_for_surprise_without_the_column_of_kinds():
    assert contrast(SCORED.assign(value=TONES), "role", "d", "s") == 1
    assert contrast(SCORED.assign(value=TONES, trial_type=SCORED["role"]), "Trial Type", "d", "s") == 1
    recorded = SCORED.assign(sound_identity=TONES, trial_type="stimulus")
    assert contrast(pd.concat([recorded[:2], SCORED.assign(trial_type=TONES)[2:]]), "role", "d", "s") == 1


@pytest.mark.parametrize(
    "columns",
    [{}, {"trial_type": "stimulus"}, {"trial_type": "stimulus", "value": TONES}, {"value": [*"1122", "", ""]}],
)
def test_a_doubtful_identity_is_asked_for(columns):
    table = SCORED.assign(tone=TONES, **columns)
    with pytest.raises(InputError, match="--identity"):
        contrast(table, "role", "d", "s")
    assert contrast(table, "role", "d", "s", identity="tone") == 1


def test_labels_are_found_as_they_were_typed(tmp_path):
    roles = SCORED["role"].map({"d": "+dev", "s": "1.0"})
    events.write(SCORED.assign(value=TONES, role=roles), tmp_path / "scored.csv")
    assert contrast(read_scored([tmp_path / "scored.csv"]), "role", "+dev", "1") == 1


@pytest.mark.parametrize(("not_a_sound", "expected"), [(False, 1), (True, 3)])
def test_a_row_with_no_value_is_passed_over_only_if_it_is_no_sound(tmp_path, not_a_sound, expected):
    table = pd.DataFrame({"trial_type": list("AXAAAB"), "role": list("ssddss"), "surprise": [0, np.nan, 5, 1, 0, 0]})
    table = table.assign(onset=range(6), not_a_sound=(table["trial_type"] == "X") & not_a_sound)
    events.write(table, tmp_path / "scored.csv")
    for each in (table, read_scored([tmp_path / "scored.csv"])):
        assert contrast(each, "role", "d", "s", same_previous=True) == expected


def test_a_whole_recordings_stim_file_is_not_taken_for_its_events_sound():
    roles, files = ["standard", "deviant"] * 2, ["run1.wav"] * 2 + ["run2.wav"] * 2
    table = pd.DataFrame(
        {"onset": [0, 1, 0, 1], "trial_type": roles, "stim_file": files, "surprise": [1.0, 4.0, 1.0, 4.0]}
    )
    with pytest.raises(InputError, match="stim_file is the same throughout each recording"):
        contrast(table, "trial_type", "deviant", "standard")


def test_sounds_that_match_only_by_spelling_are_not_compared():
    table = SCORED.assign(trial_type=SCORED["role"].map({"s": "BAba", "d": "baBA"}))
    with pytest.raises(InputError, match="'baBA' and 'BAba'"):
        contrast(table, "role", "d", "s")
    assert contrast(SCORED.assign(trial_type=["one", "One,", "one", "two", "Two", "two"]), "role", "d", "s") == 1


def test_wav2vec2s_events_are_compared_only_within_a_recording(tiny_network):
    """Each recording is normalised as a whole, so a tone is another target where it is rare."""

    def make_recording(order, roles):
        waveform = np.concatenate([np.sin(np.arange(1600) * {"a": 0.2, "b": 0.5}[tone]) for tone in order])
        table = pd.DataFrame({"onset": np.arange(len(order)) / 10, "duration": 0.1, "trial_type": list(order)})
        return ostinato.Recording(order, waveform, table.assign(role=list(roles)))

    model = Wav2Vec2("tiny", tiny_network())
    separate = ostinato.surprise(model, [make_recording("aaab", "sssd"), make_recording("bbba", "sssd")])
    with pytest.raises(InputError, match="within one recording"):
        contrast(separate, "role", "d", "s")
    joined = ostinato.surprise(model, make_recording("aaabbbba", "sssdsssd"))
    means = joined.pivot_table("surprise", "trial_type", "role")
    expected = (means["d"] - means["s"]).mean()
    assert contrast(pd.concat([joined, separate]), "role", "d", "s") == pytest.approx(expected)
