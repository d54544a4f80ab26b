"""A bootstrap over sounds: how much a score would vary if the experiment had used other sounds.

The splits share their sounds, so the spread of a score over splits is far too small a measure of that. Here each
resample draws the sounds once, with replacement, and every split counts a sound as often as it was drawn. The fits are
not repeated. The splits are drawn with replacement too, which adds the luck of the training sets.

The draws are seeded, so the resamples of two models on the same sounds are paired.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray
from scipy.spatial.distance import squareform

from ostinato.probes.brain.datasets import PAPER_SUFFIX, Array
from ostinato.probes.brain.splits import SPLITS, Split
from ostinato.probes.confidence import CONFIDENCE

INTERVAL_RESAMPLES = 1_000


class Resamples(NamedTuple):
    sound_counts: Array
    """Resamples x sounds: how often each sound was drawn."""
    drawn_splits: NDArray[np.int64]
    """SPLITS x resamples: the numbers of the splits that were drawn."""


@lru_cache(maxsize=4)
def draw(sounds: int, resamples: int = INTERVAL_RESAMPLES) -> Resamples:
    """Callers share the arrays, and must not change them."""
    generator = np.random.default_rng(0)
    sound_counts = generator.multinomial(sounds, np.full(sounds, 1 / sounds), resamples).astype(float)
    return Resamples(sound_counts, generator.integers(SPLITS, size=(SPLITS, resamples)))


def held_out_correlations(predicted: Array, observed: Array, resamples: Resamples) -> Array:
    """Pearson's r on the test sounds of each drawn split, as SPLITS x resamples x targets.

    `predicted` is splits x targets x sounds, with NaN for a split's training sounds. `observed` is targets x sounds.
    """
    by_split = []
    for predictions in predicted:
        is_tested = ~np.isnan(predictions[0])
        counts = resamples.sound_counts[:, is_tested]
        # The shift makes the variance of a constant exactly 0.
        x, y = (values[:, is_tested] - values[:, is_tested][:, :1] for values in (predictions, observed))
        sums = (counts @ term.T for term in (x, y, x * x, y * y, x * y))
        by_split.append(_pearson(counts.sum(axis=1, keepdims=True), *sums))
    return _of_drawn_splits(by_split, resamples)


def median_correlations(predicted: Array, observed: Array, resamples: Resamples) -> Array:
    """The median over splits of `held_out_correlations`, as resamples x targets."""
    return np.median(held_out_correlations(predicted, observed, resamples), axis=0)


def rdm_correlations(first: Array, second: Array, splits: Sequence[Split], resamples: Resamples) -> Array:
    """Pearson's r between two RDMs on the test sounds of each drawn split, as SPLITS x resamples.

    Give the RDMs' ranks for Spearman's. A pair of sounds counts by the product of their counts, and a sound is never
    paired with its own copy.
    """
    matrices, by_split = (squareform(first), squareform(second)), []
    for split in splits:
        counts = resamples.sound_counts[:, split.test]
        x, y = (matrix[np.ix_(split.test, split.test)] for matrix in matrices)
        terms = (1 - np.eye(len(x)), x, y, x * x, y * y, x * y)
        by_split.append(_pearson(*(((counts @ term) * counts).sum(axis=1) for term in terms)))
    return _of_drawn_splits(by_split, resamples)


def _of_drawn_splits(by_split: list[Array], resamples: Resamples) -> Array:
    return np.array(by_split)[resamples.drawn_splits, np.arange(len(resamples.sound_counts))]


def recentred(correlation: float | Array, resampled: Array) -> Array:
    """The resampled correlations, whose first axis is the resample, shifted so that their median is `correlation`.

    The resamples are of one stage, while a reported score may average over several choices of stage.
    """
    return correlation + resampled - np.median(resampled, axis=0)


def resampled_r2(r2: float | Array, resampled_correlations: Array) -> Array:
    """The score `r2` in each resample. As in the score, a negative correlation gives 0, and the most is 1."""
    return np.clip(recentred(np.sqrt(r2), resampled_correlations), 0, 1) ** 2


def interval(resampled_scores: Array) -> Array:
    """The lower and the upper end of the central 95% of the resamples, which are the first axis."""
    return np.quantile(resampled_scores, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=0)


def selection_gain(scores: Any, name: str) -> Array:
    """How much of the correlation behind the score `name` is owed to choosing the best stage on the test sounds.

    `scores` has a column or entry for each score. Only a paper's score gains, and by how much is known only beside
    the nested score.
    """
    nested_name = name.removesuffix(PAPER_SUFFIX)
    nested = scores[nested_name if nested_name in scores else name]
    return np.sqrt(np.asarray(scores[name], float)) - np.sqrt(np.asarray(nested, float))


def without_gain(r2: Array, gain: float | Array) -> Array:
    """R2 with its correlation lowered by `gain`."""
    return np.maximum(np.sqrt(r2) - gain, 0) ** 2


def r2_interval(
    resampled_scores: Array, best_stage_r2: float | Array, sounds: int, stages: int, gain: float | Array = 0.0
) -> Array:
    """`interval` for an R2 of a model with this many stages, widened where the score is weak or has a selection gain.

    The lower end is lowered by `gain`. It is 0 unless `best_stage_r2`, which has no noise correction, is more than the
    best of that many chance correlations. A fit that predicts a constant scores 0 in every resample, which does not
    prove a true 0, so the upper end is never below the chance level.
    """
    low, high = interval(resampled_scores)
    low = without_gain(low, np.maximum(gain, 0))
    could_be_luck = best_stage_r2 <= compute_chance_r2(sounds, stages)
    return np.array([low * ~np.asarray(could_be_luck), np.maximum(high, compute_chance_r2(sounds))])


def compute_chance_r2(sound_count: int, stage_count: int = 1) -> float:
    """Return the R2 that the best of `stage_count` chance correlations exceeds as often as one tail of an interval."""
    return chance_correlation(sound_count, (1 - CONFIDENCE) / 2 / stage_count) ** 2


def chance_correlation(sounds: int, p: float) -> float:
    """The correlation over this many sounds that chance exceeds with probability p."""
    t = scipy.special.stdtrit(sounds - 2, 1 - p)
    return t / np.sqrt(sounds - 2 + t**2)


def _pearson(n: Array, sum_x: Array, sum_y: Array, sum_xx: Array, sum_yy: Array, sum_xy: Array) -> Array:
    """r from weighted sums, or 0 where x or y is constant."""
    covariance = n * sum_xy - sum_x * sum_y
    scale = np.sqrt(np.maximum((n * sum_xx - sum_x**2) * (n * sum_yy - sum_y**2), 0))
    return np.divide(covariance, scale, out=np.zeros_like(covariance), where=scale > 0)
