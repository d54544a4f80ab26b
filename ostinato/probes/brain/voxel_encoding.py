"""The encoding analysis of a voxel data set: each voxel's score and best stage, and their medians by group."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from ostinato.models.base import Activations
from ostinato.probes.brain import resampling, selection, voxel_resampling
from ostinato.probes.brain.datasets import PAPER_SUFFIX, Array, Voxels
from ostinato.probes.brain.encoding import Scores, VoxelEncoding
from ostinato.probes.brain.groups import GroupScores, VoxelGroups
from ostinato.probes.brain.splits import Split
from ostinato.probes.brain.tables import long_table


class EncodingAnalysis:
    def __init__(self, data: Voxels, groups: VoxelGroups, splits: Sequence[Split], details: bool) -> None:
        self._labels, self._groups, self._splits, self._details = data.labels, groups, splits, details
        self._data = data
        self._encoding = VoxelEncoding(data.responses, splits)
        self.score_name = "r2" if data.responses.shape[2] > 1 else "r2_uncorrected"
        """The main metric. The noise correction needs at least two repeats."""
        self.scores_with_intervals = (self.score_name, f"{self.score_name}{PAPER_SUFFIX}")

    def evaluate(self, activations: Activations, device: torch.device) -> GroupScores:
        stages = list(activations)
        scores = self._encoding.score(list(activations.values()), device)
        by_split = {"r2_uncorrected": scores.uncorrected}
        if scores.corrected is not None:
            by_split = {"r2": scores.corrected} | by_split

        by_voxel = {}
        for name, values in by_split.items():
            by_voxel[name] = selection.nested_score(values, scores.training_choice)
            by_voxel[f"{name}{PAPER_SUFFIX}"] = selection.select_on_other_splits(values).scores.mean(axis=0)
        by_stage_and_voxel = selection.capped_median(by_split[self.score_name])
        ranking_scores = by_stage_and_voxel.copy()
        # A voxel with one repeat, among voxels with more, has only its uncorrected scores to choose a stage by.
        is_uncorrected = np.isnan(by_stage_and_voxel[0])
        ranking_scores[:, is_uncorrected] = selection.capped_median(scores.uncorrected[:, :, is_uncorrected])
        best_stages, is_tied = selection.best_stage(ranking_scores)
        by_voxel["best_stage_position"] = selection.position(best_stages, len(stages))

        by_group_and_stage = self._groups.medians(by_stage_and_voxel)
        by_group = {name: self._groups.medians(values) for name, values in by_voxel.items()}
        by_group["best_stage_tied"] = np.array([is_tied[voxels].mean() for voxels in self._groups.members])
        leave_one_out = f"{self.score_name}_leave_one_out"
        by_group[leave_one_out] = self._score_at_others_training_choice(by_split[self.score_name], scores)
        by_group[f"{leave_one_out}{PAPER_SUFFIX}"] = self._leave_one_participant_out(by_group_and_stage)

        voxels = self._labels.assign(**{name: values.astype(np.float32) for name, values in by_voxel.items()})
        voxels = voxels.assign(best_stage=np.array(stages)[best_stages], best_stage_tied=is_tied)
        if scores.corrected is not None:
            voxels["reliability"] = np.median(self._encoding.reliability, axis=0).astype(np.float32)
        tables = {"voxels": voxels, "voxel_stages": self._voxel_stages_table(stages, by_stage_and_voxel)}
        has_one_participant = self._labels["participant"].nunique() == 1
        if has_one_participant or "voxel_name" in self._labels:
            correlations = self._resampled_correlations(activations, scores, best_stages, device)
            correlations[:, is_uncorrected] = np.nan
            tables["voxels"] = voxels.assign(**self._voxel_intervals(by_voxel, correlations, len(stages)))
            if has_one_participant:
                tables["sound_resamples"] = self._sound_resamples_table(by_group, correlations)
        if self._details:
            axes = {"split": range(len(self._splits)), "stage": stages, "voxel": voxels["voxel"]}
            tables["voxel_splits"] = long_table(axes, **by_split)
        return GroupScores(by_group, by_group_and_stage, tables, [])

    def _score_at_others_training_choice(self, by_split: Array, scores: Scores) -> Array:
        """Return each group's score at the stage with the least training error in the others' same ROI, split by split.

        `by_split` is splits x stages x voxels.
        """
        groups, splits = self._groups, np.arange(len(by_split))
        errors = np.array([scores.training_errors[:, :, voxels].mean(axis=2) for voxels in groups.members])
        group_scores = np.full(len(groups), np.nan)
        for group, voxels in enumerate(groups.members):
            is_other = (groups.rois == groups.rois[group]) & (np.arange(len(groups)) != group)
            if is_other.any():
                stages = errors[is_other].mean(axis=0).argmin(axis=1)
                by_voxel = selection.capped_median(by_split[splits, stages][:, voxels])
                group_scores[group] = pd.Series(by_voxel).dropna().median()
        return group_scores

    def _leave_one_participant_out(self, by_group_and_stage: Array) -> Array:
        """The paper's score of each group at the stage that is best for the same ROI in the other participants.

        Those participants heard the same test sounds, so a stage that suits their shared response by luck gains.
        """
        scores = np.full(len(self._groups), np.nan)
        has_scores = ~np.isnan(by_group_and_stage[:, 0])
        for roi in pd.unique(self._groups.rois[has_scores]):
            in_roi = has_scores & (self._groups.rois == roi)
            scores[in_roi] = selection.select_on_other_participants(by_group_and_stage[in_roi].T)
        return scores

    def _resampled_correlations(
        self, activations: Activations, scores: Scores, best_stages: NDArray[np.intp], device: torch.device
    ) -> Array:
        """Each voxel's correlation, with its noise correction, as resamples of the sounds x voxels."""
        correlations = voxel_resampling.resampled_correlations(
            list(activations.values()), self._data.mean_responses(), best_stages, self._splits, device
        )
        return correlations * voxel_resampling.noise_corrections(scores, best_stages)

    def _voxel_intervals(
        self, by_voxel: dict[str, Array], correlations: Array, stages: int
    ) -> dict[str, NDArray[np.float32]]:
        """The columns with the ends of each voxel's interval over sounds."""
        columns, sound_count = {}, len(self._data.sounds)
        for name in self.scores_with_intervals:
            resampled = resampling.resampled_r2(by_voxel[name], correlations)
            gain = resampling.selection_gain(by_voxel, name)
            ends = resampling.r2_interval(resampled, by_voxel["r2_uncorrected_paper"], sound_count, stages, gain)
            columns[f"{name}_low"], columns[f"{name}_high"] = ends.astype(np.float32)
        return columns

    def _sound_resamples_table(self, by_group: dict[str, Array], correlations: Array) -> pd.DataFrame:
        """The one participant's scores in each ROI and resample. `correlations` is resamples x voxels."""
        medians = self._groups.medians(correlations).T
        columns = {name: resampling.resampled_r2(by_group[name], medians) for name in self.scores_with_intervals}
        return long_table({"resample": range(len(medians)), "roi": self._groups.rois}, **columns)

    def _voxel_stages_table(self, stages: list[str], by_stage_and_voxel: Array) -> pd.DataFrame:
        columns = [f"stage/{stage}" for stage in stages]
        scores = pd.DataFrame(by_stage_and_voxel.T.astype(np.float32), columns=columns)
        return pd.concat([self._labels.filter(["voxel", "voxel_name"]), scores], axis=1)
