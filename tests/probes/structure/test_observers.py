"""Listeners that know no pattern show no effect, and `transitions` shows those that it should."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from scipy.special import logsumexp

import ostinato
from ostinato.models.abilities import HEARS_SYMBOLS
from ostinato.models.observers import OBSERVERS, Memoryless, Observer, Transitions, Unigram
from ostinato.probes.structure.by_rule.conditions import PACKAGED
from ostinato.probes.structure.detection import OBSERVER_NAMES, compare_with_observers
from ostinato.probes.structure.jobs import jobs
from ostinato.probes.structure.settings import ParadigmSettings, StructureSettings

PARADIGMS = {
    "aab": ParadigmSettings("AAB", ["ABB"], "syllables", 4, generalize=True),
    "oddball": ParadigmSettings("AAAA", ["AAAB"]),
    "melody": ParadigmSettings("ABCD", ["ABDC", "ABCE"]),
    "fresh": ParadigmSettings("ABC", generalize=True),
}


class PitchDistance(Observer):
    def sequence_surprise(self, sounds):
        return 5 / 19 * np.abs(np.diff(sounds, prepend=0))


class Recency(Observer):
    def __init__(self, by_lag):
        super().__init__("recency")
        self.by_lag = by_lag

    def sequence_surprise(self, sounds):
        places = pd.Series(range(len(sounds)))
        return self.by_lag(places.groupby(np.array(sounds)).diff().fillna(1000).to_numpy())


class RecencyAmongRivals(Observer):
    """Like a wav2vec2, it is less sure of a sound while other sounds are recent too."""

    def __init__(self, by_lag):
        super().__init__("rivals")
        self.by_lag = by_lag

    def sequence_surprise(self, sounds):
        places = np.arange(len(sounds))
        is_heard = np.array(sounds)[:, None] == np.unique(sounds)
        last_heard = np.maximum.accumulate(np.where(is_heard, places[:, None], -1000))
        logits = self.by_lag(places[:, None] - np.vstack([np.full(is_heard.shape[1], -1000), last_heard[:-1]]))
        return logsumexp(logits, axis=1) - logits[is_heard]


class Adaptation(Observer):
    """A sound is the less surprising the more of the recent past it has filled."""

    def sequence_surprise(self, sounds):
        is_heard = np.array(sounds)[:, None] == np.unique(sounds)
        decay = np.exp(-1 / 5)
        return 5 * (1 - lfilter([0, 1 - decay], [1, -decay], is_heard, axis=0)[is_heard])


class Recall(Observer):
    """Knows any pattern: it expects what followed the longest earlier match of the latest sounds."""

    def sequence_surprise(self, sounds):
        def match(one, other):
            return next((n for n in range(one) if sounds[one - 1 - n] != sounds[other - 1 - n]), one)

        best = [
            max(range(place), key=lambda earlier: (match(earlier, place), earlier), default=0)
            for place in range(len(sounds))
        ]
        return np.array([5.0 * (sounds[earlier] != sound) for earlier, sound in zip(best, sounds, strict=True)])


@pytest.fixture(scope="module")
def battery():
    planned = jobs(StructureSettings(trials=6, paradigms=PARADIGMS), True, HEARS_SYMBOLS)

    def run(listener):
        results = [job.run(listener) for job in planned]
        metrics = pd.Series({name: value for result in results for name, value in result.metrics.items()})
        return metrics.rename(lambda name: name.removeprefix("structure/")), [n for r in results for n in r.notes]

    return run


@pytest.mark.parametrize(
    "listener",
    [
        Memoryless(),
        PitchDistance("pitch"),
        Recency(lambda lag: 5 * (1 - np.exp(-lag / 5))),
        Recency(lambda lag: 5.0 * (lag > 5)),
    ],
    ids=["memoryless", "pitch distance", "fading recency", "a buffer of five"],
)
def test_a_listener_without_patterns_shows_no_effect_in_the_whole_battery(battery, listener):
    metrics, _ = battery(listener)
    effects = metrics.filter(regex="(?<!continued)/effect(_low|_high)?$").dropna()
    assert len(effects) > 380
    np.testing.assert_allclose(effects, 0, atol=1e-9)
    assert metrics.filter(regex="continued/effect_low$").max() < 0.5
    # The paper's measure takes the same listener for one that detects structure.
    assert metrics.filter(regex="/effect_paper_low$").max() > 0.5


@pytest.mark.parametrize(
    "listener",
    [
        RecencyAmongRivals(lambda lag: 5 * np.exp(-lag / 5)),
        RecencyAmongRivals(lambda lag: 5.0 * (lag <= 5)),
        Adaptation(""),
    ],
    ids=["fading rivals", "a buffer of rivals", "adaptation"],
)
def test_wider_kinds_of_recency_never_pass_the_emergence_rule(battery, listener):
    lows = battery(listener)[0].filter(regex="/effect_low$")
    if isinstance(listener, Adaptation):
        # A user's pattern and its deviant may differ in how often each sound plays, which this listener does learn.
        lows = lows[~lows.index.str.split("/").str[0].isin(PARADIGMS)]
    assert lows[lows > 0.5].to_dict() == {}


@pytest.mark.parametrize(
    ("pattern", "deviant"),
    [("ABCD", "ABDC"), ("ABC", "CBA"), ("AB", "BA"), ("AAB", "ABB"), ("AAAB", "AAAA"), ("ABCDEFGH", "ABCDEFHG")],
)
def test_a_listener_who_knows_a_users_pattern_shows_its_effects(pattern, deviant):
    paradigms = {"own": {"pattern": pattern, "deviants": [deviant]}}
    table = ostinato.effects(Recall("recall"), "own", trials=20, paradigms=paradigms).set_index("metric")
    assert table["low"][f"structure/own/{deviant.lower()}/effect"] > 0.5
    assert table["low"]["structure/own/random/effect"] > 0.5


def test_where_no_contrast_exists_there_is_no_value_and_a_note(battery):
    metrics, notes = battery(Memoryless())
    for name in ("algebraic/repeat: deviant/effect", "fresh/random: effect"):
        assert np.isnan(metrics[name.replace(": ", "/")])
        assert any(note.startswith(f"{name} has no value") for note in notes)
    assert np.isfinite(
        metrics[["oddball/aaab/effect", "melody/random/effect", "aab/random/effect", "melody/abce/effect"]]
    ).all()


def test_transitions_passes_words_and_cycles_and_fails_what_needs_more():
    table = ostinato.effects(Transitions(), "words", "repeated_tones", "local_global", "algebraic", "generalize")
    passed = table.query("metric.str.endswith('/effect') and low > 0.5")["metric"].str.split("/").str[-2]
    assert set(passed) == {"stream", "cycle5", "cycle10", "cycle15", "cycle20"}


def test_transitions_follows_its_formula_and_is_a_distribution():
    sounds = np.random.default_rng(0).integers(4, size=40).tolist()

    def plain(place):
        weight = {earlier: np.exp(-(place - earlier) / 16) for earlier in range(place)}
        same = [earlier for earlier in weight if sounds[earlier] == sounds[place]]
        after = [earlier for earlier in weight if earlier and sounds[earlier - 1] == sounds[place - 1]]
        frequency = (sum(map(weight.get, same)) + 1 / 4) / (sum(weight.values()) + 1)
        return (sum(weight[each] for each in after if each in same) + frequency) / (sum(map(weight.get, after)) + 1)

    np.testing.assert_allclose(np.exp(-Transitions().sequence_surprise(sounds)), [plain(place) for place in range(40)])
    assert sum(np.exp(-Transitions().sequence_surprise([*sounds, last])[-1]) for last in range(4)) == pytest.approx(1)


def test_unigram_follows_its_formula():
    sounds = np.random.default_rng(0).integers(4, size=40)
    weights = np.tril(np.exp(-np.subtract.outer(range(40), range(40)) / 16), -1)
    expected = ((weights * np.equal.outer(sounds, sounds)).sum(axis=1) + 1 / 4) / (weights.sum(axis=1) + 1)
    np.testing.assert_allclose(np.exp(-Unigram().sequence_surprise(sounds.tolist())), expected)


def test_every_effect_that_unigram_passes_is_labelled_as_adaptation():
    table = ostinato.effects(ostinato.load_model("unigram"), *PACKAGED, "local_global", trials=5)
    table = table[table["metric"].str.fullmatch(r"structure/\w+/\w+/effect")].set_index("metric")
    detected = ["oddball/frequency", "oddball/duration", "roving/first_tone"]
    expected = {f"structure/{name}/effect": "none (adaptation: unigram passes too)" for name in detected}
    assert table.query("low > 0.5")["goes_beyond"].to_dict() == expected
    assert (table.query("low <= 0.5")["goes_beyond"] == "").all()


def test_a_memory_of_the_pattern_goes_beyond_the_observers_that_fail():
    table = ostinato.effects(Recall("recall"), "repeated_tones/cycle5", "local_global", trials=5).set_index("metric")
    assert table["goes_beyond"].filter(regex="/effect$").tolist() == ["memoryless, unigram", "all three", "all three"]


@pytest.mark.parametrize("name", OBSERVER_NAMES)
def test_an_observers_column_is_its_own_effect(name):
    assert tuple(OBSERVERS) == OBSERVER_NAMES
    entries = ("oddball/frequency", "algebraic/pairs/controls")
    own, beside = (ostinato.effects(each, *entries, trials=3) for each in (OBSERVERS[name](), PitchDistance("pitch")))
    is_effect = own["metric"].str.endswith("/effect")
    np.testing.assert_allclose(beside[name][is_effect], own["value"][is_effect])


def test_observers_are_scored_only_on_the_trials_that_the_model_has_a_value_for():
    class Incomplete(Transitions):
        def sequence_surprise(self, sounds):
            return super().sequence_surprise(sounds) * (np.nan if sounds[16] % 2 else 1)

    row = (
        ostinato.effects(Incomplete(), "algebraic/pairs", trials=10)
        .set_index("metric")
        .filter(regex="/effect$", axis=0)
    )
    assert 2 <= row["trials"].item() < 10
    assert row["transitions"].item() == pytest.approx(row["value"].item())


def test_an_observer_that_was_not_scored_is_not_gone_beyond():
    effects = {"memoryless": np.nan, "unigram": np.nan, "transitions": 0.1}
    assert compare_with_observers(effects, minimum=0.5) == (("transitions",), ())


def test_an_effect_states_how_many_trials_it_rests_on():
    """A chain with two communities, in which the step from A to F is too rare for most trials to have a pair."""
    transitions = {
        sound: {other: 0.25 for other in community if other != sound}
        for community in ("ABCDE", "FGHIJ")
        for sound in community
    } | {"A": dict.fromkeys("BCDEF", 0.2), "F": dict.fromkeys("GHIJA", 0.2)}
    sounds = {name: {"hz": 300 + 150 * index} for index, name in enumerate("ABCDEFGHIJ")}
    walk = {"soa_ms": 300, "length": 80, "sounds": sounds, "transitions": transitions}
    walk["contrasts"] = {"bridge": {"deviant": "A F", "standard": "A B"}}
    with pytest.warns(UserWarning, match="only 10 of the 30 trials had a pair"):
        table = ostinato.effects(Transitions(), "walk", paradigms={"walk": walk}).set_index("metric")
    assert table["trials"]["structure/walk/bridge/effect"] == 10


def test_eval_scores_an_observer_beside_the_baseline(cli, tmp_path):
    small = ["structure.trials=4", "structure.experiments=[repeated_tones/cycle5]", "wandb.mode=disabled"]
    small += ["structure.battery=[algebraic/repeat,decoding]"]
    printed = cli("eval", "memoryless", "--out", tmp_path / "memoryless", *small)
    cli("eval", "transitions", "--out", tmp_path / "transitions", *small)
    one, other = (
        pd.read_csv(tmp_path / name / "metrics.csv", index_col="metric")["value"]
        for name in ("memoryless", "transitions")
    )
    name = "structure/repeated_tones/cycle5/effect"
    assert one[name] == 0 and one["structure/algebraic/repeat/effect_paper"] > 2
    assert one[f"baseline/{name}"] == other[name] > 2
    assert (
        f"{other[name]:.2f}" in printed
        and "transitions observer" in (tmp_path / "memoryless/report/report.html").read_text()
    )
    with pytest.raises(SystemExit, match="no features"):
        cli("eval", "transitions", "--only", "brain", "--out", tmp_path / "none")


def test_a_users_own_contrast_is_taken_within_sounds():
    """One tone is 7 nats more surprising than the other, and a deviant 1 nat more than a standard."""
    rows = [("low", "standard", 9)] * 9 + [("high", "deviant", 3), ("low", "deviant", 10), ("high", "standard", 2)]
    table = pd.DataFrame(rows, columns=["trial_type", "role", "surprise"])
    assert ostinato.contrast(table, "role", "deviant", "standard") == 1
    with pytest.raises(ostinato.InputError, match="exchange roles"):
        ostinato.contrast(table[:10], "role", "deviant", "standard")
    with pytest.raises(ostinato.InputError, match="column of the table: 'kind'"):
        ostinato.contrast(table, "kind", "deviant", "standard")
