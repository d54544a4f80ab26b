"""The shared rules for pauses and for spelling."""

import pytest

from ostinato.label_rules import is_pause_or_noise, normalize_word, unify_spellings

PAUSES = "<eps> <unk> <p:> [noise] {BR} ++UM++ sil SIL !SIL SIL_S sp spn pau h# # _ ... (.)"
SOUNDS = "silent silence pause spa a ? @ { a: C# CS+ + 440Hz"


def test_only_an_annotators_marks_are_pauses_or_noises():
    assert list(filter(is_pause_or_noise, f"{PAUSES} {SOUNDS}".split())) == PAUSES.split()


@pytest.mark.parametrize(
    ("spellings", "expected"),
    [
        (["home", "Home,", "HOME.", "“home”", "home…", "¿home?", "\uff48ome"], "home"),
        (["caf\u00e9", "CAFE\u0301"], "caf\u00e9"),
        (["don't", "Don\u2019t"], "don't"),
        (["new\u00a0 york"], "new york"),
        (["家\u3002"], "家"),
    ],
)
def test_a_word_has_one_normal_form(spellings, expected):
    assert {normalize_word(spelling) for spelling in spellings} == {expected}


def test_a_word_takes_its_first_spelling():
    assert unify_spellings(["Dog", "I", "cat", "dog.", "i", "DOG"]) == ["Dog", "I", "cat", "Dog", "I", "Dog"]


@pytest.mark.parametrize(
    "labels",
    [
        "S s a a: ? tS ts response",
        "A a <eps> <unk> [noise]",
        "take/S.wav take/s.wav",
        "tone+ tone- tone -6dB_tone 6dB_tone .5kHz 5kHz",
        "Maße Masse",
    ],
)
def test_symbols_file_names_and_signs_stay_distinct(labels):
    assert unify_spellings(labels.split()) == labels.split()
