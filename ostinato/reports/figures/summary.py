"""The figure that opens the report: every model's last effects and brain scores, with their intervals."""

import pandas as pd
from matplotlib.axes import Axes

from ostinato.reports.figures import dots, drawing
from ostinato.reports.figures.brain import estimates
from ostinato.reports.figures.brain.results import BASELINE_LEGEND, main_scores, score_label
from ostinato.reports.figures.exhibit import Exhibit
from ostinato.reports.figures.structure.emergence import (
    EFFECT_LABEL,
    OBSERVER,
    THRESHOLD,
    describe_adaptation,
    emerged,
    label_adaptation,
)
from ostinato.reports.figures.structure.measured import BOUNDS
from ostinato.reports.study import MODEL, Study, stack
from ostinato.runs.results import BASELINE, PERMUTED

_STRUCTURE, _BRAIN = "Structure detection", "Brain prediction"
_OBSERVER_COLOUR = "#AAAAAA"


def summary(study: Study) -> Exhibit | None:
    effects = emerged(study).drop(columns="step").rename(columns=BOUNDS | {"ability": "score", "last_step": "step"})
    effects = effects.dropna(subset="value")
    scores = estimates.final_scores(study)
    if len(scores):
        scores = scores[scores["weights"] != PERMUTED]
    by_probe = {title: rows for title, rows in ((_STRUCTURE, effects), (_BRAIN, scores)) if len(rows)}
    if not by_probe:
        return None
    columns = [MODEL, "run", "score", "value", "low", "high", BASELINE, "step"]
    data = stack(({"probe": title}, rows[columns]) for title, rows in by_probe.items())
    marks, height = dots.model_marks(study, data), dots.panel_inches(list(by_probe.values()), "score")
    figure, grid = drawing.panels(list(by_probe), "", "", inches=(5.2, height), margin=0.3, fixed_height=True)
    entries, captions = dict(marks), [f"A mark is one {study.one_run}{study.at_last_checkpoint}."]
    for axes, (title, rows) in zip(grid, by_probe.items(), strict=True):
        labels = [label_adaptation(study, name, name) for name in rows["score"]]
        drawn = dots.draw(axes, rows.assign(score=labels), "score", marks)
        if title == _STRUCTURE:
            entries |= _finish_effects(axes, drawn, study)
            captions.append(f"An effect's bar is its 95% interval over trials.{describe_adaptation(study)}")
        else:
            entries |= _finish_scores(axes, drawn, study)
            captions += [estimates.interval_caption(rows, "A brain score's bar"), estimates.star_caption(rows)]
    drawing.legend(figure, entries)
    return Exhibit("The main results", " ".join(captions), data, figure)


def _label_inches(axes: Axes) -> float:
    """The rows' names will take part of the panel's width."""
    return max(drawing.width_of(axes) - 0.6, 2.4)


def _finish_effects(axes: Axes, drawn: pd.DataFrame, study: Study) -> dict[str, drawing.Look]:
    """Draws the references and the label, and returns the legend's further entries."""
    axes.axvline(study.emergence_nats, **drawing.LIMIT)
    dots.draw_reference(axes, drawn, BASELINE, _OBSERVER_COLOUR)
    axes.set_xlabel(drawing.wrap(EFFECT_LABEL, _label_inches(axes)))
    observer = {OBSERVER: dots.REFERENCE_MARK | {"color": _OBSERVER_COLOUR}}
    return {THRESHOLD: drawing.LIMIT} | (observer if drawn[BASELINE].notna().any() else {})


def _finish_scores(axes: Axes, drawn: pd.DataFrame, study: Study) -> dict[str, drawing.Look]:
    dots.draw_reference(axes, drawn, BASELINE)
    axes.set_xlabel(drawing.wrap(score_label(main_scores(study)), _label_inches(axes)))
    return {BASELINE_LEGEND: dots.REFERENCE_MARK} if drawn[BASELINE].notna().any() else {}
