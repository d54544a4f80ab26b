"""The intervals and tests over sounds, on simulated data."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from scipy.spatial.distance import pdist, squareform

from ostinato.errors import InputError
from ostinato.probes.brain import components, intervals, resampling, statistics
from ostinato.probes.brain.datasets import Components, Voxels
from ostinato.probes.brain.encoding import VoxelEncoding, predict
from ostinato.probes.brain.splits import make_splits
from ostinato.probes.brain.voxels import VoxelAnalysis
from tests.probes.brain.simulated_sounds import CPU, Population, many_stages_and_one

SOUNDS = [f"sound{number}" for number in range(60)]


def drawn_sounds(resamples, index):
    return np.repeat(np.arange(resamples.sound_counts.shape[1]), resamples.sound_counts[index].astype(int))


def test_resampled_correlations_equal_those_of_the_drawn_sounds():
    generator, resamples = np.random.default_rng(0), resampling.draw(30, 5)
    observed = generator.normal(size=(2, 30))
    predicted = observed + generator.normal(size=(10, 2, 30))
    for split in predicted:
        split[:, generator.permutation(30)[:15]] = np.nan
    found = resampling.held_out_correlations(predicted, observed, resamples)
    for place, index, target in np.ndindex(found.shape):
        sounds = drawn_sounds(resamples, index)
        pairs = pd.DataFrame(
            [predicted[resamples.drawn_splits[place, index], target, sounds], observed[target, sounds]]
        )
        assert found[place, index, target] == pytest.approx(pairs.T.corr().iloc[0, 1])


def test_resampled_rdms_equal_those_of_the_drawn_sounds_without_copies():
    first, second = (pdist(units) for units in np.random.default_rng(0).normal(size=(2, 20, 3)))
    resamples, splits = resampling.draw(20, 5), make_splits(20)
    for (place, index), found in np.ndenumerate(resampling.rdm_correlations(first, second, splits, resamples)):
        sounds = drawn_sounds(resamples, index)
        sounds = sounds[np.isin(sounds, splits[resamples.drawn_splits[place, index]].test)]
        if len(set(sounds)) < 3:
            continue
        rows, columns = np.meshgrid(sounds, sounds)
        plain = np.corrcoef(*(squareform(rdm)[rows, columns][rows != columns] for rdm in (first, second)))
        assert found == pytest.approx(plain[0, 1])


def test_the_interval_over_sounds_covers_the_true_value_and_a_null_starts_at_0():
    population = Population(np.repeat([0, 0.3, 0.6, 0.9], 6), stages=2)
    truth = population.true_r2(165, fits=20)
    low, high = np.stack([population.component_intervals(165) for _ in range(15)], axis=1)
    is_null = population.shares == 0
    assert 0.9 < np.mean(((low <= truth) & (truth <= high))[:, ~is_null]) < 0.99
    assert np.mean(low[:, is_null] > 0) < 0.05


def test_the_interval_over_participants_is_students():
    scores = pd.Series([0.3, 0.5, np.nan, 0.45, 0.6])
    expected = scipy.stats.ttest_1samp(scores.dropna(), 0).confidence_interval()
    assert intervals.over_participants(scores) == pytest.approx(expected)
    assert np.isnan(intervals.over_participants(scores[:1])).all()


def test_the_components_metrics_and_stages_have_intervals():
    stages, responses = Population([0.5, 0.9]).draw(len(SOUNDS))
    result = components.evaluate(Components(SOUNDS, responses, ["weak", "strong"], SOUNDS), stages, CPU)
    for name in ("weak", "strong"):
        assert result.metrics[f"r2_low/{name}"] < result.metrics[f"r2/{name}"] < result.metrics[f"r2_high/{name}"]
    assert result.tables["stages"].eval("r2_low <= r2 <= r2_high").all()


@pytest.fixture(scope="module")
def one_participant():
    """The results of a model that predicts the voxels, and of one that is noise. The last voxel has one repeat."""
    population = Population(np.full(12, 0.9))
    stages, responses = population.draw(len(SOUNDS))
    repeats = responses[:, :, None] + population.generator.normal(0, 0.5, (*responses.shape, 2))
    repeats[:, -1, 1] = np.nan
    labels = pd.DataFrame({"voxel": range(12), "participant": "one", "roi": ["near", "far"] * 6})
    analysis = VoxelAnalysis(Voxels(SOUNDS, repeats, labels), ["near", "far"])
    noise = {name: population.generator.normal(size=units.shape) for name, units in stages.items()}
    return analysis.evaluate(stages, CPU), analysis.evaluate(noise, CPU)


def test_one_participant_and_each_voxel_have_intervals(one_participant):
    good, noise = one_participant
    for score in ("r2", "rsa"):
        assert 0 < good.metrics[f"{score}_low"] < good.metrics[score] < good.metrics[f"{score}_high"]
        assert noise.metrics[f"{score}_low"] <= 0 < noise.metrics[f"{score}_high"]
    low, high = intervals.of_voxels(good.tables, "r2", "far")
    assert low < good.metrics["roi/far/r2"] < high
    assert good.tables["voxels"].eval("r2_low <= r2 <= r2_high").tolist() == [True] * 11 + [False]
    assert good.tables["voxels"][["r2", "r2_low", "r2_high"]].iloc[-1].isna().all()


@pytest.mark.parametrize("score", ["r2", "rsa"])
def test_one_participant_tells_a_model_from_noise_and_not_from_itself(one_participant, score):
    good, noise = (result.tables for result in one_participant)
    assert statistics.compare_one_participant(good, noise, score).p < 0.01
    assert statistics.compare_one_participant(noise, good, score).p < 0.01
    assert statistics.compare_one_participant(good, good, score).p == 1
    with pytest.raises(InputError, match="differ in their sounds"):
        statistics.compare_one_participant(good, noise | {"sounds": noise["sounds"][::-1]}, score)


def test_many_stages_do_not_beat_one_stage_that_is_as_good():
    pairs = [many_stages_and_one(seed, signal=1, targets=30) for seed in range(3)]
    tests = pd.concat([statistics.compare_components(*pair, 500) for pair in pairs])
    assert abs(tests["difference"].mean()) < 0.02 and (tests["p"] < 0.05).mean() < 0.08

    many, one = many_stages_and_one(0, signal=0, targets=100, repeats=3)
    test = statistics.compare_one_participant(many, one)
    assert abs(test.difference) < 0.02 and test.p > 0.05
    assert statistics.compare_one_participant(many, one, "r2_paper").difference > 0.05


def test_the_test_over_participants_compares_nested_scores():
    lucky = pd.DataFrame({"roi": "all", "participant": range(8), "r2_paper": 0.5, "r2": np.tile([0.39, 0.41], 4)})
    one_stage = lucky.assign(r2=0.4, r2_paper=0.4)
    test = statistics.compare_participants(lucky, one_stage)
    assert test.difference == pytest.approx(0) and test.p > 0.3 and test.p_paper == 0
    assert np.isnan(statistics.compare_participants(lucky, one_stage, "r2_paper").p)


@pytest.mark.parametrize("voxels", [3, 200], ids=["few voxels", "enough for the quadratic forms"])
def test_a_splits_choice_of_stage_ignores_its_test_sounds(voxels):
    stages, responses = Population(np.full(voxels, 0.5)).draw(len(SOUNDS))
    splits, units = make_splits(len(SOUNDS))[:1], list(stages.values())
    expected = predict(units, responses, splits, CPU).training_choice
    responses[splits[0].test] = np.random.default_rng(0).normal(size=(len(splits[0].test), voxels))
    assert (VoxelEncoding(responses[:, :, None], splits).score(units, CPU).training_choice == expected).all()


def test_holms_correction():
    corrected = statistics.holm(pd.Series([0.04, np.nan, 0.01, 0.03, 0.9]))
    np.testing.assert_allclose(corrected, [0.09, np.nan, 0.04, 0.09, 0.9])
