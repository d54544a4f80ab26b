"""The last effects and their controls, as tables."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from ostinato.probes.structure.detection import DETAIL_SUFFIXES, compare_with_observers
from ostinato.reports.figures.exhibit import Exhibit, with_interval
from ostinato.reports.figures.structure.measured import (
    Condition,
    conditions,
)
from ostinato.reports.study import MODEL, StoredResult, Study


def alphabets_and_experiments(study: Study) -> Exhibit | None:
    plain = pd.DataFrame([each for each in conditions(study) if each.is_plain], columns=list(Condition._fields))
    if plain.empty:
        return None
    cell = ["alphabet", "experiment"]
    # A cell's conditions are read together, so that they come from one checkpoint.
    jobs_by_cell = ("structure/" + part["path"] + "/effects" for _, part in plain.groupby(cell, sort=False))
    rows = _measures(stored for jobs in jobs_by_cell for stored in study.final(*jobs))
    rows = rows[rows["measure"].isin(["effect", "priming/effect"])].merge(plain, left_on="condition", right_on="path")
    rows.loc[rows["measure"] != "effect", "experiment"] += " (priming)"
    # A condition that only some runs have is left out, or the runs' means would be over different conditions.
    runs_in_cell = rows.groupby(cell)["run"].transform("nunique")
    runs_with_condition = rows.groupby([*cell, "condition"])["run"].transform("nunique")
    rows = rows[runs_with_condition == runs_in_cell]
    if rows.empty:
        return None
    data = rows.groupby([MODEL, *cell, "run"], sort=False).agg(
        step=("step", "max"), conditions=("value", "size"), effect=("value", lambda values: values.mean(skipna=False))
    )
    cells = data.groupby([MODEL, *cell], sort=False)["effect"].agg(_mean_and_range)
    shown = cells.unstack("experiment").reindex(columns=rows["experiment"].unique())
    models_in_order = [model for model in study.models if model in shown.index]
    shown = shown.loc[models_in_order].reset_index(allow_duplicates=True)
    caption = (
        f"Each experiment's effect in nats{study.at_last_checkpoint}, averaged over the conditions that all models "
        "have. An alphabet is the set of sounds from which the trials are made."
        + (" A cell gives the mean over seeds, and below it their range." if study.has_seeds else "")
    )
    return Exhibit("Effects by alphabet and experiment", caption, data.reset_index(), shown=shown)


def _mean_and_range(values: pd.Series) -> str:
    if values.isna().any():
        return "no value"
    return f"{values.mean():z.2f}" + (f"\n{values.min():z.2f} to {values.max():z.2f}" if len(values) > 1 else "")


def effects_and_controls(study: Study) -> Exhibit | None:
    jobs = [f"structure/{each.path}/{kind}" for each in conditions(study) for kind in ("effects", "controls")]
    data = _measures(stored for job in jobs for stored in study.final(job))
    if data.empty:
        return None
    texts = (_describe_measure(row, study.emergence_nats) for _, row in data.iterrows())
    shown = study.side_by_side(data, texts, ["condition", "measure"])
    caption = (
        "Every measure of every condition, with its 95% interval over trials. A detected effect names the observers "
        "that it goes beyond."
    )
    return Exhibit("All effects and controls", caption, data, shown=shown.reset_index(allow_duplicates=True))


def _describe_measure(row: Any, minimum: float) -> str:
    """Return a cell of `effects_and_controls`, from a row of `_measures`."""
    text = with_interval(row["value"], row["low"], row["high"])
    if pd.notna(row["trials"]):
        text += f", {row['trials']:.0f} trials"
    if row["low"] > minimum and (goes_beyond := compare_with_observers(row, minimum).describe()):
        text += f"\ngoes beyond {goes_beyond}"
    return text


def _measures(results: Iterable[StoredResult]) -> pd.DataFrame:
    """A row for each measure of each result, with the ends of its interval where it has one."""
    rows = []
    for stored in results:
        path = stored.job.removeprefix("structure/").rpartition("/")[0]
        for name in stored.record["metrics"]:
            if name.endswith(DETAIL_SUFFIXES):
                continue
            measure = {"condition": path, "measure": name.removeprefix(f"structure/{path}/")}
            details = {suffix.removeprefix("_"): stored.value(name + suffix) for suffix in DETAIL_SUFFIXES}
            rows.append(stored.origin | measure | {"value": stored.value(name)} | details)
    return pd.DataFrame(rows)
