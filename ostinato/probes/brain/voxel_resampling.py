"""Each voxel's score in each resample of the sounds, for the intervals that participants can't give."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from ostinato.probes.brain import resampling
from ostinato.probes.brain.datasets import Array
from ostinato.probes.brain.encoding import Scores, predict
from ostinato.probes.brain.splits import Split, among_all_sounds

# Fewer than elsewhere, since every voxel is resampled at every checkpoint.
RESAMPLES = 400
_VOXELS_PER_BLOCK = 512


def resampled_correlations(
    stages: Sequence[NDArray[np.floating]],
    mean_responses: Array,
    choices: NDArray[np.intp],
    splits: Sequence[Split],
    device: torch.device,
) -> NDArray[np.float32]:
    """Each voxel's median test correlation, as resamples x voxels. `choices` gives its stage, as splits x voxels."""
    resamples = resampling.draw(len(mean_responses), RESAMPLES)
    correlations = np.empty((RESAMPLES, choices.shape[1]), np.float32)
    for start in range(0, choices.shape[1], _VOXELS_PER_BLOCK):
        block = slice(start, start + _VOXELS_PER_BLOCK)
        responses = mean_responses[:, block]
        predictions = np.empty((len(splits), responses.shape[1], len(splits[0].test)))
        for index, split in enumerate(splits):
            for stage in np.unique(choices[index, block]):
                voxels = choices[index, block] == stage
                fits = predict([stages[stage]], responses[:, voxels], [split], device)
                predictions[index, voxels] = fits.predictions[0, 0]
        held_out = among_all_sounds(predictions, splits)
        correlations[:, block] = resampling.median_correlations(held_out, responses.T, resamples)
    return correlations


def noise_corrections(scores: Scores, choices: NDArray[np.intp]) -> Array:
    """The factor by which the noise correction raises each voxel's correlation. It is the same in every resample.

    It is 1 without a correction, and for a voxel whose correlation is 0 in every split.
    """
    if scores.corrected is None:
        return np.ones(choices.shape[1])
    corrected, uncorrected = (
        np.take_along_axis(values, choices[:, None], axis=1)[:, 0] for values in (scores.corrected, scores.uncorrected)
    )
    return np.sqrt(np.ma.median(np.ma.divide(corrected, uncorrected), axis=0).filled(1))
