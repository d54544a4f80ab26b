"""The components' predicted responses against the observed ones, sound by sound."""

import pandas as pd

from ostinato.probes.brain.datasets import PAPER_SUFFIX
from ostinato.reports.figures import drawing
from ostinato.reports.figures.brain.categories import category_colours, category_entries
from ostinato.reports.figures.brain.results import WEIGHTS, final_of_first_seeds, jobs_with_table, model_title
from ostinato.reports.figures.drawing import GREY, LIMIT, legend, panels
from ostinato.reports.figures.exhibit import Exhibit
from ostinato.reports.study import MODEL, StoredResult, Study, stack


def component_predictions(study: Study) -> Exhibit | None:
    data = stack(
        (stored.origin | {"weights": weights}, _predictions(stored))
        for job in jobs_with_table(study, "predictions")
        for weights, prefix in WEIGHTS.items()
        for stored in final_of_first_seeds(study, prefix + job)
    )
    if data.empty:
        return None
    suffix = "" if "r2" in data else PAPER_SUFFIX
    by_panel = dict(iter(data.groupby([MODEL, "weights", "component"], sort=False)))
    titles = [f"{model_title(model, weights)}\n{component}" for model, weights, component in by_panel]
    labels = ("Observed response (z-score)", "Predicted response (same scale)")
    figure, grid = panels(
        titles, *labels, data["component"].nunique(), (1.75, 1.8), sharex=True, sharey=True, keep_rows=True
    )
    extremes = [data["observed_z"].min(), data["observed_z"].max()]
    colours = category_colours(data["category"])
    for axes, title, rows in zip(grid, titles, by_panel.values(), strict=True):
        sound_colours = [colours.get(category, GREY) for category in rows["category"]]
        axes.scatter(rows["observed_z"], rows["predicted_z"], 8 * drawing.scale() ** 2, sound_colours, linewidths=0)
        axes.plot(extremes, extremes, **LIMIT)
        axes.set_title(drawing.wrap(title, 1.55), fontsize=drawing.small_points())
        score = f"R² = {rows[f'r2{suffix}'].iloc[0]:.2f}"
        axes.text(0.04, 1, score, fontsize=drawing.small_points(), va="top", transform=axes.transAxes)
    legend(figure, category_entries(colours) | {"perfect prediction": LIMIT})
    seeds = " A model with several seeds is shown by its first." if study.has_seeds else ""
    caption = (
        "A mark is one sound, predicted by regressions that were fitted to other sounds. "
        f"R² is the component's score. The marks average several regressions, so they may fit a little better.{seeds}"
    )
    return Exhibit("Predictions of the components", caption, data, figure)


def _predictions(stored: StoredResult) -> pd.DataFrame:
    """Each component has arbitrary units. Scaled by its observed responses, all components can share their axes."""
    scores = stored.tables["components"].filter(["component", "r2", "r2_paper", "best_stage"])
    table = stored.tables["predictions"].merge(scores)
    predicted = table["predicted" if "r2" in table else "predicted_paper"]
    mean, sd = (table.groupby("component")["observed"].transform(name) for name in ("mean", "std"))
    return table.assign(observed_z=(table["observed"] - mean) / sd, predicted_z=(predicted - mean) / sd)
