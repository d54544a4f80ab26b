import numpy as np
import pandas as pd
import pytest
import scipy.stats
import torch

from ostinato.errors import InputError
from ostinato.probes.brain import components
from ostinato.probes.brain.datasets import Components
from ostinato.probes.brain.release import read_components
from ostinato.probes.brain.statistics import compare_components, compare_participants, compare_rois
from ostinato.probes.brain.tables import long_table

ROIS = ["all", "Anterior", "Lateral", "Posterior", "Primary"]


def participants(values, rois=("all",)):
    values = np.reshape(values, (len(rois), -1))
    return long_table({"roi": rois, "participant": range(values.shape[1])}, r2=values, best_stage_position=values)


def component_tables(responses, units):
    sounds = [f"sound{number}" for number in range(len(units))]
    data = Components(sounds, responses, [f"c{number}" for number in range(responses.shape[1])], sounds)
    return components.evaluate(data, {"only": units}, torch.device("cpu")).tables


def test_participants_are_paired_by_name_and_the_tests_point_the_right_way():
    worse = participants(np.linspace(0.3, 0.6, 8))
    better = worse.assign(r2=worse["r2"] + 0.05)[::-1]
    test, reverse = compare_participants(better, worse), compare_participants(worse, better)
    assert (test.difference, test.p) == (pytest.approx(0.05), 2 / 2**8)
    assert (reverse.difference, reverse.p) == (-test.difference, test.p)
    assert test.p_paper == pytest.approx(scipy.stats.norm.sf(0.05 / (worse["r2"].std(ddof=0) / 8**0.5)), abs=0.01)
    assert reverse.p_paper > 0.9


def test_the_difference_between_participants_has_students_interval():
    first, second = np.random.default_rng(0).uniform(size=(2, 8))
    test = compare_participants(participants(first), participants(second))
    expected = scipy.stats.ttest_rel(first, second).confidence_interval()
    assert (test.difference_low, test.difference_high) == pytest.approx(expected)


def test_what_cannot_be_compared_is_refused_or_has_no_p():
    table = participants(np.arange(8.0))
    with pytest.raises(InputError, match="differ in the participants 7"):
        compare_participants(table, table[:7])
    with pytest.raises(InputError, match="Unknown ROI 'Belt'"):
        compare_participants(table, table, roi="Belt")
    with pytest.raises(InputError, match="Unknown score 'R2'"):
        compare_rois([table], score="R2")
    assert np.isnan(compare_participants(table[:1], table[:1]).p)
    assert compare_rois([table]).empty


def test_the_test_over_participants_rejects_5_percent_of_nulls():
    generator = np.random.default_rng(0)
    pairs = generator.normal(0.5, 0.1, (400, 1, 8)) + generator.normal(0, 0.02, (400, 2, 8))
    assert 0.025 < np.mean([compare_participants(*map(participants, pair)).p < 0.05 for pair in pairs]) < 0.075


def test_rois_pair_models_or_one_models_participants():
    values = np.random.default_rng(0).uniform(size=(7, 5, 6))
    for models, samples, paired_by in (
        (values, values.mean(axis=2).T, "model"),
        (values[:1], values[0], "participant"),
    ):
        table = compare_rois([participants(model, ROIS) for model in models])
        assert table["first"].tolist() == ["Primary"] * 3 + ["Anterior"] * 2 + ["Lateral"]
        assert set(table["paired_by"]) == {paired_by}
        for row in table.itertuples():
            assert row.p == scipy.stats.wilcoxon(samples[ROIS.index(row.first)], samples[ROIS.index(row.second)]).pvalue
        np.testing.assert_allclose(table["p_corrected"], np.minimum(table["p"] * [1, 1, 1, 3, 3, 3], 1))
    assert (compare_rois([participants(np.ones(40), ROIS)])["p"] == 1).all()


def test_the_test_between_rois_rejects_5_percent_of_nulls():
    nulls = np.random.default_rng(0).uniform(size=(100, 5, 20))
    assert 0.025 < (pd.concat(compare_rois([participants(null, ROIS)]) for null in nulls)["p"] < 0.05).mean() < 0.075


def test_a_better_model_of_components_is_told_from_a_worse_and_not_from_itself():
    generator = np.random.default_rng(0)
    units = generator.standard_normal((80, 6))
    responses = units @ np.ones((6, 2)) + generator.standard_normal((80, 2))
    better, worse = component_tables(responses, units), component_tables(responses, units[:, :3])
    tests, reverse = compare_components(better, worse, 500), compare_components(worse, better, 500)
    assert (tests[["p", "p_paper"]] < 0.01).all(axis=None) and reverse["p"].equals(tests["p"])
    np.testing.assert_allclose(tests["difference"], better["components"]["r2"] - worse["components"]["r2"])
    np.testing.assert_allclose(reverse["difference_high"], -tests["difference_low"])
    assert tests.eval("0 < difference_low < difference < difference_high").all()
    assert (compare_components(better, better, 500)["p"] == 1).all()


def test_on_halves_of_one_models_real_units_only_the_papers_test_rejects_too_often(materials):
    data, stored = (
        read_components(materials / "data/natural_sounds"),
        np.load(materials / "reference/brain/activations.npz"),
    )
    units = stored["layer_6"][[stored["sounds"].tolist().index(sound) for sound in data.sounds]]
    generator, tests = np.random.default_rng(0), []
    for _ in range(30):
        halves = [
            component_tables(data.responses, half) for half in np.split(generator.permutation(units, axis=1), 2, 1)
        ]
        tests += [compare_components(*order, resamples=400) for order in (halves, halves[::-1])]
    rejected = (pd.concat(tests)[["p", "p_paper"]] < 0.05).mean()
    assert 0.01 < rejected["p"] < 0.09 < rejected["p_paper"]
