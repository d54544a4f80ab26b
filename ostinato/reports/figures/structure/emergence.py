"""Effects over training, and when each ability emerged."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ostinato.probes.structure import emergence as rule
from ostinato.probes.structure.detection import OBSERVER_NAMES, compare_with_observers
from ostinato.reports.figures import drawing
from ostinato.reports.figures.drawing import LIMIT, REFERENCE, legend, looks, panels, side_legend
from ostinato.reports.figures.exhibit import Exhibit, with_interval
from ostinato.reports.figures.lines import TIME_LABELS, over_seeds, spread_caption, time_axis
from ostinato.reports.figures.structure.measured import (
    baseline_effect,
    effects_over_training,
    for_each_run,
    get_effect_details,
    light_set,
)
from ostinato.reports.study import MODEL, Study, once_per_study
from ostinato.runs.results import BASELINE

EFFECT_LABEL = "Effect: extra surprise at the break (nats)"
OBSERVER, THRESHOLD = "transitions observer", "threshold of detection"
OBSERVER_CAPTION = "The transitions observer hears the same trials, and only counts which sound follows which."
OBSERVERS_CAPTION = (
    "Three observers hear the same trials as symbols: memoryless expects the last sound to go on, unigram counts how "
    "often each sound has played, and transitions counts which sound follows which. A detected effect goes beyond "
    "those whose own effect is not above the threshold."
)
ADAPTATION_CAPTION = (
    "(adaptation) marks a condition that is passed by merely expecting the last sound or frequent sounds, so its "
    "effect is no evidence of a detected pattern."
)


def emergence_by_experiment(study: Study) -> Exhibit | None:
    data = effects_over_training(study)
    if data.empty:
        return None
    experiments, models = data["experiment"].unique(), data[MODEL].unique()
    titles = [f"{model}: {experiment}" for experiment in experiments for model in models]
    size, rows_of_panels = (max(2.5, 4.4 / len(models)), 2.2), np.repeat(experiments, len(models)).tolist()
    labels = TIME_LABELS[study.time], EFFECT_LABEL
    figure, grid = panels(titles, *labels, len(models), size, 2.2, sharey=rows_of_panels, keep_rows=True)
    for row, (experiment, rows) in enumerate(data.groupby("experiment", sort=False)):
        entries = looks(rows["condition"])
        row_of_axes = grid[row * len(models) : (row + 1) * len(models)]
        for axes, model in zip(row_of_axes, models, strict=True):
            for condition, part in rows[rows[MODEL] == model].groupby("condition", sort=False):
                over_seeds(axes, part, study.time, entries[str(condition)])
                _draw_baseline(axes, part, color=entries[str(condition)]["color"], linewidth=0.7)
            axes.axhline(study.emergence_nats, **LIMIT)
            time_axis(axes, data[study.time], beside=1.7 / drawing.width_of(figure))
        rightmost = max(row_of_axes, key=lambda axes: axes.bbox.x1)
        labelled = {label_adaptation(study, f"{experiment}/{name}", name): look for name, look in entries.items()}
        side_legend(rightmost, labelled | _reference_entries(rows))
    caption = f"The effect of breaking the pattern, at each checkpoint. {spread_caption(data, 'trials')}"
    caption += f" {_observer_caption(data)}{describe_adaptation(study)}"
    return Exhibit("Effects over training, by experiment", caption, data, figure)


def emergence_by_corpus(study: Study) -> Exhibit | None:
    data = effects_over_training(study)
    if data[MODEL].nunique() < 2:
        return None
    groups = list(data.groupby(data["experiment"] + "/" + data["condition"], sort=False))
    titles = [label_adaptation(study, str(path), str(path)) for path, _ in groups]
    figure, grid = panels(titles, TIME_LABELS[study.time], EFFECT_LABEL, sharey=True)
    model_looks = looks(study.models)
    for axes, (_, rows) in zip(grid, groups, strict=True):
        for model, part in rows.groupby(MODEL, sort=False):
            over_seeds(axes, part, study.time, model_looks[str(model)])
        _draw_baseline(axes, rows)
        axes.axhline(study.emergence_nats, **LIMIT)
        time_axis(axes, data[study.time])
    legend(figure, {name: model_looks[name] for name in data[MODEL].unique()} | _reference_entries(data))
    caption = f"The same effects, with all models in each panel. {spread_caption(data, 'trials')}"
    caption += describe_adaptation(study)
    return Exhibit("Effects over training, by condition", caption, data, figure)


def label_adaptation(study: Study, path: str, label: str) -> str:
    """Return `label`, marked if adaptation suffices for the effect of the condition `path`."""
    table = emerged(study)
    return f"{label} (adaptation)" if table["adaptation"][table["ability"] == path].any() else label


def describe_adaptation(study: Study) -> str:
    """Return the sentence that a caption needs if `label_adaptation` marks any condition."""
    return f" {ADAPTATION_CAPTION}" if emerged(study)["adaptation"].any() else ""


def _observer_caption(data: pd.DataFrame) -> str:
    return OBSERVER_CAPTION if data[BASELINE].notna().any() else ""


def _draw_baseline(axes: Axes, rows: pd.DataFrame, **look: Any) -> None:
    if not np.isnan(baseline := rows[BASELINE].iloc[0]):
        axes.axhline(baseline, **REFERENCE | look)


def _reference_entries(rows: pd.DataFrame) -> dict[str, drawing.Look]:
    return {THRESHOLD: LIMIT} | ({OBSERVER: REFERENCE} if rows[BASELINE].notna().any() else {})


def emergence_times(study: Study) -> Exhibit | None:
    data = emerged(study)
    if data.empty:
        return None
    shown = study.side_by_side(data, map(_describe_result, data.itertuples()), ["ability"]).rename_axis(
        index="condition"
    )
    caption = (
        f"Each effect in nats{study.at_last_checkpoint}, with its 95% interval over trials. The break is detected if "
        f"the whole interval is above {study.emergence_nats:g} nats. "
    )
    if (data["checkpoints"] > 1).any():
        caption += "Detection emerges at the first checkpoint from which the interval stays there. "
    caption += OBSERVERS_CAPTION if data["unigram"].notna().any() else _observer_caption(data)
    # Results of an older method have only the baseline.
    observers = data.assign(transitions=data["transitions"].fillna(data[BASELINE]))
    for name in reversed(OBSERVER_NAMES):
        if (effects := observers.groupby("ability")[name].mean()).notna().any():
            texts = effects.map("{:z.2f}".format, na_action="ignore")
            shown.insert(0, f"{name} observer", texts, allow_duplicates=True)
    return Exhibit("What emerged, and when", caption, data, shown=shown.reset_index(allow_duplicates=True))


def _describe_result(row: Any) -> str:
    """Return a cell of `emergence_times`, from a row of `emerged`."""
    trials = "" if np.isnan(row.trials) else f", {row.trials:.0f} trials"
    goes_beyond = f"\ngoes beyond {row.goes_beyond}" if row.goes_beyond else ""
    return f"{describe_effect(row)}{trials}\n{describe_emergence(row)}{goes_beyond}"


@once_per_study
def emerged(study: Study) -> pd.DataFrame:
    """A row for each run and ability in the light set: its last effect, when it emerged, and its observers."""
    abilities = light_set(study)
    table = for_each_run(study, rule.emergence, abilities)
    table[BASELINE] = [baseline_effect(study, ability) for ability in table["ability"]]
    table["last_step"] = study.get_last_steps(table["run"], [f"structure/{name}/effect" for name in table["ability"]])
    runs = {run.label: run for run in study.runs}
    details = [
        get_effect_details(runs[label].jobs[f"structure/{path}/effects"][step], path)
        for label, path, step in zip(table["run"], table["ability"], table["last_step"], strict=True)
    ]
    for column in ("trials", *OBSERVER_NAMES):
        table[column] = np.array([each[column] for each in details], float)
    comparisons = [compare_with_observers(each, study.emergence_nats) for each in details]
    table["goes_beyond"] = [
        each.describe() if detected else "" for each, detected in zip(comparisons, table["detected"], strict=True)
    ]
    table["adaptation"] = np.array([each.is_adaptation for each in comparisons], bool)
    return table.sort_values("ability", key=lambda names: names.map(abilities.index), kind="stable")


def describe_effect(row: Any) -> str:
    """The last effect and its interval, from a row of `emerged`."""
    return with_interval(row.effect, row.effect_low, row.effect_high)


def describe_emergence(row: Any) -> str:
    """Whether and when the ability emerged, from a row of `emerged`."""
    if not row.detected:
        return "" if np.isnan(row.effect) else "not detected"
    if row.checkpoints == 1:
        return "detected, not timed"
    heard = row.by_audio_hours
    decimals = 0 if heard >= 100 else 2
    hours = "" if np.isnan(heard) else f" ({heard:,.{decimals}f} h)"
    if np.isnan(row.step):
        return f"by step {row.by_step:,.0f}{hours}, not timed"
    return f"between steps {row.last_undetected_step:,.0f} and {row.step:,.0f}{hours}"
