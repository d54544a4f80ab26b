"""Encoding and RSA of one voxel data set, as metrics and tables by stage, participant and ROI."""

from functools import cached_property

import pandas as pd
import torch

from ostinato.models.base import Activations
from ostinato.probes.brain import intervals
from ostinato.probes.brain.datasets import ALL, Voxels
from ostinato.probes.brain.dimensionality import dimensionalities, stage_dimensionalities
from ostinato.probes.brain.groups import VoxelGroups
from ostinato.probes.brain.splits import make_splits
from ostinato.probes.brain.summaries import summarise_voxels
from ostinato.probes.brain.voxel_encoding import EncodingAnalysis
from ostinato.probes.brain.voxel_rsa import RsaAnalysis
from ostinato.probes.jobs import Result


class VoxelAnalysis:
    """Scores any number of models. What depends only on the brain data is computed for the first model, and kept."""

    def __init__(self, data: Voxels, rois: list[str], details: bool = False) -> None:
        splits = make_splits(len(data.sounds))
        self._data = data
        self._groups = VoxelGroups(data.labels, rois)
        self._encoding = EncodingAnalysis(data, self._groups, splits, details)
        self._rsa = RsaAnalysis(data, self._groups, splits, details)
        self.score_name = self._encoding.score_name

    def evaluate(self, activations: Activations, device: torch.device) -> Result:
        """The metrics' names lack the prefix brain/DATASET/, as in roi/Primary/r2."""
        encoding, rsa = self._encoding.evaluate(activations, device), self._rsa.evaluate(activations, device)

        by_group = encoding.by_group | rsa.by_group
        participants = self._groups.table.assign(**by_group)
        roi_means = participants.groupby("roi", sort=False)[list(by_group)].mean()

        by_stage = {self.score_name: encoding.by_group_and_stage.ravel(), "rsa": rsa.by_group_and_stage.ravel()}
        stages = pd.Series(list(activations), name="stage")
        participant_stages = self._groups.table[["roi", "participant"]].merge(stages, how="cross").assign(**by_stage)
        stage_means = participant_stages.groupby(["roi", "stage"], sort=False)[list(by_stage)].mean()

        tables = {
            "participants": participants,
            "participant_stages": participant_stages,
            "rois": roi_means.reset_index(),
            "stages": stage_means.reset_index(),
            "sounds": pd.DataFrame({"sound": self._data.sounds, "category": self._data.categories}),
        }
        metrics = self._metrics(roi_means, stage_means.loc[ALL])
        metrics |= stage_dimensionalities(activations, device) | self._data_dimensionalities
        tables |= encoding.tables | rsa.tables
        for score in self._encoding.scores_with_intervals:
            metrics |= summarise_voxels(tables, score)
        metrics["rsa_low"], metrics["rsa_high"] = intervals.of_voxels(tables, "rsa")
        return Result(metrics, tables, [*self._data.notes, *rsa.notes])

    @cached_property
    def _data_dimensionalities(self) -> dict[str, float]:
        """Of all participants' voxels together, after averaging repeats."""
        values = dimensionalities(self._data.mean_responses(), torch.device("cpu"))
        return {f"data/{name}": value for name, value in values.items()}

    def _metrics(self, roi_means: pd.DataFrame, stage_means: pd.DataFrame) -> dict[str, float]:
        if len(stage_means) == 1:
            # A model with one stage has no best stage.
            roi_means = roi_means.drop(columns=roi_means.filter(like="best_stage").columns)
        metrics = roi_means.loc[ALL].to_dict()
        given_by_roi = ["best_stage_position", "rsa_best_stage_position"]
        for roi, means in roi_means.drop(index=ALL).filter(given_by_roi).iterrows():
            metrics |= {f"roi/{roi}/{name}": mean for name, mean in means.items()}
        for stage, means in stage_means.iterrows():
            metrics |= {f"stage/{stage}/{name}": mean for name, mean in means.items()}
        return metrics
