"""RSA of a voxel data set: each group's representational dissimilarity matrix (RDM) against each stage's."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from ostinato.errors import InputError
from ostinato.models.base import Activations
from ostinato.probes.brain import rsa, selection
from ostinato.probes.brain.datasets import ALL, Array, Voxels, first_few
from ostinato.probes.brain.groups import GroupScores, VoxelGroups
from ostinato.probes.brain.splits import Split
from ostinato.probes.brain.tables import pair_table

# The limit on the brain data's RDMs, which are kept in memory in float64.
MAX_RDM_GB = 4


class _BrainRdms(NamedTuple):
    ranks: Array
    """Groups x pairs of sounds: the `standard_ranks` of each group's RDM over all sounds."""
    roi_means: dict[str, Array]
    """Each ROI's RDM, averaged over participants."""
    whole_participants: NDArray[np.intp]
    """The groups that hold all of a participant's voxels and have an RDM. Only these are cross-validated."""
    cross_validation: rsa.CrossValidatedRsa


class RsaAnalysis:
    def __init__(self, data: Voxels, groups: VoxelGroups, splits: Sequence[Split], details: bool) -> None:
        self._data, self._groups, self._splits, self._details = data, groups, splits, details
        self._check_memory()

    def evaluate(self, activations: Activations, device: torch.device) -> GroupScores:
        stages, brain = np.array(list(activations)), self._brain_rdms
        stage_rdms = np.array([rsa.full_rdm(units, device) for units in activations.values()])
        stage_ranks = rsa.standard_ranks(stage_rdms)
        by_group_and_stage = brain.ranks @ stage_ranks.T

        best_stages, _ = selection.best_stage(by_group_and_stage.T)
        positions = selection.position(best_stages, len(stages))
        positions[np.isnan(by_group_and_stage).all(axis=1)] = np.nan
        scores, ceilings = np.full((2, len(self._groups)), np.nan)
        similarities = brain.cross_validation.score(list(activations.values()), device)
        scores[brain.whole_participants] = similarities.cross_validated()
        ceilings[brain.whole_participants] = brain.cross_validation.ceiling
        by_group = {"rsa": scores, "rsa_ceiling": ceilings, "rsa_best_stage_position": positions}

        summed_over_participants = by_group_and_stage[brain.whole_participants].sum(axis=0)
        most_similar, _ = selection.best_stage(summed_over_participants[:, None])
        stored_stages = range(len(stages)) if self._details else most_similar
        rdms = {f"roi/{roi}": rdm for roi, rdm in brain.roi_means.items()}
        rdms |= {f"stage/{stages[index]}": stage_rdms[index] for index in stored_stages}

        notes = self._notes(stages_without_rdm=stages[np.isnan(stage_ranks[:, 0])])
        return GroupScores(by_group, by_group_and_stage, {"rdms": pair_table(self._data.sounds, rdms)}, notes)

    def _notes(self, stages_without_rdm: NDArray[np.str_]) -> list[str]:
        notes = []
        cause = f"no variance or fewer than {rsa.MIN_PATTERN_SIZE}"
        groups_without_rdm = self._groups.table[np.isnan(self._brain_rdms.ranks[:, 0])]
        if len(groups_without_rdm):
            names = [
                f"{group.participant}" if group.roi == ALL else f"{group.participant} in ROI {group.roi}"
                for group in groups_without_rdm.itertuples()
            ]
            notes.append(f"In {self._data.name}, RSA leaves out participants with {cause} voxels: {first_few(names)}.")
        if len(stages_without_rdm):
            notes.append(
                f"In {self._data.name}, RSA leaves out stages with {cause} units: {first_few(stages_without_rdm)}."
            )
        return notes

    @cached_property
    def _brain_rdms(self) -> _BrainRdms:
        mean_responses = self._data.mean_responses()
        patterns = [mean_responses[:, voxels] for voxels in self._groups.members]
        rdms = np.array([rsa.full_rdm(pattern, torch.device("cpu")) for pattern in patterns])
        has_rdm, rois = np.isfinite(rdms).all(axis=1), self._groups.rois
        roi_means = {roi: rdms[has_rdm & (rois == roi)].mean(axis=0) for roi in pd.unique(rois[has_rdm])}
        whole_participants = np.flatnonzero(has_rdm & (rois == ALL))
        cross_validation = rsa.CrossValidatedRsa([patterns[group] for group in whole_participants], self._splits)
        return _BrainRdms(rsa.standard_ranks(rdms), roi_means, whole_participants, cross_validation)

    def _check_memory(self) -> None:
        sounds, participants = len(self._data.sounds), self._data.labels["participant"].nunique()
        # The RDMs of a split's two halves together hold half as many pairs as an RDM over all sounds.
        full_rdms = len(self._groups) + len(self._splits) / 2 * participants
        gigabytes = 8 * full_rdms * math.comb(sounds, 2) / 1e9
        if gigabytes > MAX_RDM_GB:
            rois = len(set(self._groups.rois) - {ALL})
            raise InputError(
                f"The dissimilarities of {sounds:,} sounds, for each participant and each of {rois} "
                f"ROIs, would take {gigabytes:,.1f} GB, and the limit is {MAX_RDM_GB} GB. "
                "Choose fewer ROIs with brain.rois, or save fewer sounds or participants."
            )
