"""Tests between models and between ROIs, as pure and seeded functions of the stored tables.

A test between models is two-tailed, so the order of the models sets only the sign of the difference. The paper's
one-tailed test doesn't keep its false-positive rate, and is given as `p_paper` beside a `p` that does.
"""

import operator
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from ostinato.errors import InputError, unknown
from ostinato.probes.brain import intervals, resampling
from ostinato.probes.brain.datasets import ALL, PAPER_SUFFIX, Array, first_few, is_primary, primary_first
from ostinato.probes.brain.migration import migrate_participants, migrate_tables

RESAMPLES = 10_000


class Comparison(NamedTuple):
    """A paper's score favours a model with many stages, so it gets no `p` and no interval."""

    difference: float
    """The first model's score minus the second's."""
    p: float
    """The two-tailed p of `difference`."""
    p_paper: float
    """The paper's one-tailed p that the first model is no better, from the paper's score."""
    difference_low: float = np.nan
    difference_high: float = np.nan
    """The ends of the 95% interval of `difference`."""


def compare_participants(better: pd.DataFrame, worse: pd.DataFrame, score: str = "r2", roi: str = ALL) -> Comparison:
    """Compare two models' `participants` tables. `better` is the model that `p_paper` expects to score higher.

    `p` flips the sign of each participant's difference, and the interval is Student's. `p_paper` is the share of
    bootstrapped means of the worse model that exceed the better one's mean. All need at least two participants.
    """
    tables = [migrate_participants(table) for table in (better, worse)]
    paired = _pair_participants(tables, score, roi)
    differences = paired.iloc[:, 0] - paired.iloc[:, 1]
    difference = float(differences.mean())
    if len(paired) < 2:
        return Comparison(difference, np.nan, np.nan)
    paper_score = f"{score}{PAPER_SUFFIX}" if all(f"{score}{PAPER_SUFFIX}" in table for table in tables) else score
    better_scores, worse_scores = _pair_participants(tables, paper_score, roi).to_numpy().T
    bootstrapped_means = np.random.default_rng(0).choice(worse_scores, (RESAMPLES, len(worse_scores))).mean(axis=1)
    p_paper = float(np.mean(bootstrapped_means > better_scores.mean()))
    if score.endswith(PAPER_SUFFIX):
        return Comparison(difference, np.nan, p_paper)
    p = _compute_sign_flip_p(differences.to_numpy())
    return Comparison(difference, p, p_paper, *intervals.over_participants(differences))


def compare_one_participant(better: intervals.Tables, worse: intervals.Tables, score: str = "r2") -> Comparison:
    """Compare two models' tables over sounds, for data with a single participant.

    `p` is NaN if a result lacks the resamples of this score. The paper has no such test, so `p_paper` is NaN.
    """
    better, worse = migrate_tables(better), migrate_tables(worse)
    if not better["sounds"]["sound"].equals(worse["sounds"]["sound"]):
        raise InputError("The two results differ in their sounds, or in the order. Evaluate both on the same data.")
    difference = compare_participants(better["participants"], worse["participants"], score).difference
    first, second = (intervals.resampled_participant(tables, score) for tables in (better, worse))
    if first is None or second is None or score.endswith(PAPER_SUFFIX):
        return Comparison(difference, np.nan, np.nan)
    return _summarise_resampled_difference(difference, first - second)


def compare_rois(models: Sequence[pd.DataFrame], score: str = "best_stage_position") -> pd.DataFrame:
    """Two-tailed Wilcoxon tests between all pairs of ROIs, from one `participants` table for each model.

    Several models are paired by model, and one by participant. Checkpoints of one run are not independent models: pass
    one. `p_corrected` has Bonferroni's correction over the pairs without Primary, which test no prior hypothesis.
    """
    by_roi = [_by_roi(migrate_participants(table), score).drop(columns=ALL) for table in models]
    if len(models) == 1:
        paired_by, values = "participant", by_roi[0]
    else:
        paired_by, values = "model", pd.DataFrame([table.mean() for table in by_roi])
    rois = primary_first(values.columns)
    exploratory = [(first, second) for first, second in combinations(rois, 2) if not is_primary(first)]
    rows = []
    for first, second in combinations(rois, 2):
        # Positions are fractions of the stages: rounding lets equal ones tie.
        differences = (values[first] - values[second]).dropna().round(12)
        p = np.nan
        if len(differences) > 1:
            p = scipy.stats.wilcoxon(differences).pvalue if differences.any() else 1.0
        bonferroni_factor = len(exploratory) if (first, second) in exploratory else 1
        p_corrected = np.minimum(p * bonferroni_factor, 1)
        rows.append((first, second, paired_by, len(differences), differences.mean(), p, p_corrected))
    return pd.DataFrame(rows, columns=["first", "second", "paired_by", "pairs", "difference", "p", "p_corrected"])


def compare_components(
    better: Mapping[str, pd.DataFrame], worse: Mapping[str, pd.DataFrame], resamples: int = RESAMPLES
) -> pd.DataFrame:
    """Compare two models' tables on each component. The columns are `component` and the fields of `Comparison`.

    `p` and the interval resample the sounds and the splits, alike for both models. Resampling the sounds alone misses
    the luck of the training sets, and rejects up to twice too often. `p_paper` permutes the ten draws of the paper's
    stage selection, which are not independent, and is too small. If a result has only `r2_paper`, that is compared.
    """
    models = [migrate_tables(tables) for tables in (better, worse)]
    for kind in ("component", "sound"):
        _require_same(f"{kind}s", *(pd.Index(tables["predictions"][kind].unique()) for tables in models))
    resampled = None
    if all("predicted" in tables["split_predictions"] for tables in models):
        first, second = (intervals.get_component_scores(tables) for tables in models)
        resampled = operator.sub(*(intervals.resampled_components(tables, "r2", resamples) for tables in models))
    else:
        first, second = (tables["draws"].groupby("component", sort=False)["r2_paper"].mean() for tables in models)
    rows = []
    for component in first.index:
        comparison = Comparison(first[component] - second[component], np.nan, np.nan)
        if resampled is not None:
            comparison = _summarise_resampled_difference(comparison.difference, resampled[component].to_numpy())
        draws = [_rows_of(tables["draws"], component)["r2_paper"].to_numpy() for tables in models]
        rows.append((component, *comparison._replace(p_paper=_compute_permutation_p(draws, resamples))))
    return pd.DataFrame(rows, columns=["component", *Comparison._fields])


def holm(p: pd.Series) -> pd.Series:
    """Holm's correction for making all of these tests. A test without a p doesn't count."""
    ascending = p.dropna().sort_values()
    return (ascending * np.arange(len(ascending), 0, -1)).cummax().clip(upper=1).reindex(p.index)


def within_participant_sem(scores: pd.DataFrame) -> pd.Series:
    """Each model's standard error, without the differences between participants that all models share.

    `scores` is participants x models. Subtracting each participant's mean over m models also takes 1 / m of the error
    variance, which the factor restores. A model without any score is left out, and one model alone gets NaN.
    """
    scored = scores.dropna(axis=1, how="all").dropna()
    models = len(scored.columns)
    if models < 2:
        return pd.Series(np.nan, scores.columns)
    deviations = scored.sub(scored.mean(axis=1), axis=0)
    return (deviations.sem() * np.sqrt(models / (models - 1))).reindex(scores.columns)


def _rows_of(table: pd.DataFrame, component: str) -> pd.DataFrame:
    return table[table["component"] == component]


def _by_roi(participants: pd.DataFrame, score: str) -> pd.DataFrame:
    """One score of a `participants` table, as participants x ROIs."""
    if score not in participants:
        raise unknown("score", score, participants.columns.drop(["roi", "participant", "voxels"], errors="ignore"))
    return participants.pivot(index="participant", columns="roi", values=score)


def _require_same(kind: str, first: pd.Index, second: pd.Index) -> None:
    if len(unmatched := first.symmetric_difference(second)):
        raise InputError(
            f"The two results differ in the {kind} {first_few(unmatched)}. Evaluate both on the same data."
        )


def _pair_participants(tables: Sequence[pd.DataFrame], score: str, roi: str) -> pd.DataFrame:
    """Return `score` in `roi` as participants x models, without the participants who lack a value."""
    by_roi = [_by_roi(table, score) for table in tables]
    _require_same("participants", by_roi[0].index, by_roi[1].index)
    for table in by_roi:
        if roi not in table:
            raise unknown("ROI", roi, table.columns)
    return pd.concat([table[roi] for table in by_roi], axis=1).dropna().sort_index()


def _summarise_resampled_difference(difference: float, resampled_differences: Array) -> Comparison:
    """Take the two-tailed p and the interval from the same resamples, so that they agree."""
    smaller_tail = min(np.sum(resampled_differences <= 0), np.sum(resampled_differences >= 0))
    p = min(1.0, 2 * float(1 + smaller_tail) / (1 + len(resampled_differences)))
    return Comparison(difference, p, np.nan, *resampling.interval(resampled_differences))


def _compute_sign_flip_p(differences: Array) -> float:
    """Return the two-tailed p of paired differences. It is exact for up to 13 of them, and seeded beyond."""

    def compute_absolute_mean(values: Array, axis: int) -> Array:
        return np.abs(values.mean(axis))

    settings = {"permutation_type": "samples", "n_resamples": RESAMPLES, "alternative": "greater", "random_state": 0}
    return float(scipy.stats.permutation_test((differences,), compute_absolute_mean, **settings).pvalue)


def _compute_permutation_p(samples: Sequence[Array], resamples: int) -> float:
    """Return the one-tailed p that the first of two independent samples has no higher mean."""

    def compute_difference(first: Array, second: Array, axis: int) -> Array:
        return first.mean(axis) - second.mean(axis)

    settings = {"n_resamples": resamples, "alternative": "greater", "random_state": 0}
    return float(scipy.stats.permutation_test(samples, compute_difference, **settings).pvalue)
