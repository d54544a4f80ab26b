import re
from collections import Counter
from itertools import pairwise

import librosa
import numpy as np
import pandas as pd
import pytest

from ostinato.probes.structure import alphabets, decoding
from ostinato.probes.structure.experiments import EXPERIMENTS, PATTERNS
from ostinato.probes.structure.protocols import Catalogue
from ostinato.probes.structure.settings import ParadigmSettings, StructureSettings

PARADIGMS = {
    "aab": ParadigmSettings("AAB", ["ABB"], generalize=True),
    "xyzx": ParadigmSettings("x y z x", ["xyzq", "xzyx"], repetitions=5),
    "binary": ParadigmSettings("AABB", ["2"]),
}
CATALOGUE = Catalogue(StructureSettings(trials=40, paradigms=PARADIGMS))


def draws(entry):
    return [draw for protocol in CATALOGUE.protocols(entry) for draw in protocol.draws]


def variants(draw):
    return {trial.variant: trial for trial in draw.trials}


def triplets(sounds):
    return [sounds[start : start + 3] for start in range(0, len(sounds), 3)]


def differences(one, other):
    return [place for place, (a, b) in enumerate(zip(one.sounds, other.sounds, strict=True)) if a != b]


@pytest.mark.parametrize("name", CATALOGUE.experiments)
def test_trials_of_a_draw_share_an_opening_that_has_each_of_their_sounds_once(name):
    for draw in draws(name):
        assert len(variants(draw)) == len(draw.trials)
        assert {element.trial for measure in draw.measures for element in measure.elements()} <= set(draw.trials)
        for trial in draw.trials:
            assert trial.opening == draw.trials[0].opening
            assert len(set(trial.opening)) == len(trial.opening) == CATALOGUE.experiments[name].opening
            assert set(trial.sounds) == set(trial.opening)


@pytest.mark.parametrize("name", CATALOGUE.experiments)
def test_effects_are_zero_for_any_listener_that_goes_by_the_sound_the_one_before_and_recency(name):
    table, values = np.random.default_rng(0).normal(5, 3, (20, 20, 200)), []

    def listen(sounds):
        lags = [sounds[:place][::-1].index(x) + 1 if x in sounds[:place] else 0 for place, x in enumerate(sounds)]
        return table[sounds, (0, *sounds[:-1]), lags]

    for draw in draws(name):
        surprises = {trial: listen(trial.sounds) for trial in draw.trials}
        values += [
            each.value(surprises)
            for each in draw.measures
            if re.search("(?<!continued/)effect$", each.name) and each.has_pairs
        ]
    assert len(values) >= 40
    np.testing.assert_allclose(values, 0, atol=1e-12)


@pytest.mark.parametrize("repetitions", [2, 3, 5])
@pytest.mark.parametrize("name", EXPERIMENTS)
def test_every_draw_of_the_papers_experiments_has_its_contrasts(name, repetitions):
    for protocol in Catalogue(StructureSettings(repetitions=repetitions)).protocols(name):
        absent = {measure.name for draw in protocol.draws for measure in draw.measures if not measure.has_pairs}
        # B is new in a deviant of AAAA..., and no trial can make it both expected and as long unheard.
        expected = {"algebraic/repeat": {"deviant/effect"}}
        assert absent <= expected.get(protocol.name, set())


@pytest.mark.parametrize("name", ["words", "repeated_tones"])
def test_a_twin_expects_at_the_same_place_the_very_transition_that_its_trial_does_not(name):
    for draw in draws(name):
        for measure in (
            each for each in draw.measures if each.name.endswith("effect") and "continued" not in each.name
        ):
            for broken, expected in zip(measure.plus, measure.minus, strict=True):
                assert (broken.place, broken.context) == (expected.place, expected.context)
                sound, previous, *_ = broken.context
                followers = [
                    {b for a, b in pairwise(sum(e.trial.regular, ())) if a == previous} for e in (broken, expected)
                ]
                assert followers[1] == {sound}
                assert sound not in followers[0] or measure.name == "part_word/effect"


@pytest.mark.parametrize("name", [name for name in CATALOGUE.experiments if name != "words"])
def test_a_random_ending_breaks_the_pattern_at_once(name):
    for draw in draws(name):
        trial = variants(draw)["random"]
        assert trial.closing[0] != trial.regular[-1][0]
        assert len(trial.closing) == len(trial.regular[-1])
        assert len({*trial.closing, *trial.regular[-1]}) <= max(len(set(trial.regular[-1])) + 1, 2)


@pytest.mark.parametrize("length", [5, 10, 15, 20])
def test_cycles(length):
    for draw in draws(f"repeated_tones/cycle{length}"):
        trial = draw.trials[0]
        assert trial.regular == (trial.regular[0],) * 3
        assert sorted(trial.closing) == sorted(set(trial.regular[0]))
        assert len(trial.closing) == length
        assert all(a != b for each in draw.trials for a, b in pairwise(each.sounds[20:]))


@pytest.mark.parametrize("name", ["repeated_tones", "algebraic", "local_global"])
def test_twins_differ_only_in_the_deviant(name):
    for draw in draws(name):
        trials = variants(draw)
        assert trials["continued"].closing == trials["continued"].regular[-1]
        (place,) = differences(trials["continued"], trials["deviant"])
        measure = next(m for m in draw.measures if m.name == ("effect" if name == "local_global" else "deviant/effect"))
        (broken,), (expected,) = measure.plus, measure.minus
        assert (broken.place, broken.sound) == (expected.place, expected.sound)
        assert broken.place == place or name == "repeated_tones"
        if name != "local_global":
            assert broken.trial.closing not in broken.trial.regular
            assert expected.trial.closing in expected.trial.regular or name == "repeated_tones"


def test_local_global_trials_differ_only_in_which_tone_has_come_fifth():
    for draw in draws("local_global"):
        measure = next(each for each in draw.measures if each.name == "effect")
        (broken,), (expected,) = measure.plus, measure.minus
        assert Counter(broken.trial.sounds) == Counter(expected.trial.sounds)
        assert broken.trial.sounds[-10:] == expected.trial.sounds[-10:]
        for element in (broken, expected):
            sounds = element.trial.sounds
            followers = {
                sounds[index] for index in range(20, element.place) if sounds[index - 5 : index] == sounds[-6:-1]
            }
            assert len(followers) == 1 and (element.sound in followers) == (element is expected)


def test_algebraic_trials_spell_their_pattern_and_deviate_where_the_paper_does():
    for name, (pattern, positions) in PATTERNS.items():
        seen = set()
        for trials in map(variants, draws(f"algebraic/{name}")):
            block = trials["random"].regular[0]
            assert "".join("A" if sound == block[0] else "B" for sound in block) == pattern
            seen.add(differences(trials["continued"], trials["deviant"])[0] - 64)
        assert seen == set(positions)


def test_words():
    for trials in map(variants, draws("words")):
        stream = triplets(sum(trials["random"].regular, ()))
        lexicon = set(stream)
        assert len(lexicon) == 4
        assert len(set(sum(lexicon, ()))) == 12
        assert all(a != b for a, b in pairwise(stream))
        assert 0.2 * len(trials["random"].sounds) <= 20
        assert sorted(trials["random"].closing) == sorted(trials["random"].opening)
        assert trials["random"].closing[0] not in {word[0] for word in lexicon}
        assert trials["word"].closing in lexicon - {stream[-1]}
        assert trials["part_word"].closing in {(a[2], *b[:2]) for a, b in pairwise(stream)} - lexicon
        assert not set(pairwise(trials["non_word"].closing)) & set(pairwise(sum(stream, ())))
        for kind in ("part_word", "non_word"):
            assert min(differences(trials["word"], trials[kind])) >= len(trials["word"].sounds) - 3


def test_generalize_never_reuses_a_sound_and_its_control_shares_only_the_last_repetition():
    for trials in map(variants, draws("generalize")):
        main, control = trials["random"], trials["unprimed"]
        assert sum(len(set(block)) for block in main.regular) == len(set(sum(main.regular, ())))
        assert [a == b for a, b in zip(main.regular, control.regular, strict=True)] == [False, False, True]


def test_aab_meets_abb_in_new_sounds():
    for trials in map(variants, draws("aab/abb")):
        deviant, expected = trials["deviant"], trials["expected"]
        assert all(a == b != c for a, b, c in deviant.regular)
        assert all(a != b == c for a, b, c in (*expected.regular, deviant.closing))
        assert deviant.closing == expected.closing
        assert not set(deviant.closing) & set(sum(deviant.regular, ()))


def test_stimuli_follow_from_the_seed_and_not_from_the_number_of_trials():
    def first(**settings):
        return Catalogue(StructureSettings(**settings)).protocols("algebraic")[3].draws[1].trials[0].sounds

    assert first(trials=2) == first(trials=9) != first(seed=1)


@pytest.mark.parametrize("name", EXPERIMENTS)
@pytest.mark.parametrize(("alphabet", "samples"), [("tones", 800), ("syllables", 3200)])
def test_every_experiment_sounds_on_every_alphabet(name, alphabet, samples):
    protocol = CATALOGUE.protocols(f"{name}/{alphabet}/gap10ms")[0]
    trial = protocol.draws[0].trials[0]
    stimulus = protocol.stimulus(trial, 0)
    elements = np.stack([stimulus.waveform[start:stop] for start, stop in stimulus.spans])
    np.testing.assert_array_equal(elements, protocol.alphabet.sounds[list(trial.sounds)])
    np.testing.assert_allclose(np.square(elements).mean(axis=1), 1, rtol=1e-5)
    assert elements.shape[1] == samples
    assert not elements[:, [0, -1]].any()
    assert not stimulus.waveform.reshape(len(elements), samples + 160)[:, samples:].any()


def test_with_gaps_both_blocks_fall_on_the_frames_alike():
    (protocol,) = CATALOGUE.protocols("repeated_tones/gap200ms/cycle5")
    stimuli = [protocol.stimulus(draw.trials[0], number) for number, draw in enumerate(protocol.draws)]
    regular, closing = (Counter(start % 320 for s in stimuli for start, _ in s.spans[at : at + 5]) for at in (30, 35))
    assert regular == closing
    assert stimuli[1].waveform[slice(*stimuli[1].spans[0])].std() == pytest.approx(1, abs=0.01)


def test_tones_have_the_papers_frequencies():
    peaks = abs(np.fft.rfft(CATALOGUE.alphabets["tones"].sounds, 16_000)).argmax(axis=1)
    np.testing.assert_allclose(peaks, np.geomspace(222, 2000, 20), atol=1)


def test_syllables_share_one_flat_pitch():
    for syllable in CATALOGUE.alphabets["syllables"].sounds:
        for part in (syllable[1400:2200], syllable[2300:3100]):
            period = 80 + np.correlate(part, part, "full")[799 + 80 : 799 + 220].argmax()
            assert 16_000 / period == pytest.approx(111, abs=3)


@pytest.fixture(scope="module")
def examples():
    return decoding.examples(np.random.default_rng(0), list(range(20)), 3, 1000)


def test_decoding_tests_on_complements_with_other_tones_as_a(examples):
    examples = [example for example in examples if not example.crossed]
    assert Counter((e.test, e.deviant) for e in examples) == dict.fromkeys([(0, 0), (0, 1), (1, 0), (1, 1)], 250)
    for test in (False, True):
        leading = {e.element.trial.regular[0][0] for e in examples if e.test == test}
        assert Counter(tone < 10 for tone in leading) == {True: 5, False: 5}
    assert len({e.element.trial.regular[0][0] for e in examples}) == 20
    for start in range(0, 1000, 4):
        standard, deviant, complement, _ = (e.element for e in examples[start : start + 4])
        assert differences(standard.trial, deviant.trial) == [standard.place]
        assert (standard.sound < 10) != (deviant.sound < 10)
        assert differences(standard.trial, complement.trial) == list(range(16, 80))
        assert complement.sound == deviant.sound


def decode(examples, *layers):
    """Return each metric by pattern, for features that are given as one examples x width array per layer."""
    metrics = pd.Series(decoding.summarize(np.stack(layers, axis=1).astype(float), examples, "decoding").metrics)
    return metrics.set_axis(metrics.index.str.split("/", expand=True)).droplevel(0).unstack()


def compare_with_past(examples, lags):
    """Return examples x lags: whether the element equals the sound that many elements before it."""
    return np.array(
        [[e.element.trial.sounds[e.element.place - lag] == e.element.sound for lag in lags] for e in examples]
    )


def test_decoding_cannot_be_won_from_frequency_alone(examples):
    table = decode(examples, np.eye(20)[[e.element.sound for e in examples]])
    assert table[["best_accuracy", "best_accuracy_paper"]].max().max() <= 0.52


def test_a_view_of_the_last_tones_wins_only_the_papers_decoding(examples):
    table = decode(examples, compare_with_past(examples, range(1, 12)))
    assert table["best_accuracy_paper"].mean() > 0.8
    assert (table["best_accuracy"] == 0.5).all() and table["earliest_best_layer"].isna().all()


def test_decoding_cannot_be_won_from_how_often_the_tone_has_played(examples):
    counts = np.array([[e.element.trial.sounds.count(e.element.sound)] for e in examples])
    table = decode(examples, np.eye(counts.max() + 1)[counts[:, 0]])
    # In AAAA..., the pattern is no more than how often each tone plays.
    assert (table["best_accuracy"].drop("repeat") == 0.5).all()


def test_a_memory_of_the_pattern_is_decoded_at_its_layer(examples):
    table = decode(examples, *(compare_with_past(examples, [lag]) for lag in (1, 16, 32)))
    assert (table[["best_accuracy", "earliest_best_layer"]] == 1).all().all()
    assert (table["best_accuracy_trials"] == 100).all()


def test_many_layers_of_noise_decode_at_chance(examples):
    table = decode(examples, *np.random.default_rng(0).normal(size=(13, len(examples), 2)))
    assert table["best_accuracy_paper"].mean() > 0.58
    assert table["best_accuracy"].mean() == pytest.approx(0.5, abs=0.04)
    assert table["earliest_best_layer"].count() <= 1


def test_tones_are_librosas_to_the_bit():
    expected = [librosa.tone(hertz, sr=16_000, length=800) for hertz in alphabets.TONE_HERTZ]
    np.testing.assert_array_equal(alphabets._tones(), expected)
