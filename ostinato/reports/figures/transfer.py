"""The transfer probe's figure."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import scipy

from ostinato.probes.confidence import CONFIDENCE, critical_t
from ostinato.reports.figures import lines
from ostinato.reports.figures.drawing import LIMIT, legend, looks, panels
from ostinato.reports.figures.exhibit import Exhibit
from ostinato.reports.study import MODEL, StoredResult, Study


def transfer(study: Study) -> Exhibit | None:
    data = pd.DataFrame(row for job in study.jobs("transfer/*") for stored in study.final(job) for row in _rows(stored))
    if data.empty:
        return None
    groups, model_looks = list(data.groupby("dataset", sort=False)), looks(study.models)
    titles = [str(name) for name, _ in groups]
    figure, grid = panels(titles, "Stage of the model", "Accuracy (share correct)", sharey=True)
    for axes, (_, rows) in zip(grid, groups, strict=True):
        lines.by_stage(axes, rows, model_looks)
        axes.axhline(rows["chance"].iloc[0], **LIMIT)
    legend(figure, {name: model_looks[name] for name in data[MODEL].unique()} | {"chance": LIMIT})
    caption = (
        f"How well a linear classifier on each stage labels held-out clips{study.at_last_checkpoint}. "
        f"{lines.spread_caption(data, 'test clips or over folds, whichever is wider')}"
    )
    return Exhibit("Transfer by stage", caption, data, figure)


def _rows(stored: StoredResult) -> Iterator[dict[str, Any]]:
    """A row for each stage's accuracy."""
    job, prefix = stored.job, f"{stored.job}/accuracy/"
    folds = dict(iter(stored.tables["accuracy"].groupby("stage"))) if "accuracy" in stored.tables else {}
    for name in stored.record["metrics"]:
        if name.startswith(prefix):
            stage, accuracy = name.removeprefix(prefix), stored.value(name)
            low, high = _interval(accuracy, folds[stage]) if stage in folds else (np.nan, np.nan)
            values = {"value": accuracy, "low": low, "high": high, "chance": stored.value(f"{job}/chance")}
            yield stored.origin | {"dataset": job.removeprefix("transfer/"), "stage": stage} | values


def _interval(accuracy: float, folds: pd.DataFrame) -> tuple[float, float]:
    """Wilson's interval over clips, widened to Student's over folds: clips of one recording are not independent."""
    clips = int(folds["test_clips"].sum())
    low, high = scipy.stats.binomtest(round(accuracy * clips), clips).proportion_ci(CONFIDENCE, "wilson")
    if len(folds) > 1:
        half_width = critical_t(len(folds)) * folds["accuracy"].sem()
        low, high = min(low, accuracy - half_width), max(high, accuracy + half_width)
    return max(low, 0), min(high, 1)
