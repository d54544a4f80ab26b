"""The score of each voxel or electrode that the user has named."""

import numpy as np
import pandas as pd

from ostinato.reports.figures import dots, drawing
from ostinato.reports.figures.brain.results import BASELINE_LEGEND, Score, dataset_name, main_scores, score_label
from ostinato.reports.figures.exhibit import Exhibit
from ostinato.reports.study import StoredResult, Study, stack
from ostinato.runs.results import BASELINE

MAX_SHOWN, MAX_INCHES = 40, 9
_KEPT_AT_EACH_END = 10


def named_voxels(study: Study) -> Exhibit | None:
    scores = [score for score in main_scores(study) if not score.component and score.measure != "rsa"]
    scores = [score for score in scores if "voxel_name" in study.final(score.job)[0].tables["voxels"]]
    data = stack(
        (
            stored.origin | {"dataset": dataset_name(score.job), "measure": score.measure},
            _named(stored, score, study.baseline(score.job)),
        )
        for score in scores
        for stored in study.final(score.job)
    )
    if data.empty:
        return None
    by_dataset, marks = dict(iter(data.groupby("dataset", sort=False))), dots.model_marks(study, data)
    row_inches = max(dots.row_inches(rows, "voxel") for rows in by_dataset.values())
    count = max(1, min(MAX_SHOWN, int(MAX_INCHES / row_inches)))
    shown = [_sample_by_rank(rows, count) for rows in by_dataset.values()]
    inches = (4.4, dots.panel_inches(shown, "voxel"))
    figure, grid = drawing.panels(list(by_dataset), score_label(scores), "", 2, inches, sharex=True, fixed_height=True)
    for axes, rows in zip(grid, shown, strict=True):
        dots.draw_reference(axes, dots.draw(axes, rows.astype({"voxel": str}), "voxel", marks), BASELINE)
        names = [f"{voxel.participant}: {voxel.voxel_name}" for voxel in rows.drop_duplicates("voxel").itertuples()]
        axes.set_yticklabels(map(_shortened, names), fontsize=drawing.small_points())
    drawing.legend(figure, marks | ({BASELINE_LEGEND: dots.REFERENCE_MARK} if data[BASELINE].notna().any() else {}))
    sentences = [f"A row is one voxel or electrode, named after its participant. A mark is one {study.one_run}."]
    if data["low"].notna().any():
        sentences.append("A bar is the 95% interval over sounds.")
    if sum(map(len, shown)) < len(data):
        sentences.append(f"{count} are drawn, at even steps from the best predicted to the worst.")
    sentences.append("The CSV has every voxel, with its best stage.")
    return Exhibit("Scores by voxel or electrode", " ".join(sentences), data, figure)


def _named(stored: StoredResult, score: Score, baseline: StoredResult | None) -> pd.DataFrame:
    voxels = stored.tables["voxels"].dropna(subset="voxel_name")
    # Results that an earlier version stored have no intervals.
    ends = {end: voxels.get(f"{score.measure}_{end}", np.nan) for end in ("low", "high")}
    of_baseline = (
        voxels["voxel"].map(baseline.tables["voxels"].set_index("voxel")[score.measure]) if baseline else np.nan
    )
    rows = voxels[["voxel", "participant", "voxel_name", "roi", "best_stage"]]
    return rows.assign(value=voxels[score.measure], **ends, **{BASELINE: of_baseline})


def _sample_by_rank(rows: pd.DataFrame, count: int) -> pd.DataFrame:
    """Return the rows of up to `count` voxels at evenly spaced ranks of the mean score, with the best first."""
    ranked = rows.groupby("voxel")["value"].mean().sort_values(ascending=False).index
    sample = ranked[np.linspace(0, len(ranked) - 1, min(count, len(ranked))).round().astype(int)]
    return rows[rows["voxel"].isin(sample)].sort_values("voxel", key=sample.get_indexer, kind="stable")


def _shortened(name: str) -> str:
    """A long name loses its middle, since each has only one line."""
    if len(name) <= 2 * _KEPT_AT_EACH_END + 4:
        return name
    return f"{name[:_KEPT_AT_EACH_END]}…{name[-_KEPT_AT_EACH_END:]}"
