"""Finding the brain probe's stored results, and their main scores."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from ostinato.probes.brain.datasets import ALL, PAPER_SUFFIX, primary_first
from ostinato.reports.study import StoredResult, Study, headline_metrics, once_per_study
from ostinato.runs.results import BASELINE, PERMUTED

MEASURES = {
    "r2": "R²",
    "r2_uncorrected": "uncorrected R²",
    "rsa": "similarity",
    # These are main scores only in results of the older method, which has no others.
    "r2_paper": "the paper's R²",
    "r2_uncorrected_paper": "the paper's uncorrected R²",
}
BASELINE_LEGEND = "baseline (spectrotemporal)"
PERMUTED_LABEL = "permuted weights"
# What comes before the names of the jobs and metrics, for each kind of weights.
WEIGHTS = {"trained": "", PERMUTED: f"{PERMUTED}/"}
# An atlas may have hundreds of ROIs. `brain.rois` chooses among them.
MAX_ROI_PANELS = 10


class Score(NamedTuple):
    """One of a data set's main metrics."""

    job: str
    measure: str
    """A key of MEASURES."""
    component: str = ""

    @property
    def metric(self) -> str:
        return f"{self.job}/{self.measure}/{self.component}".rstrip("/")

    @property
    def stage_measure(self) -> str:
        """The measure's name for a single stage, which involves no selection."""
        return self.measure.removesuffix(PAPER_SUFFIX)

    @property
    def title(self) -> str:
        measure = f"{self.component} {MEASURES[self.measure]}".strip()
        return f"{dataset_name(self.job)}: {measure}"


def dataset_name(job: str) -> str:
    return job.rpartition("/")[2]


@once_per_study
def main_scores(study: Study) -> list[Score]:
    """The voxel data sets' scores, and then the components'."""
    scores = []
    for job in study.jobs("brain/*"):
        for metric in headline_metrics(study.final(job)[0].record):
            measure, _, component = metric.removeprefix(f"{job}/").partition("/")
            if measure in MEASURES:
                scores.append(Score(job, measure, component))
    return sorted(scores, key=lambda score: bool(score.component))


def score_label(scores: Iterable[Score]) -> str:
    """The label of an axis that shows these scores and no others."""
    labels = {"Similarity (Spearman)" if score.measure == "rsa" else "Variance explained (R²)" for score in scores}
    return labels.pop() if len(labels) == 1 else "Variance explained (R²) or similarity (Spearman)"


def interval_metric(metric: str, end: str) -> str:
    """The name of the `low` or `high` end of a metric's interval: r2_low for r2, and r2_low/speech for r2/speech."""
    name, count = re.subn(r"^((?:[^/]+/)?brain/[^/]+/r2(?:_paper)?)(/[^/]+)$", rf"\1_{end}\2", metric)
    return name if count else f"{metric}_{end}"


def references(study: Study, score: Score) -> dict[str, float]:
    """The baseline's score and the noise ceiling, or NaN for each that wasn't measured."""
    baseline = study.baseline(score.job)
    ceiling = study.final(score.job)[0].value(f"{score.job}/rsa_ceiling") if score.measure == "rsa" else np.nan
    return {"baseline": baseline.value(f"{BASELINE}/{score.metric}") if baseline else np.nan, "ceiling": ceiling}


def stage_scores(stored: StoredResult, score: Score) -> pd.DataFrame:
    """Each `stage`'s `value`, with `low` and `high` where they are stored and otherwise NaN."""
    stages = stored.tables["stages"]
    is_wanted = stages["component"] == score.component if score.component else stages["roi"] == ALL
    names = {score.stage_measure: "value", f"{score.stage_measure}_low": "low", f"{score.stage_measure}_high": "high"}
    return stages[is_wanted].rename(columns=names).reindex(columns=["stage", *names.values()])


def jobs_with_table(study: Study, table: str) -> list[str]:
    return [job for job in study.jobs("brain/*") if table in study.final(job)[0].tables]


def final_of_first_seeds(study: Study, job: str) -> list[StoredResult]:
    """The last result of each model's first seed."""
    firsts: dict[str, StoredResult] = {}
    for stored in study.final(job):
        firsts.setdefault(stored.run.model, stored)
    return list(firsts.values())


def final_with_best_stage(study: Study, job: str) -> list[StoredResult]:
    """The last results of the models that have several stages, and so a best one."""
    return [stored for stored in study.final(job) if f"{job}/best_stage_position" in stored.record["metrics"]]


def shown_rois(stored: StoredResult) -> list[str]:
    """The ROIs that get a panel of their own, with primary cortex first."""
    return primary_first(set(stored.table("rois")["roi"]) - {ALL})[:MAX_ROI_PANELS]


def model_title(model: str, weights: str) -> str:
    return f"{model}, permuted" if weights == PERMUTED else model
