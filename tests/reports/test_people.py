"""The report on people's results. The people here are simulated."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

from ostinato.errors import InputError
from ostinato.probes.structure import people
from ostinato.probes.structure.statistics import rank_correlation

MEASURED = ["algebraic/pairs", "generalize/pairs", "oddball/level"]
CLEAN = "condition,score,error\nalgebraic/pairs,1.5,0.25\nlevel,-2,\n"


def matched(tmp_path, text):
    (tmp_path / "people.csv").write_text(text, encoding="utf-8")
    return people.matched(tmp_path / "people.csv", MEASURED)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeffOur scores\n\nScore;Condition;Error;n\n1,5;Algebraic/Pairs;0,25;20\n;;;\n-2; level ;n/a;20\n",
        CLEAN.replace(",", "\t") + "generalize/pairs\tn/a\n",
    ],
)
def test_a_table_as_people_save_it(tmp_path, text):
    expected = {"condition": ["algebraic/pairs", "oddball/level"], "score": [1.5, -2], "error": [0.25, np.nan]}
    pd.testing.assert_frame_equal(matched(tmp_path, text), pd.DataFrame(expected), check_dtype=False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "pairs,1", "row 4: 'pairs' could be any of: algebraic/pairs, generalize/pairs"),
        (CLEAN + "words,1", "row 4: 'words' was not measured"),
        (CLEAN + "oddball/level,1", "there twice"),
        (CLEAN + "generalize/pairs,high", "row 4: score is 'high'"),
        (CLEAN + "generalize/pairs,1,5,0,2", "more cells than the header"),
        (CLEAN + "generalize/pairs,1,-1", "error is negative"),
        ("condition,score\n", "has no score"),
        ("name,value\nlevel,1", "no header"),
    ],
)
def test_a_doubtful_table_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        matched(tmp_path, text)


def test_a_rank_correlation_has_an_exact_p_for_few_conditions():
    assert rank_correlation([1, 2, 3, 4], [1, 5, 90, np.nan]) == pytest.approx((1, 2 / 6))
    assert np.isnan([rank_correlation([1, 2], [1, 2]), rank_correlation([1, 2, 3], [4, 4, 4])]).all()


def test_the_report_sets_effects_and_d_prime_against_people_and_complexity(tmp_path, cli):
    asked = ["structure.experiments=[markov,omission]", "structure.battery=[algebraic/pairs/complex]"]
    cli("eval", "transitions", *asked, "structure.trials=4", "wandb.mode=disabled", "--out", tmp_path / "run")
    scores = pd.Series({"rare_step": 2, "unpredictable": 3, "pairs": 1, "complex": 0.5}, name="score")
    scores.rename_axis("condition").to_csv(tmp_path / "people.csv")
    cli("report", tmp_path / "run", "--people", tmp_path / "people.csv")

    metrics = pd.read_csv(tmp_path / "run/metrics.csv").set_index("metric")["value"]
    paths = ["markov/rare_step", "omission/unpredictable", "algebraic/pairs", "algebraic/complex"]
    effects = metrics[[f"structure/{path}/effect" for path in paths]]
    d_primes = metrics[[f"structure/{path}/{'deviant/' * ('algebraic' in path)}d_prime" for path in paths]]
    shown, correlations, by_complexity = (
        pd.read_csv(tmp_path / f"run/report/{name}.csv")
        for name in ("model_against_people", "correlations_with_people", "d_prime_by_complexity")
    )
    np.testing.assert_allclose(shown[["score", "effect", "d_prime"]].T, [scores, effects, d_primes])
    np.testing.assert_allclose(correlations["rho"], [spearmanr(scores, each)[0] for each in (effects, d_primes)])
    np.testing.assert_allclose(by_complexity[["complexity", "d_prime"]].T, [[6, 28], d_primes[2:]])
