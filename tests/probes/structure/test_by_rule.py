"""Paradigms that are drawn by a rule: their orders, sounds and balance, and who shows their effects."""

import tracemalloc
from collections import Counter
from itertools import groupby, pairwise

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
from scipy.stats import chisquare, ttest_1samp

import ostinato
from ostinato.config.loading import load_config
from ostinato.errors import InputError
from ostinato.files import digest
from ostinato.lightning_modules.kinds import kind_of
from ostinato.models.abilities import HEARS_SYMBOLS, MASKED_PREDICTION, NEXT_FRAME_PREDICTION
from ostinato.models.observers import Memoryless, Observer, Transitions
from ostinato.models.wav2vec2.model import Wav2Vec2
from ostinato.probes.structure.by_rule.conditions import PACKAGED
from ostinato.probes.structure.by_rule.orders import Shuffled
from ostinato.probes.structure.jobs import jobs
from ostinato.probes.structure.protocols import Catalogue
from ostinato.probes.structure.settings import from_keywords
from ostinato.probes.structure.trials import contexts

ODDBALL = {
    "soa_ms": 100,
    "length": 60,
    "sounds": {"standard": {"hz": 500}, "deviant": {"hz": 800}},
    "probabilities": {"standard": 0.8, "deviant": 0.2},
}
SOFTER = ODDBALL | {"sounds": {"standard": {"hz": 500}, "deviant": {"hz": 500, "db": -10}}}
MATCHED_BY_PLACE = [name for name in PACKAGED if name != "markov"]


def protocol(entry="own", trials=30, **paradigm):
    paradigms = {"own": paradigm} if paradigm else {}
    (only,) = Catalogue(from_keywords({"trials": trials, "paradigms": paradigms})).protocols(entry)
    return only


def plan(abilities, *experiments, battery=(), **paradigms):
    keywords = {"experiments": list(experiments), "battery": list(battery), "paradigms": paradigms, "trials": 2}
    return jobs(from_keywords(keywords), True, abilities)


def effects(listener, *experiments, **settings):
    table = ostinato.effects(listener, *experiments or PACKAGED, **settings).set_index("metric")[
        ["value", "low", "high"]
    ]
    return table.rename(lambda name: name.removeprefix("structure/")).filter(regex="/effect$", axis=0)


def names(chosen, trial):
    return [chosen.alphabet.names[sound] for sound in trial.sounds]


@pytest.mark.parametrize("seed", range(12))
def test_every_block_has_the_stated_rate_and_spacing(seed):
    rng = np.random.default_rng(seed)
    length, spacing, first = (int(rng.integers(*bounds)) for bounds in ((100, 300), (0, 4), (0, 12)))
    rate = float(rng.uniform(0.05, 0.2))
    rule = {"length": length, "spacing": spacing, "first_standards": first}
    chosen = protocol(trials=5, **ODDBALL | rule | {"probabilities": {"standard": 1 - rate, "deviant": rate}})
    for draw in chosen.draws:
        for trial, rare in zip(draw.trials, ("deviant", "standard"), strict=True):
            places = np.flatnonzero(np.array(names(chosen, trial)) == rare)
            assert len(trial.sounds) == length and len(places) == round(rate * length)
            assert places[0] >= max(first, spacing) and np.diff(places).min() > spacing


def test_every_order_that_meets_the_constraints_is_equally_likely():
    order, rng = Shuffled((((0,),),) * 5, (((1,),),) * 2, spacing=1, first_standards=2), np.random.default_rng(0)
    counts = Counter(order.draw(rng) for _ in range(1200))
    allowed = {tuple(int(n in (a, b)) for n in range(7)) for a in range(2, 7) for b in range(a + 2, 7)}
    assert set(counts) == allowed and chisquare(list(counts.values())).pvalue > 0.01


def test_a_chain_has_its_transitions_and_its_twin_the_reverse():
    chosen = protocol("markov")
    for side, (up, down) in enumerate([(0.6, 0.15), (0.15, 0.6)]):
        steps = [step for draw in chosen.draws for step in pairwise(names(chosen, draw.trials[side]))]
        shares = pd.crosstab(*map(np.array, zip(*steps, strict=True)), normalize="index").to_numpy()
        expected = np.array([np.roll([0.25, up, 0, down], row) for row in range(4)])
        np.testing.assert_allclose(shares, expected, atol=0.04)
        assert not shares[expected == 0].any()


def test_roving_compares_a_first_tone_with_a_last_one_after_trains_of_one_length():
    draws = protocol("roving").draws
    lengths = Counter(n for draw in draws for n in [len(list(run)) for _, run in groupby(draw.trials[0].sounds)][:-1])
    assert set(lengths) == set(range(1, 12)) and chisquare(list(lengths.values())).pvalue > 0.01
    for (measure,) in (draw.measures for draw in draws):
        for first, last in zip(measure.plus, measure.minus, strict=True):
            assert first.context.previous != first.sound == last.context.previous
            assert first.context.run >= 6 and last.context.run == first.context.run - 1


def test_templates_have_their_counts_and_slots_are_filled_evenly():
    chosen, middles = protocol("nonadjacent"), Counter()
    for draw in chosen.draws:
        main, twin = (names(chosen, trial) for trial in draw.trials)
        counts = {("ba", "ti"): 54, ("re", "ku"): 54, ("ba", "ku"): 6, ("re", "ti"): 6}
        assert Counter(zip(main[::3], main[2::3], strict=True)) == counts
        assert Counter(zip(twin[::3], twin[2::3], strict=True)) == {frame: 60 - n for frame, n in counts.items()}
        middles.update(main[1::3])
    assert len(middles) == 12 and chisquare(list(middles.values())).pvalue > 0.01


@pytest.mark.parametrize("entry", ["oddball/many_standards", "oddball/level"])
def test_among_many_standards_the_deviant_keeps_its_places_and_the_block_its_power(entry):
    chosen, counts = protocol(entry), Counter()
    energies = np.square(chosen.alphabet.sounds).sum(axis=1)
    for main, twin in (draw.trials for draw in chosen.draws):
        deviant = main.sounds[main.roles.index("deviant")]
        assert np.array_equal(np.equal(main.sounds, deviant), np.equal(twin.sounds, deviant))
        assert all(one != following for one, following in pairwise(twin.sounds))
        assert energies[list(twin.sounds)].sum() == pytest.approx(energies[list(main.sounds)].sum(), rel=0.2)
        counts.update(twin.sounds)
    assert len(counts) == 10 and chisquare(list(counts.values())).pvalue > 0.01


def test_the_regular_control_has_the_same_sounds_with_a_deviant_at_every_tenth_place():
    chosen = protocol("omission/unpredictable", trials=5)
    for draw in chosen.draws:
        main, twin = (names(chosen, trial) for trial in draw.trials)
        assert twin == (["1000Hz"] * 9 + ["silence"]) * 60 and Counter(main) == Counter(twin)
        assert all(main[place - 1 : place + 1] == ["1000Hz", "silence"] for _, place in draw.measures[0].plus)


class Recency(Observer):
    """Is the more surprised the longer a sound has not been heard."""

    def sequence_surprise(self, sounds):
        return np.log([context.lag or len(sounds) for context in contexts(sounds)])


def test_a_chain_pairs_equal_contexts_at_like_times():
    pairs = [
        pair
        for draw in protocol("markov").draws
        for each in draw.measures
        for pair in zip(each.plus, each.minus, strict=True)
    ]
    assert len(pairs) > 30 * 20 and len({element for pair in pairs for element in pair}) == 2 * len(pairs)
    assert all(plus.context == minus.context and plus.trial is not minus.trial for plus, minus in pairs)
    assert ttest_1samp([plus.place - minus.place for plus, minus in pairs], 0).pvalue > 0.01


def test_recency_gives_an_effect_in_a_chain_only_if_pairs_are_matched_by_place():
    by_place = load_config(["markov.yaml"], ["structure.paradigms.markov.contrasts.rare_step.match=place"])
    assert effects(Recency("recency"), "markov").loc["markov/rare_step/effect", "value"] == pytest.approx(0, abs=1e-12)
    confounded = effects(Recency("recency"), "markov", paradigms=by_place.structure.paradigms)
    assert confounded.loc["markov/rare_step/effect", "high"] < -0.5


@pytest.mark.parametrize("name", MATCHED_BY_PLACE)
def test_both_sides_are_the_same_samples_at_the_same_time(name):
    for chosen in Catalogue(from_keywords({"trials": 2})).protocols(name):
        draw = chosen.draws[0]
        stimuli = {trial: chosen.stimulus(trial, 0) for trial in draw.trials}
        assert draw.measures[0].plus
        for plus, minus in (pair for each in draw.measures for pair in zip(each.plus, each.minus, strict=True)):
            one, other = stimuli[plus.trial], stimuli[minus.trial]
            assert one is not other and one.spans[plus.place] == other.spans[minus.place]
            window = slice(*one.spans[plus.place])
            assert np.array_equal(one.waveform[window], other.waveform[window])


class SoundAndPlace(Observer):
    """Responds to the sound itself, in a way that changes with its place: fatigue, drift or frame phase."""

    def sequence_surprise(self, sounds):
        return np.random.default_rng(0).uniform(0, 10, (20, 600))[sounds, np.arange(len(sounds))]


class TwoBack(Observer):
    """Counts which sound comes two places after which."""

    def sequence_surprise(self, sounds):
        surprise = np.zeros(len(sounds))
        for start in range(3):
            kept = [place for place in range(start, len(sounds)) if (place - start) % 3 != 1]
            surprise[kept[1::2]] = Transitions().sequence_surprise([sounds[place] for place in kept])[1::2]
        return surprise


def test_a_listener_that_responds_to_the_sound_and_its_place_shows_nothing():
    table = effects(SoundAndPlace("null"), *MATCHED_BY_PLACE, trials=8)
    assert len(table) == 12
    np.testing.assert_allclose(table, 0, atol=1e-12)


def test_a_listener_that_expects_the_last_sound_shows_only_what_the_manual_says():
    values = effects(Memoryless(), trials=8)["value"]
    shown = ["oddball/frequency/effect", "oddball/duration/effect", "roving/first_tone/effect"]
    assert values[values != 0].to_dict() == dict.fromkeys(shown, 5)


def test_transitions_explain_the_oddball_and_the_chain_but_not_a_distant_rule():
    table = effects(Transitions())
    shown = ["oddball/frequency", "oddball/duration", "roving/first_tone", "markov/rare_step"]
    assert (table.loc[[f"{name}/effect" for name in shown], "low"] > 0.5).all()
    assert table.loc["oddball/many_standards/effect", "high"] < 0
    distant = table.loc["nonadjacent/violation/effect"]
    assert distant["low"] < 0 < distant["high"] < 0.2
    assert effects(TwoBack("two back"), "nonadjacent").loc["nonadjacent/violation/effect", "low"] > 0.5
    # A softer tone is a symbol of its own.
    assert effects(Transitions(), "own", paradigms={"own": SOFTER}).loc["own/deviant/effect", "low"] > 0.5


@pytest.fixture(scope="module")
def untrained():
    config = load_config(["demo-causal.yaml"], ["model.layers=1", "model.width=32", "model.inner_width=32"])
    torch.manual_seed(0)
    task = kind_of(config).task_class()(config)
    return task.as_model("untrained", task.network)


@pytest.mark.parametrize("name", PACKAGED)
def test_an_untrained_model_stays_under_the_threshold_of_emergence(untrained, name):
    length = 240 if name == "omission" else 60
    shorter = load_config([f"{name}.yaml"], [f"structure.paradigms.{name}.length={length}"]).structure.paradigms
    values = effects(untrained, name, paradigms=shorter, trials=3)["value"].filter(regex="(?<!previous)/effect")
    assert len(values) and (values.abs() < 0.5).all()


def test_a_model_that_knows_only_how_common_each_token_is_shows_nothing(untrained, monkeypatch):
    """Among many levels, the recent mean wanders, and the same soft tone is now one token and now another."""
    network = untrained.network
    fixed = 3 * torch.randn(len(network.prior), generator=torch.Generator().manual_seed(0))
    logits = network.logits
    monkeypatch.setattr(network, "logits", lambda hidden: fixed.expand_as(logits(hidden)))
    shorter = load_config(["oddball.yaml"], ["structure.paradigms.oddball.length=100"]).structure.paradigms
    for job in plan(untrained.abilities, "oddball/level/duration", **shorter):
        result = job.run(untrained)
        assert result.metrics[job.headline[0]] == pytest.approx(0, abs=1e-6)
        assert "effect leaves out" in result.notes[-1]


def test_wav2vec2_encodes_a_tone_alike_where_it_is_rare_and_where_it_is_common(tiny_network, monkeypatch):
    model, heard = Wav2Vec2("tiny", tiny_network(), standardize=False), []
    score = model.surprise

    def recording_surprise(stimuli, options):
        heard.extend(stimuli)
        return score(heard, options)

    monkeypatch.setattr(model, "surprise", recording_surprise)
    effects(model, "own", paradigms={"own": ODDBALL}, trials=2)

    def encoded_tone(stimulus, samples):
        start, _ = stimulus.spans[stimulus.identities.tolist().index(0)]
        with torch.no_grad():
            frames = model.network.wav2vec2.feature_extractor(torch.from_numpy(stimulus.waveform[:samples])[None])
        return frames[0, :, start // 320]

    flipped, main = heard[0], heard[-1]
    torch.testing.assert_close(encoded_tone(main, None), encoded_tone(flipped, None), atol=1e-4, rtol=0)
    block = 60 * 1600
    assert (encoded_tone(main, block) - encoded_tone(flipped, block)).abs().max() > 0.01


def test_a_duration_deviant_is_scored_from_where_it_begins_to_differ():
    sounds = protocol("oddball/duration").alphabet
    short, long = sounds.names.index("shorter"), sounds.names.index("standard")
    start, stop = sounds.window(short)
    assert (start, stop) == sounds.window(long) == (45 * 16, 100 * 16)
    assert np.flatnonzero(sounds.sounds[short] != sounds.sounds[long])[0] in range(start, start + 3)


def test_sounds_have_their_frequency_level_duration_and_onsets(tmp_path):
    soundfile.write(tmp_path / "noise.wav", np.random.default_rng(0).uniform(-0.1, 0.1, 1600), 16_000)
    sounds = {"standard": {"hz": 500, "duration_ms": 80}, "deviant": {"file": str(tmp_path / "noise.wav"), "db": -6}}
    probabilities = {"standard": 0.6, "deviant": 0.2, "silence": 0.1, "1250Hz+6dB": 0.1}
    own = ODDBALL | {"soa_ms": 125, "sounds": sounds, "probabilities": probabilities}
    main, _ = ostinato.build_trials("own", trials=1, paradigms={"own": own})
    np.testing.assert_allclose(main.events["onset"], 0.125 * np.arange(60))
    periods = dict(zip(main.events["trial_type"], main.waveform.reshape(60, 2000), strict=True))
    durations = main.events.groupby("trial_type")["duration"].first()
    assert not periods["silence"].any()
    for name, samples, db in (("standard", 1280, 0), ("deviant", 1600, -6), ("1250Hz+6dB", 800, 6)):
        assert durations[name] == samples / 16_000 and not periods[name][samples:].any()
        assert 20 * np.log10(periods[name][80 : samples - 80].std()) == pytest.approx(db, abs=0.1)
    assert 8 * np.abs(np.fft.rfft(periods["standard"])).argmax() == pytest.approx(500, abs=8)

    before = plan(HEARS_SYMBOLS, "own", own=own)[0].settings
    assert str(tmp_path) not in str(before)
    soundfile.write(tmp_path / "noise.wav", np.random.default_rng(1).uniform(-0.1, 0.1, 1600), 16_000)
    assert plan(HEARS_SYMBOLS, "own", own=own)[0].settings != before


def test_a_hash_follows_what_decides_the_blocks_and_nothing_else():
    def hashed(**changes):
        return digest(plan(HEARS_SYMBOLS, "own/deviant", own=ODDBALL | changes)[0].settings)

    reordered = {"probabilities": {"deviant": 0.2, "standard": 0.8}}
    assert hashed() == hashed(**reordered) == hashed(contrasts={"deviant": {}, "more": {"match": "previous"}})
    assert protocol(**ODDBALL).draws[0].trials[0].sounds == protocol(**ODDBALL | reordered).draws[0].trials[0].sounds
    changes = [{}, {"spacing": 1}, {"soa_ms": 120}, SOFTER, {"contrasts": {"deviant": {"match": "previous"}}}]
    assert len({hashed(**each) for each in changes}) == len(changes)
    # A pattern's record has the keys that it had before paradigms could be drawn by a rule.
    recorded = plan(HEARS_SYMBOLS, "own", own={"pattern": "AB"})[0].settings["paradigm"]
    assert recorded == {"pattern": "AB", "deviants": [], "alphabet": "tones", "repetitions": None, "generalize": False}


@pytest.mark.parametrize(
    ("abilities", "entry", "message"),
    [
        (MASKED_PREDICTION, "omission", "silence in place of a sound"),
        (MASKED_PREDICTION, "oddball", "only in level or duration.*can score oddball/frequency"),
        (MASKED_PREDICTION, "oddball/many_standards", "different negatives"),
        (MASKED_PREDICTION, "roving/future_visible", "would become visible"),
        (MASKED_PREDICTION, "long", "limit is 120 s.*causal model"),
        (NEXT_FRAME_PREDICTION, "softer", "differ by 4.7 dB.*many-standards"),
    ],
)
def test_what_a_model_cannot_score_is_refused_with_the_reason(abilities, entry, message):
    with pytest.raises(InputError, match=message):
        plan(abilities, entry, long=ODDBALL | {"length": 1300}, softer=SOFTER)


def test_all_has_no_packaged_paradigm_and_leaves_out_what_the_model_cannot_score():
    planned = plan(MASKED_PREDICTION, battery=["all"], own=ODDBALL, long=ODDBALL | {"length": 1300}, softer=SOFTER)
    assert {job.name.split("/")[1] for job in planned} & {*PACKAGED, "own", "long", "softer"} == {"own"}
    assert len(plan(NEXT_FRAME_PREDICTION, *PACKAGED, "long", "words/gap5000ms", long=ODDBALL | {"length": 1300})) == 10


def contrast(**keys):
    return {"contrasts": {"mine": keys}}


CHAIN = {"probabilities": {}, "transitions": {"standard": {"deviant": 1}, "deviant": {"standard": 1}}}
MANY_TONES = {"probabilities": {}, "sounds": {}, "soa_ms": 60_000, "train_lengths": [2, 3]} | {
    "roving": [f"{200 + index}Hz" for index in range(3000)]
}
EVEN_CHAIN = CHAIN | {"transitions": {name: {"standard": 0.5, "deviant": 0.5} for name in ("standard", "deviant")}}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"probabilities": {"standard": 80, "deviant": 20}}, "sums to 100"),
        ({"probabilities": {"standard": 1.2, "deviant": -0.2}}, "negative"),
        ({"probabilities": {"standard": 0.999, "deviant": 0.001}}, "would not play once"),
        ({"probabilities": {"standard": 0.8, "devient": 0.2}}, "Did you mean 'deviant'"),
        ({"spacing": 5}, "12 deviants need 60 standards.*has 48"),
        ({"spacing": -1}, "0 or more"),
        ({"soa": 500}, "Did you mean 'soa_ms'.*Known: pattern"),
        ({"sounds": {"standard": {"frequency": 500}}}, "Known: hz, file, duration_ms, db"),
        ({"sounds": {"standard": 500}}, "takes the keys hz"),
        ({"sounds": {"standard": {"hz": 500}, "deviant": {"hz": 500}}}, "the same sound"),
        ({"sounds": {"standard": {"hz": 500}, "deviant": {"hz": 9000}}}, "under 8,000 Hz"),
        ({"sounds": {"standard": {"hz": 500}, "deviant": {"hz": 500, "duration_ms": 60}}}, "can't tell apart"),
        ({"soa_ms": None}, "soa_ms is missing"),
        ({"soa_ms": 0.5}, "Give milliseconds"),
        ({"duration_ms": 120}, "run into the next"),
        ({"duration_ms": 20}, "at least 45 ms"),
        ({"length": 10**9}, "from 2 to 20,000"),
        ({"length": 20_000, "soa_ms": 1000}, "limit is 3,600 s"),
        (MANY_TONES | {"duration_ms": 60_000}, "first 61 sounds.*over 3,600 s"),
        ({"pattern": "AAB"}, "both probabilities and pattern"),
        ({"probabilities": {}}, "needs one of probabilities"),
        (CHAIN | {"transitions": {"standard": {"standard": 0.5, "deviant": 0.5}}}, "no row for it"),
        (CHAIN | {"transitions": {"standard": {"standard": 0.9}}}, "transitions.standard sums to 0.9"),
        (contrast(deviant=[]), "empty side"),
        (contrast(deviant="deviant deviant") | {"spacing": 1}, "empty side: its deviant never plays"),
        (contrast(deviant="deviant deviant", standard="deviant standard") | EVEN_CHAIN, "too little.*match: place"),
        (contrast(deviant="standard deviant", standard="deviant standard", match="place") | CHAIN, "too little"),
        (contrast(match="lag"), "Known: place, previous, context"),
        (contrast(deviant=["deviant", "900Hz"]), "900Hz is never a standard"),
        ({"sounds": {}, "probabilities": {"500Hz": 0.8, "800Hz": 0.2}}, "which sound is the deviant"),
        ({"soa_ms": [400, 600]}, "takes one number"),
        (contrast(control="regular") | {"length": 64}, "has 51 and 13 in 64"),
        (contrast(control="regular") | CHAIN, "regular needs probabilities"),
        (contrast(control="flipflop"), "Did you mean 'flip-flop'"),
        (contrast(standards=["600Hz"]), "no use in a flip-flop"),
        (contrast(control="many-standards", standards=["600Hz", "700Hz"]), "Give 4"),
        (contrast(control="many-standards", standards=["800Hz", "700Hz"]), "holds the deviant"),
    ],
)
def test_a_bad_paradigm_is_refused_before_anything_runs(changes, message):
    with pytest.raises(InputError, match=message):
        plan(HEARS_SYMBOLS, "own", own=ODDBALL | changes)


def test_the_silence_between_sounds_is_not_stored_for_each_sound():
    tracemalloc.start()
    try:
        chosen = protocol(trials=2, **ODDBALL | MANY_TONES | {"length": 8})
        assert chosen.obstacle(NEXT_FRAME_PREDICTION.surprise) is None
        assert chosen.stimulus(chosen.draws[0].trials[0], 0).waveform.max() == pytest.approx(chosen.peak(), abs=0.01)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


def test_an_unknown_key_in_a_config_lists_the_valid_ones():
    with pytest.raises(InputError, match="Known: deviant, standard, control"):
        load_config(["oddball.yaml"], ["structure.paradigms.oddball.contrasts.level.kind=x"])


def test_exported_blocks_give_the_same_contrast_from_the_command_line(untrained, tmp_path, cli):
    untrained.save(tmp_path / "model")
    shorter = ["--config", "oddball.yaml", "structure.paradigms.oddball.length=40"]
    assert "Wrote 2 WAV" in cli("stimuli", "oddball/frequency", *shorter, "structure.trials=1", "--out", tmp_path)
    tables = []
    for sound in sorted(tmp_path.rglob("*.wav")):
        tables.append(tmp_path / f"{sound.stem}.csv")
        cli("surprise", tmp_path / "model", sound, "--events", sound.with_suffix(".tsv"), "--out", tables[-1])
    scored = pd.concat(map(pd.read_csv, tables))
    paradigms = load_config(["oddball.yaml"], shorter[2:]).structure.paradigms
    (job,) = plan(untrained.abilities, "oddball/frequency", **paradigms)
    first_trial = job.run(untrained).tables["trials"].query("measure == 'effect'")["value"].iloc[0]
    sides = scored.groupby(scored["compared_in"].str.split().str[0])["surprise"].mean()
    assert sides["effect+"] - sides["effect-"] == pytest.approx(first_trial, abs=1e-4)

    means = scored.pivot_table("surprise", "trial_type", "role")
    printed = " ".join(cli("contrast", *tables, "--column", "role").split())
    assert f"these sounds: {(means['deviant'] - means['standard']).mean():z.3f} nats" in printed
    with pytest.raises(SystemExit, match="exchange roles"):
        cli("contrast", tables[0], "--column", "role")
    with pytest.raises(SystemExit, match="give that as --identity"):
        cli("contrast", *tables, "--column", "role", "--identity", "role")
    with pytest.raises(SystemExit, match="Did you mean 'deviant'"):
        cli("contrast", *tables, "--column", "role", "--deviant", "Deviant")


def test_a_users_contrast_can_match_the_previous_sound():
    """A change of tone costs 5 nats, and a deviant 1 more."""
    blocks = []
    for order in ("aaabaab", "bbbabba"):
        roles = ["standard" if tone == order[0] else "deviant" for tone in order]
        changes = [one != following for one, following in pairwise(f"-{order}")]
        surprise = 5 * np.array(changes) + np.equal(roles, "deviant")
        blocks.append(pd.DataFrame({"onset": range(7), "trial_type": list(order), "role": roles, "surprise": surprise}))
    table = pd.concat(blocks)
    assert ostinato.contrast(table, "role", "deviant", "standard") == 4
    assert ostinato.contrast(table, "role", "deviant", "standard", same_previous=True) == 1
