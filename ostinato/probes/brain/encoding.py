"""Cross-validated variance explained in each voxel, with and without the correction for measurement noise.

    corrected R2 = r^2 / (reliability of the response x reliability of the prediction)

r is the correlation between the predicted and the measured responses to the test sounds, both for the mean over
repeats. The prediction's reliability comes from further regressions, one on each single repeat.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ostinato.probes.brain.datasets import Array
from ostinato.probes.brain.resampling import chance_correlation
from ostinato.probes.brain.ridge import PenaltySearch, Ridge, centre, gram_matrix
from ostinato.probes.brain.splits import Split

# Voxels are fitted in blocks of this many response values: few enough for a core's cache, or enough to keep a GPU busy.
_CPU_BLOCK_VALUES = 2**17
_GPU_BLOCK_VALUES = 2**22


class Scores(NamedTuple):
    """R2 as splits x stages x voxels. Corrected values may exceed 1."""

    uncorrected: Array
    corrected: Array | None
    """None if no voxel has two repeats, and otherwise NaN for the voxels that have one."""
    training_errors: Array
    """The leave-one-out error on the training sounds above that of the best stage, as a share of their variance."""

    @property
    def training_choice(self) -> NDArray[np.int64]:
        """Splits x voxels: the stage with the least leave-one-out error on the training sounds."""
        return self.training_errors.argmin(axis=1)


class Fits(NamedTuple):
    r2: Array
    """Splits x stages x targets."""
    predictions: Array
    """Splits x stages x targets x test sounds."""
    training_choice: NDArray[np.int64]
    """As in `Scores`."""


def reliability_floor(sounds: int) -> float:
    """The smallest correlation over this many sounds that has one-tailed p < 0.05, to the paper's three decimals."""
    return round(float(chance_correlation(sounds, 0.05)), 3)


class VoxelEncoding:
    """Scores any number of models on the same responses, which are given as in `Voxels`."""

    def __init__(self, responses: Array, splits: Sequence[Split]) -> None:
        self._responses = torch.from_numpy(responses)
        self._splits = splits
        self._voxels = responses.shape[1]
        self._repeats = np.isfinite(responses[0]).sum(axis=1)
        """How many each voxel has."""

    @cached_property
    def reliability(self) -> Array:
        """The reliability of the mean response to the training sounds, as splits x voxels."""
        result = np.full((len(self._splits), self._voxels), np.nan)
        for voxels, scans in self._blocks(self._responses):
            if len(scans) == 1:
                continue
            for index, split in enumerate(self._splits):
                pairs = _pair_correlations(centre(scans[:, :, split.train], 2))
                result[index, voxels.numpy()] = _reliability(pairs, len(scans), len(split.train)).numpy()
        return result

    def score(self, stages: Sequence[NDArray[np.floating]], device: torch.device) -> Scores:
        """Each stage is sounds x units."""
        grams = [gram_matrix(torch.as_tensor(units, device=device)) for units in stages]
        responses = self._responses.to(device)
        shape = (len(self._splits), len(stages), self._voxels)
        r2, predicted_reliability = responses.new_empty(shape), responses.new_full(shape, torch.nan)
        errors = responses.new_empty(shape)
        fits = sum(map(_fits_per_voxel, self._repeats.tolist()))
        for index, split in enumerate(self._splits):
            ridges = [Ridge.decompose(gram, split) for gram in grams]
            search = PenaltySearch(ridges, fits)
            for voxels, scans in self._blocks(responses):
                r2[index, :, voxels], errors[index, :, voxels], pairs = self._score_block(scans, split, ridges, search)
                if pairs is not None:
                    predicted_reliability[index, :, voxels] = _reliability(pairs, len(scans), len(split.test))
        uncorrected = r2.cpu().numpy()
        if self._repeats.max() == 1:
            return Scores(uncorrected, None, errors.cpu().numpy())
        corrected = uncorrected / predicted_reliability.cpu().numpy() / self.reliability[:, None]
        return Scores(uncorrected, corrected, errors.cpu().numpy())

    def _blocks(self, responses: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Each block's voxels, which have equally many repeats, and their responses as repeats x voxels x sounds."""
        values = _GPU_BLOCK_VALUES
        if responses.is_cpu:
            values = min(values, _CPU_BLOCK_VALUES * torch.get_num_threads())
        for repeats in np.unique(self._repeats).tolist():
            columns = torch.as_tensor(np.flatnonzero(self._repeats == repeats), device=responses.device)
            size = max(1, values // (len(responses) * _fits_per_voxel(repeats)))
            for voxels in columns.split(size):
                yield voxels, responses.index_select(1, voxels)[:, :, :repeats].permute(2, 1, 0).contiguous()

    def _score_block(
        self, scans: Tensor, split: Split, ridges: Sequence[Ridge], search: PenaltySearch
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """r^2 and the training errors as stages x voxels, and how well the single-repeat fits' predictions agree.

        Those correlations are stages x voxels x pairs of repeats, or None with one repeat.
        """
        mean = scans.mean(0, keepdim=True)
        fitted = mean if len(scans) == 1 else torch.cat([mean, scans])
        targets = centre(fitted[:, :, split.train], 2).flatten(0, 1)
        observed = centre(mean[0][:, split.test], 1)
        correlations, pairs, penalties = [], [], search(targets)
        for ridge, best in zip(ridges, penalties, strict=True):
            predicted = (ridge.weights(targets, best.choice) @ ridge.readout).unflatten(0, (len(fitted), -1))
            correlations.append(_correlations(predicted[0], observed))
            if len(scans) > 1:
                pairs.append(_pair_correlations(predicted[1:]))
        # The fits to the mean response come first among the targets.
        errors = torch.stack([best.error[: len(observed)] for best in penalties])
        errors = ((errors - errors.amin(0)) / targets[: len(observed)].square().sum(1)).nan_to_num(0)
        return variance_explained(torch.stack(correlations)), errors, torch.stack(pairs) if pairs else None


def _fits_per_voxel(repeats: int) -> int:
    """One regression on the mean response, and for the noise correction one on each repeat."""
    return 1 if repeats == 1 else 1 + repeats


def _reliability(pairs: Tensor, repeats: int, sounds: int) -> Tensor:
    """The reliability of a mean over repeats, from the correlations between pairs of repeats on the last axis.

    The floor keeps a very noisy voxel's corrected R2 from being a division by almost 0.
    """
    r = pairs.nanquantile(0.5, dim=-1).nan_to_num(0).clamp(min=0)
    spearman_brown = repeats * r / (1 + (repeats - 1) * r)
    return spearman_brown.clamp(min=reliability_floor(sounds))


def variance_explained(correlations: Tensor) -> Tensor:
    """r^2, or 0 where r is negative or, with a constant prediction, undefined."""
    return correlations.nan_to_num(0).clamp(min=0).square()


def predict(
    stages: Sequence[NDArray[np.floating]], responses: Array, splits: Sequence[Split], device: torch.device
) -> Fits:
    """Regress a few targets that have no repeats, given as sounds x targets, on each sounds x units stage."""
    grams = [gram_matrix(torch.as_tensor(units, device=device)) for units in stages]
    by_target = torch.as_tensor(responses.T, device=device)
    r2 = by_target.new_empty(len(splits), len(stages), len(by_target))
    errors, predictions = torch.empty_like(r2), by_target.new_empty(*r2.shape, len(splits[0].test))
    for index, split in enumerate(splits):
        train_responses = by_target[:, split.train]
        targets, observed = centre(train_responses, 1), centre(by_target[:, split.test], 1)
        for stage, gram in enumerate(grams):
            ridge = Ridge.decompose(gram, split)
            errors[index, stage], best_penalties = ridge.errors(targets).min(1)
            weights = ridge.weights(targets, best_penalties)
            centred = weights @ ridge.readout
            r2[index, stage] = variance_explained(_correlations(centred, observed))
            mean_prediction = weights @ ridge.readout_mean + train_responses.mean(1)
            predictions[index, stage] = centred + mean_prediction[:, None]
    return Fits(r2.cpu().numpy(), predictions.cpu().numpy(), errors.argmin(1).cpu().numpy())


def _correlations(first: Tensor, second: Tensor) -> Tensor:
    """Pearson's r between corresponding rows, which must be centred. NaN where either row is constant."""
    return torch.linalg.vecdot(first, second) / (first.norm(dim=-1) * second.norm(dim=-1))


def _pair_correlations(repeats: Tensor) -> Tensor:
    """Pearson's r between every two repeats, as voxels x pairs. NaN where either repeat is constant.

    `repeats` is repeats x voxels x sounds, centred over the sounds.
    """
    norms = repeats.norm(dim=-1)
    by_lag = [
        torch.linalg.vecdot(repeats[lag:], repeats[:-lag]) / (norms[lag:] * norms[:-lag])
        for lag in range(1, len(repeats))
    ]
    return torch.cat(by_lag).T
