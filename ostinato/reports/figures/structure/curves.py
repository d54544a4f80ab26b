"""Surprise at each sound of a trial."""

import numpy as np
import pandas as pd

from ostinato.probes.confidence import critical_t
from ostinato.reports.figures.drawing import legend, looks, panels
from ostinato.reports.figures.exhibit import Exhibit
from ostinato.reports.figures.lines import over_seeds, spread_caption
from ostinato.reports.figures.structure.measured import conditions
from ostinato.reports.study import MODEL, StoredResult, Study, stack


def surprise_curves(study: Study) -> Exhibit | None:
    data = stack(
        (stored.origin | {"condition": condition.path}, _main_trial(stored.table("curves")))
        for condition in conditions(study)
        if condition.is_main
        for stored in _fullest_results(study, condition.path)
    )
    if data.empty:
        return None
    half_width = critical_t(data["trials"]) * data["sd"] / np.sqrt(data["trials"])
    data = data.assign(low=data["surprise"] - half_width, high=data["surprise"] + half_width)
    groups = list(data.groupby("condition", sort=False))
    figure, grid = panels(
        [str(name) for name, _ in groups], "Position in the trial (sounds)", "Surprise (nats)", sharey=True
    )
    model_looks = looks(study.models)
    for axes, (_, rows) in zip(grid, groups, strict=True):
        for model, part in rows.rename(columns={"surprise": "value"}).groupby(MODEL, sort=False):
            over_seeds(axes, part, "element", model_looks[str(model)], by="element")
        if len(regular := rows.loc[rows["block"] == "regular", "element"]):
            axes.axvspan(regular.min() - 0.5, regular.max() + 0.5, color="#EEEEEE", zorder=0)
        axes.locator_params(axis="x", integer=True)
    entries = {
        _legend_label(study, str(name), rows): model_looks[str(name)] for name, rows in data.groupby(MODEL, sort=False)
    }
    legend(figure, entries)
    caption = "Surprise at each sound of a trial. The pattern repeats in the shaded part, and breaks where that ends. "
    if (data.groupby(["condition", "run"])["element"].min() > 0).any():
        caption += "Only the end of the trial was scored: set structure.battery to score all of it. "
    caption += spread_caption(data, "trials")
    return Exhibit("Surprise over a trial", caption, data, figure)


def _fullest_results(study: Study, path: str) -> list[StoredResult]:
    """The battery's `controls` job scores whole trials. A model without it has only the ends, from `effects`."""
    whole = study.final(f"structure/{path}/controls")
    covered = {stored.run.model for stored in whole}
    ends = [stored for stored in study.final(f"structure/{path}/effects") if stored.run.model not in covered]
    return whole + ends


def _main_trial(curves: pd.DataFrame) -> pd.DataFrame:
    """Of the kinds of trial that break the pattern, the paper's is the one with the most elements scored."""
    broken = curves[curves["variant"].isin(["random", "deviant"])]
    if broken.empty:
        return broken
    return broken[broken["variant"] == broken["variant"].value_counts().idxmax()]


def _legend_label(study: Study, model: str, rows: pd.DataFrame) -> str:
    if not study.models[model][0].has_steps:
        return model
    return f"{model}, step {' or '.join(f'{step:,}' for step in sorted(rows['step'].unique()))}"
