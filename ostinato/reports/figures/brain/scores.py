"""The main scores beside the baseline and the noise ceiling: at the end, over training, and by stage."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ostinato.probes.brain import intervals
from ostinato.probes.brain.datasets import ALL
from ostinato.reports.figures import dots, drawing, lines
from ostinato.reports.figures.brain import estimates
from ostinato.reports.figures.brain.results import (
    BASELINE_LEGEND,
    PERMUTED_LABEL,
    Score,
    interval_metric,
    main_scores,
    references,
    score_label,
    stage_scores,
)
from ostinato.reports.figures.drawing import LIMIT, REFERENCE, Look, legend, looks, panels
from ostinato.reports.figures.exhibit import Exhibit
from ostinato.reports.study import MODEL, StoredResult, Study, stack
from ostinato.runs.results import PERMUTED

# The label and the look of each column that is drawn as a straight line.
_REFERENCES = {"baseline": (BASELINE_LEGEND, REFERENCE), "ceiling": ("noise ceiling", LIMIT)}
_MAX_STAGES_NAMED = 2
# With a score above this, the axis goes on to 1. A narrow panel would otherwise have ticks only at 0 and 0.5.
_NEAR_ONE = 0.6


def brain_scores(study: Study) -> Exhibit | None:
    data = estimates.final_scores(study)
    if data.empty:
        return None
    by_score, marks = dict(iter(data.groupby("score", sort=False))), dots.model_marks(study, data)
    height = 0.45 + len(marks) * (max(dots.row_inches(rows, MODEL) for rows in by_score.values()) + 0.3)
    label, columns = score_label(main_scores(study)), _columns(len(by_score))
    figure, grid = panels(
        list(by_score), label, "", columns, (2.3, height), 1.5, sharex=True, sharey=True, fixed_height=True
    )
    for axes, rows in zip(grid, by_score.values(), strict=True):
        drawn = dots.draw(axes, rows, MODEL, marks, list(marks), fill=0.55, label_inches=1.5)
        for model, runs in drawn.groupby(MODEL, sort=False):
            within = runs["value"] - runs["sem_within"], runs["value"] + runs["sem_within"]
            axes.hlines(runs["y"], *within, marks[str(model)]["color"], linewidth=2.5 * drawing.scale())
            _name_best_stages(axes, runs[runs["weights"] != PERMUTED], list(marks).index(model))
        _draw_references(axes, rows, vertical=True)
    if data["value"].max() > _NEAR_ONE:
        grid[0].set_xlim(right=max(1, grid[0].get_xlim()[1]))
    entries = {"trained weights": dots.GREY_MARK, PERMUTED_LABEL: dots.GREY_MARK | dots.HOLLOW}
    entries = (entries if (data["weights"] == PERMUTED).any() else {}) | _reference_entries(data)
    if entries:
        legend(figure, entries)
    return Exhibit("Scores beside their controls", _scores_caption(study, data), data, figure)


def _name_best_stages(axes: Axes, runs: pd.DataFrame, row: int) -> None:
    """Writes the seeds' best stages at the top of their row."""
    if stages := list(runs["best_stage"].dropna().unique()):
        text = ", ".join(stages[:_MAX_STAGES_NAMED]) + (", …" if len(stages) > _MAX_STAGES_NAMED else "")
        look = {"fontsize": drawing.small_points(), "color": drawing.GREY, "va": "top", "clip_on": True}
        cover = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
        axes.text(0.02, row - 0.46, text, look, transform=axes.get_yaxis_transform(), bbox=cover, in_layout=False)


def _scores_caption(study: Study, data: pd.DataFrame) -> str:
    sentences = [f"A mark is one {study.one_run}{study.at_last_checkpoint}.", estimates.interval_caption(data)]
    if data["sem_within"].notna().any():
        sentences.append("Its thick part is the within-participant standard error, for comparing the marks.")
    sentences.append(estimates.star_caption(data))
    if data["best_stage"].notna().any():
        sentences.append("The grey text names the model's best stage.")
    if (data["weights"] == PERMUTED).any():
        sentences.append("Permuted weights are the model's own, shuffled within each layer.")
    if data["ceiling"].notna().any():
        sentences.append("The noise ceiling is the similarity between a participant and the other participants.")
    return " ".join(sentences)


def brain_over_training(study: Study) -> Exhibit | None:
    scores = main_scores(study)
    data = stack(({"score": score.title}, _over_training(study, score)) for score in scores)
    if not _has_a_curve(data):
        return None
    by_score, model_looks = dict(iter(data.groupby("score", sort=False))), looks(study.models)
    figure, grid = _score_panels(scores, lines.TIME_LABELS[study.time], drawing.PANEL_INCHES)
    level_lines = ""
    for axes, rows in zip(grid, by_score.values(), strict=True):
        for model, model_rows in rows.groupby(MODEL, sort=False):
            look = model_looks[str(model)]
            if len(model_rows) == 1 and not study.models[str(model)][0].folder.is_training_run:
                _draw_level(axes, model_rows.iloc[0], look)
                level_lines = "A model that was scored only once is a level line."
            else:
                lines.over_seeds(axes, model_rows, study.time, look)
        _draw_references(axes, rows)
        lines.time_axis(axes, data[study.time])
    legend(figure, _model_entries(study, data) | _reference_entries(data))
    caption = f"The scores at each checkpoint. {level_lines} {_spread_caption(study, data)}"
    return Exhibit("Scores over training", caption, data, figure)


def _over_training(study: Study, score: Score) -> pd.DataFrame:
    rows = study.series([score.metric])
    for end in ("low", "high"):
        ends = study.series([interval_metric(score.metric, end)])[["run", "step", "value"]]
        rows = rows.merge(ends.rename(columns={"value": end}).astype({end: float}), how="left")
    return rows.assign(**references(study, score))


def brain_by_stage(study: Study) -> Exhibit | None:
    scores = main_scores(study)
    data = stack(
        (stored.origin | {"score": score.title}, _by_stage(stored, score).assign(**_stage_references(study, score)))
        for score in scores
        for stored in study.final(score.job)
    )
    if not _has_a_curve(data):
        return None
    if study.shows_baseline:
        data["baseline"] = np.nan
    by_score, model_looks = dict(iter(data.groupby("score", sort=False))), looks(study.models)
    figure, grid = _score_panels(scores, "Stage of the model", (2.6, 2.4))
    has_stages = data.duplicated(["score", "run"], keep=False)
    for axes, rows in zip(grid, by_score.values(), strict=True):
        if len(staged := rows[has_stages[rows.index]]):
            lines.by_stage(axes, staged, model_looks)
        for _, row in rows[~has_stages[rows.index]].iterrows():
            _draw_level(axes, row, model_looks[row[MODEL]])
        _draw_references(axes, rows)
    legend(figure, _model_entries(study, data) | _reference_entries(data))
    level_lines = "" if has_stages.all() else "A model with one stage is a level line."
    caption = f"The score of each stage alone{study.at_last_checkpoint}. {level_lines} {_spread_caption(study, data)}"
    return Exhibit("Scores by stage", caption, data, figure)


def _by_stage(stored: StoredResult, score: Score) -> pd.DataFrame:
    """`stage_scores`, with intervals over participants where there are several."""
    rows = stage_scores(stored, score)
    if intervals.is_over_participants(stored.tables):
        table = stored.tables["participant_stages"]
        by_stage = table[table["roi"] == ALL].groupby("stage")[score.stage_measure]
        rows[["low", "high"]] = [intervals.over_participants(by_stage.get_group(stage)) for stage in rows["stage"]]
    return rows


def _score_panels(scores: list[Score], xlabel: str, inches: tuple[float, float]) -> tuple[Figure, list[Axes]]:
    """A panel for each score. Those of variance explained share their y axis, and so do those of similarity."""
    titles, units = [score.title for score in scores], [score.measure == "rsa" for score in scores]
    return panels(titles, xlabel, score_label(scores), _columns(len(scores)), inches, sharey=units)


def _columns(count: int) -> int:
    """Six components fill two rows of three."""
    return 3 if count % 3 == 0 else 4


def _spread_caption(study: Study, data: pd.DataFrame) -> str:
    final = estimates.final_scores(study)
    has_interval = data["low"].notna().groupby(data["score"]).any()
    caption = lines.spread_caption(data, estimates.interval_units(final[final["score"].map(has_interval)]))
    if "band" in caption and not has_interval.all():
        caption += " A panel without bands has no stored intervals."
    return caption


def _draw_level(axes: Axes, row: pd.Series, look: Look) -> None:
    axes.axhline(row["value"], linewidth=1, color=look["color"])
    if pd.notna(row["low"]):
        axes.axhspan(row["low"], row["high"], color=look["color"], alpha=0.12, linewidth=0)


def _has_a_curve(data: pd.DataFrame) -> bool:
    """Whether any run has more than one value of a score."""
    return not data.empty and bool(data.duplicated(["score", "run"]).any())


def _stage_references(study: Study, score: Score) -> dict[str, float]:
    """A single stage's similarity is over all sounds, so the cross-validated baseline and ceiling don't apply to it."""
    if score.measure != "rsa":
        return references(study, score)
    baseline = study.baseline(score.job)
    return {"baseline": stage_scores(baseline, score)["value"].max() if baseline else np.nan, "ceiling": np.nan}


def _draw_references(axes: Axes, rows: pd.DataFrame, vertical: bool = False) -> None:
    draw_line = axes.axvline if vertical else axes.axhline
    for column, (_, look) in _REFERENCES.items():
        if pd.notna(value := rows[column].iloc[0]):
            draw_line(value, **look)
    # With 0 in view, a change in the fourth digit doesn't fill the panel.
    axes.update_datalim([(0, 0)], updatex=vertical, updatey=not vertical)
    axes.autoscale_view()


def _model_entries(study: Study, data: pd.DataFrame) -> dict[str, Look]:
    shown = set(data[MODEL])
    return {name: look for name, look in looks(study.models).items() if name in shown}


def _reference_entries(data: pd.DataFrame) -> dict[str, Look]:
    return {label: look for column, (label, look) in _REFERENCES.items() if data[column].notna().any()}
