"""Summaries of a measure over a condition's independent draws."""

from collections.abc import Iterable
from math import nan, sqrt

import numpy as np
from numpy.typing import ArrayLike

from ostinato.probes.confidence import critical_t
from ostinato.probes.structure.trials import Measure, Surprises, known_surprises

PERMUTATIONS = 9999


def interval(values: Iterable[float]) -> tuple[float, float, float]:
    """The mean of the values that aren't NaN, and the lower and upper ends of its Student's t interval."""
    known = np.array([value for value in values if not np.isnan(value)])
    if len(known) < 2:
        return nan, nan, nan
    mean = float(known.mean())
    half_width = float(critical_t(len(known)) * known.std(ddof=1) / sqrt(len(known)))
    return mean, mean - half_width, mean + half_width


def rank_correlation(first: ArrayLike, second: ArrayLike) -> tuple[float, float]:
    """Spearman's rho over the pairs without NaN, and its two-sided p. Both are NaN for under three pairs, or all ties.

    p is from permutations, since the usual approximation gives 0 for any three conditions that are in order.
    """
    from scipy.stats import PermutationMethod, pearsonr, rankdata

    pairs = np.array([first, second], float)
    ranks = rankdata(pairs[:, ~np.isnan(pairs).any(axis=0)], axis=1)
    if ranks.shape[1] < 3 or not np.ptp(ranks, axis=1).all():
        return nan, nan
    result = pearsonr(*ranks, method=PermutationMethod(PERMUTATIONS, random_state=0))
    return float(np.corrcoef(ranks)[0, 1]), float(result.pvalue)


def d_prime(measures: list[Measure], surprises: Surprises) -> float:
    """The mean surprise at deviants minus that at standards, divided by their pooled standard deviation."""
    measures = [measure for measure in measures if measure.has_pairs]
    deviant = np.array([value for measure in measures for value in known_surprises(measure.plus, surprises)])
    standard = np.array([value for measure in measures for value in known_surprises(measure.minus, surprises)])
    if min(len(deviant), len(standard)) < 2:
        return nan
    sum_of_squares = deviant.var() * len(deviant) + standard.var() * len(standard)
    pooled_sd = sqrt(sum_of_squares / (len(deviant) + len(standard) - 2))
    return float((deviant.mean() - standard.mean()) / pooled_sd) if pooled_sd else nan
