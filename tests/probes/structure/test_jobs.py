import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
from scipy import stats

import ostinato
from ostinato.errors import InputError
from ostinato.models.abilities import MASKED_PREDICTION
from ostinato.models.wav2vec2.model import Wav2Vec2
from ostinato.probes.structure import effects
from ostinato.probes.structure.emergence import by_complexity, complexity_relation, emergence
from ostinato.probes.structure.jobs import jobs
from ostinato.probes.structure.protocols import Catalogue
from ostinato.probes.structure.settings import ParadigmSettings, StructureSettings
from ostinato.reports.figures.structure.emergence import describe_emergence

SMALL = StructureSettings(experiments=[], battery=[], trials=2, precision="32", decoding_sequences=40)


@pytest.fixture(scope="module")
def model(tiny_network):
    return Wav2Vec2("tiny", tiny_network())


@pytest.fixture
def folder(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(20):
        sound = np.concatenate([np.zeros(3000), rng.normal(0, 0.1, 1500), np.zeros(1000)])
        soundfile.write(tmp_path / f"{number}.WAV", sound, 16_000)
    return tmp_path


def test_the_battery_extends_the_light_set_without_changing_it():
    light, full = (jobs(StructureSettings(), full, abilities=MASKED_PREDICTION) for full in (False, True))
    assert len(light) == 17
    assert [(job.name, job.settings) for job in full[:17]] == [(job.name, job.settings) for job in light]
    names = {job.name for job in full}
    assert len(names) == len(full)
    assert {"structure/words/tones/stream/controls", "structure/decoding/syllables/layers"} <= names
    assert sum(bool(job.headline) for job in full) == 17
    assert all(job.audio_seconds > 0 and json.dumps(job.settings) for job in full)
    assert jobs(SMALL, full=True, abilities=MASKED_PREDICTION) == []


def test_every_kind_of_job_runs_and_owns_its_metrics(model, folder):
    battery = ["words/tones", "repeated_tones/cycle5", "local_global/noises", "algebraic/pairs", "generalize/pairs"]
    battery += ["decoding", "aab", *(f"repeated_tones/cycle5/{how}/effects" for how in ("gap20ms", "future_visible"))]
    settings = replace(
        SMALL,
        battery=[*battery, "repeated_tones/unstandardized/gap20ms/cycle5/effects"],
        alphabets={"noises": str(folder)},
        excerpt_seconds=0.05,
        paradigms={"aab": ParadigmSettings("AAB", ["ABB"])},
    )
    before, state = Wav2Vec2("before", model.network).fingerprint, torch.get_rng_state()
    results = {job.name: job.run(model) for job in jobs(settings, full=True, abilities=MASKED_PREDICTION)}
    assert Wav2Vec2("after", model.network).fingerprint == before
    assert torch.equal(state, torch.get_rng_state())
    names = [name for result in results.values() for name in result.metrics]
    assert len(names) == len(set(names))
    metrics = {name.removeprefix("structure/"): v for result in results.values() for name, v in result.metrics.items()}
    # An untrained model decodes at chance, so it has no best layer.
    assert np.isfinite([value for name, value in metrics.items() if not name.endswith("earliest_best_layer")]).all()
    assert {
        "words/tones/stream/part_word/effect_low",
        "repeated_tones/cycle5/deviant/d_prime",
        "local_global/noises/local_standard/effect_paper",
        "generalize/pairs/priming/effect",
        "decoding/complex/earliest_best_layer",
        "aab/abb/effect",
    } <= set(metrics)
    ways = ("", "gap20ms/", "gap20ms/unstandardized/", "future_visible/")
    assert len({metrics[f"repeated_tones/{way}cycle5/effect"] for way in ways}) == 4
    curves = results["structure/repeated_tones/cycle5/controls"].tables["curves"]
    assert curves.query("variant == 'random'")["element"].tolist() == list(range(40))
    assert len(results["structure/repeated_tones/cycle5/effects"].tables["curves"]) == 10 + 2 * 2


def test_the_effect_is_what_a_notebook_computes_from_every_element(model):
    table = ostinato.surprise(model, ostinato.build_trials("algebraic/pairs", trials=3), precision="32")
    closing = table.query("block == 'closing'").pivot(index=["trial", "position"], columns="variant")
    table = table[table["variant"].str.startswith("random")].copy()
    table["previous"] = table["trial_type"].shift()
    table["lag"] = table.groupby(["trial", "variant", "trial_type"])["element"].diff()
    runs = (table["trial_type"] != table["previous"]).cumsum()
    table["run"], table["phase"] = (table.groupby(runs).cumcount() + 1).shift(), table["element"] % 2
    main = table.query("block == 'closing' or (variant == 'random' and repetition == 3)")
    by_context = main.pivot_table(
        "surprise", ["trial", "trial_type", "previous", "lag", "run", "phase"], "block"
    ).dropna()
    marked = main[main["compared_in"].str.contains(r"effect[+-]")]
    assert len(marked.groupby(["trial", "trial_type", "previous", "lag", "run", "phase"])) == len(by_context)
    per_trial = (by_context["closing"] - by_context["regular"]).groupby("trial").mean()
    by_block = main.query("variant == 'random'").groupby("block")["surprise"].mean()
    found = ostinato.effects(model, "algebraic/pairs/controls", trials=3, precision=32).set_index("metric")
    found.index = found.index.str.removeprefix("structure/algebraic/pairs/")
    expected = [per_trial.mean(), *stats.ttest_1samp(per_trial, 0).confidence_interval()]
    np.testing.assert_allclose(found.loc["effect", ["value", "low", "high"]].astype(float), expected, atol=1e-4)
    assert found["value"]["effect_paper"] == pytest.approx(by_block["closing"] - by_block["regular"], abs=1e-4)

    broken = closing["surprise"][closing["trial_type"]["deviant"] != closing["trial_type"]["continued"]]
    deviant, standard = broken["deviant"], broken["deviant_expected"]
    d_prime = (deviant.mean() - standard.mean()) / np.sqrt((deviant.var(ddof=1) + standard.var(ddof=1)) / 2)
    assert found["value"]["deviant/d_prime"] == pytest.approx(d_prime, abs=1e-4)
    d_prime = (deviant.mean() - broken["continued"].mean()) / np.sqrt((deviant.var() + broken["continued"].var()) / 2)
    assert found["value"]["deviant/d_prime_paper"] == pytest.approx(d_prime, abs=1e-4)


def test_effects_alone_score_only_what_they_need():
    (protocol,) = Catalogue(SMALL).protocols("repeated_tones/cycle5")
    masks = {
        t.variant: np.flatnonzero(mask).tolist()
        for t, mask in effects.elements_to_score(protocol.draws[0], False).items()
    }
    assert masks == {"random": list(range(30, 40)), "swapped": [35, 37], "swapped_expected": [35, 37]}


def test_a_collapsed_codebook_is_reported(tiny_network):
    network = tiny_network()
    network.quantizer.weight_proj.weight.data.zero_()
    (job,) = jobs(replace(SMALL, experiments=["repeated_tones/cycle5"]), full=False, abilities=MASKED_PREDICTION)
    result = job.run(Wav2Vec2("collapsed", network))
    assert np.isnan(result.metrics["structure/repeated_tones/cycle5/effect"])
    assert result.metrics["structure/repeated_tones/cycle5/negatives_left_out"] == 1
    assert "28 of 28 elements have no value" in result.notes[-1]
    assert result.metrics["structure/repeated_tones/cycle5/effect_trials"] == 0


def test_a_jobs_settings_follow_the_sounds_and_not_their_folder(folder, tmp_path_factory):
    def described(path):
        return jobs(
            replace(SMALL, experiments=["words/own"], alphabets={"own": str(path)}), False, abilities=MASKED_PREDICTION
        )[0].settings

    before = described(folder)
    moved = folder.rename(tmp_path_factory.mktemp("other") / "sounds")
    assert described(moved) == before
    soundfile.write(moved / "3.WAV", np.sin(np.arange(4000)), 16_000)
    assert described(moved) != before


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"battery": ["repeated_tone"]}, "Did you mean 'repeated_tones'"),
        ({"experiments": ["repeated_tones/cycle6"]}, "Did you mean 'cycle5'"),
        ({"experiments": ["words/gap5000ms"]}, "limit is 120 s"),
        ({"experiments": ["words/tones/syllables"]}, "two alphabets"),
        ({"experiments": ["generalize"], "repetitions": 9}, "room for 8"),
        ({"trials": 1}, "structure.trials"),
        ({"negatives": "most"}, "or all"),
        ({"precision": "8"}, "Unknown precision"),
        ({"batch_frames": 0}, "batch_frames"),
        ({"decoding_sequences": 50}, "multiple of 40, got 50"),
        ({"trials": 10**9}, "at most 10,000"),
        ({"paradigms": {"own": ParadigmSettings("AB" * 200_000)}}, "400,000 letters"),
        ({"alphabets": {"own": "no/such/folder"}}, "not a folder"),
        ({"paradigms": {"words": ParadigmSettings("AB")}}, "can't use the name"),
        ({"paradigms": {"own": ParadigmSettings("AAB", ["AB"])}}, "Give 3 letters"),
        ({"paradigms": {"own": ParadigmSettings("AAB", ["3"])}}, "from 0 to 2"),
        ({"paradigms": {"own": ParadigmSettings("ABC", repetitions=9, generalize=True)}, "battery": ["own"]}, "30 dif"),
    ],
)
def test_bad_settings_are_refused_before_anything_runs(changes, message):
    with pytest.raises(InputError, match=message):
        jobs(replace(SMALL, **changes), full=False, abilities=MASKED_PREDICTION)


def test_a_paradigm_may_have_a_few_sounds_of_its_own(model, folder):
    for number in range(4, 20):
        (folder / f"{number}.WAV").unlink()
    settings = replace(SMALL, battery=["all"], alphabets={"few": str(folder)})
    with pytest.raises(InputError, match="few has 4"):
        jobs(settings, full=True, abilities=MASKED_PREDICTION)
    settings.paradigms = {"own": ParadigmSettings("AAB", ["ABB"], "few")}
    assert np.isfinite(
        jobs(settings, full=True, abilities=MASKED_PREDICTION)[0].run(model).metrics["structure/own/random/effect"]
    )


def test_a_silent_file_in_an_alphabet_is_named(folder):
    soundfile.write(folder / "quiet.wav", np.zeros(8000), 16_000)
    with pytest.raises(InputError, match=r"quiet\.wav is silent"):
        jobs(replace(SMALL, alphabets={"own": str(folder)}), full=False, abilities=MASKED_PREDICTION)


def history(**lows):
    rows = [
        (step * 10, step / 2, f"structure/{ability.replace('__', '/')}/effect{end}", low + offset)
        for ability, values in lows.items()
        for step, low in enumerate(values)
        for end, offset in (("", 0.25), ("_low", 0), ("_high", 0.5))
    ]
    return pd.DataFrame(rows, columns=["step", "audio_hours", "metric", "value"]).sample(frac=1, random_state=0)


def test_emergence_is_the_first_checkpoint_from_which_the_interval_stays_high():
    metrics = history(
        dips=[0, 0.9, 0.4, 0.6, 2], fades=[0, 1, 1, 0.5], gap=[1, np.nan, 1], once=[3], x__continued=[1, 1]
    )
    table = emergence(metrics).set_index("ability").sort_index()
    assert table["detected"].to_dict() == {"dips": True, "fades": False, "gap": True, "once": True}
    np.testing.assert_array_equal(table[["step", "audio_hours"]], [[30, 1.5], [np.nan] * 2, [np.nan] * 2, [np.nan] * 2])
    np.testing.assert_array_equal(
        table[["last_undetected_step", "by_step"]], [[20, 30], [np.nan] * 2, [np.nan, 20], [np.nan, 0]]
    )
    assert table["effect"]["dips"] == 2.25
    assert not emergence(metrics, minimum=5)["detected"].any()


def test_an_emergence_is_timed_only_between_two_measured_checkpoints():
    metrics = history(timed=[0, 0, 1, 1], already=[1, 1, 1], once=[1], never=[0, 0], absent=[np.nan] * 2)
    described = {row.ability: describe_emergence(row) for row in emergence(metrics).itertuples()}
    assert described == {
        "timed": "between steps 10 and 20 (1.00 h)",
        "already": "by step 0 (0.00 h), not timed",
        "once": "detected, not timed",
        "never": "not detected",
        "absent": "",
    }


def test_a_pattern_that_was_not_timed_is_not_ranked_as_if_it_never_emerged():
    metrics = history(algebraic__repeat=[1, 1], algebraic__shrinking=[0, 1], algebraic__complex=[0, 0])
    assert complexity_relation(metrics).set_index("measure")["patterns"].to_dict() == {"effect": 3, "emergence": 2}


def test_the_relation_to_complexity_ranks_what_never_emerged_last():
    metrics = history(algebraic__repeat=[0, 1, 3], algebraic__shrinking=[0, 0, 2], algebraic__complex=[0, 0, 0])
    assert by_complexity(metrics)["complexity"].tolist() == [4, 15, 28]
    assert complexity_relation(metrics).set_index("measure")["rho"].to_dict() == {"effect": -1, "emergence": 1}


def test_three_patterns_in_order_are_not_significant():
    metrics = history(algebraic__repeat=[0, 3], algebraic__shrinking=[0, 2], algebraic__complex=[0, 1])
    assert complexity_relation(metrics).set_index("measure")["p"]["effect"] == pytest.approx(2 / 6)


@pytest.mark.parametrize("function", [emergence, by_complexity, complexity_relation])
def test_a_run_without_structure_gives_empty_tables(function):
    metrics = history(a=[1]).assign(metric="train/loss")
    assert function(metrics).empty
    assert function(metrics[:0]).empty
    assert function(pd.DataFrame(columns=metrics.columns)).empty
