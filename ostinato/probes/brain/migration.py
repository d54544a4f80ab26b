"""Reads brain results of result format 1 under today's names. No file changes, and no regression is fitted again.

In that format `r2` was the paper's score, and the nested score was `r2_nested`. Results of version 0.1.0 have no nested
score. They keep only the `_paper` names, and count as an older method so that `eval` computes them again.
"""

import re
from collections import ChainMap
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from ostinato.files import digest
from ostinato.probes.brain import resampling, summaries
from ostinato.probes.brain.datasets import PAPER_SUFFIX
from ostinato.probes.brain.intervals import Tables
from ostinato.probes.confidence import CONFIDENCE

PAPER_ONLY_METHOD = 0
_SCORES = ("r2", "r2_uncorrected")
_NEW_NAMES = {
    **{f"{name}{end}": f"{name}{PAPER_SUFFIX}{end}" for name in _SCORES for end in ("", "_low", "_high")},
    **{f"{name}_leave_one_out": f"{name}_leave_one_out{PAPER_SUFFIX}" for name in _SCORES},
    **{f"{name}_nested": name for name in (*_SCORES, "predicted")},
    "predicted": f"predicted{PAPER_SUFFIX}",
}
# The other tables hold single stages, whose scores involve no selection and keep their names.
_BEST_STAGE_TABLES = (
    *("components", "draws", "predictions", "split_predictions"),
    *("participants", "rois", "voxels", "sound_resamples"),
)


def migrate_record(record: dict[str, Any], stored_tables: Tables) -> dict[str, Any]:
    """Return the contents of a result.json with today's metric names, and with the nested score from its tables."""
    job = record["job"]
    names = {name: name.removeprefix(f"{job}/") for name in record["metrics"]}
    metrics = {f"{job}/{_rename_metric(name)}": record["metrics"][stored] for stored, name in names.items()}
    nested_metrics: dict[str, float] = {}
    # A table that was deleted or is damaged leaves only the paper's score.
    with suppress(KeyError, ValueError):
        nested_metrics = _compute_nested_metrics(migrate_tables(stored_tables))
    if nested_metrics:
        metrics |= {f"{job}/{name}": None if np.isnan(value) else value for name, value in nested_metrics.items()}
        return record | {"metrics": metrics}
    settings = record["settings"] | {"method": PAPER_ONLY_METHOD}
    headline = [re.sub(r"/(r2|r2_uncorrected)(/\*)?$", rf"/\1{PAPER_SUFFIX}\2", name) for name in record["headline"]]
    return record | {"metrics": metrics, "headline": headline, "settings": settings, "settings_hash": digest(settings)}


def migrate_tables(stored: Tables) -> Tables:
    """Return a result's tables with today's columns. Tables that already have them are returned as they are."""
    summary = next((stored[name] for name in ("draws", "participants") if name in stored), None)
    if summary is None or not _has_format_1_columns(summary):
        return stored
    tables = {name: stored[name].rename(columns=_NEW_NAMES) for name in _BEST_STAGE_TABLES if name in stored}
    if "predicted" in tables.get("split_predictions", ()):
        means = tables["split_predictions"].groupby(["component", "sound"])["predicted"].mean().astype(float)
        tables["predictions"] = tables["predictions"].join(means, on=["component", "sound"])
    for score in _SCORES:
        if {score, f"{score}{PAPER_SUFFIX}_high"} <= set(tables.get("voxels", ())):
            tables["voxels"] = _add_voxel_intervals(tables["voxels"], score, len(stored["sounds"]))
        if f"{score}{PAPER_SUFFIX}" in tables.get("sound_resamples", ()) and score in tables["rois"]:
            tables["sound_resamples"] = _add_resamples(tables["sound_resamples"], tables["rois"], score)
    return ChainMap(tables, stored)  # type: ignore[arg-type]


def migrate_participants(table: pd.DataFrame) -> pd.DataFrame:
    """Return a `participants` table with today's columns."""
    return migrate_tables({"participants": table})["participants"]


def _has_format_1_columns(summary: pd.DataFrame) -> bool:
    """`summary` is a `draws` or a `participants` table. One that a user built with only `r2` is taken as it is."""
    is_stored = bool({"draw", "r2_uncorrected", "r2_nested"} & set(summary))
    return is_stored and not summary.columns.str.endswith(PAPER_SUFFIX).any()


def _rename_metric(name: str) -> str:
    """`name` lacks its job's prefix, as in r2_low/speech or roi/Primary/r2."""
    parts = name.split("/")
    index = -1 if parts[0] == "roi" else 0
    parts[index] = _NEW_NAMES.get(parts[index], parts[index])
    return "/".join(parts)


def _compute_nested_metrics(tables: Tables) -> dict[str, float]:
    if "components" in tables:
        return summaries.summarise_components(tables, "r2") if "r2" in tables["components"] else {}
    score = next((name for name in _SCORES if name in tables["rois"]), None)
    return summaries.summarise_voxels(tables, score) if score else {}


def _add_voxel_intervals(voxels: pd.DataFrame, score: str, sound_count: int) -> pd.DataFrame:
    """The stored lower end already allows for the selection gain. An upper end at the cap of 1 stays there."""
    paper_score = f"{score}{PAPER_SUFFIX}"
    paper_high = voxels[f"{paper_score}_high"].to_numpy(float)
    high = resampling.without_gain(paper_high, resampling.selection_gain(voxels, paper_score))
    high = np.where(paper_high == 1, 1, np.clip(high, resampling.compute_chance_r2(sound_count), 1))
    return voxels.assign(**{f"{score}_low": voxels[f"{paper_score}_low"], f"{score}_high": high.astype(np.float32)})


def _add_resamples(resamples: pd.DataFrame, rois: pd.DataFrame, score: str) -> pd.DataFrame:
    """Centre the stored resamples on the nested score.

    They were capped at 1. An ROI whose interval reached the cap has lost its upper tail, and gets NaN.
    """
    paper_score = f"{score}{PAPER_SUFFIX}"
    gains = resamples["roi"].map(dict(zip(rois["roi"], resampling.selection_gain(rois, paper_score), strict=True)))
    capped_share = (resamples[paper_score] == 1).groupby(resamples["roi"]).transform("mean")
    shifted = np.minimum(resampling.without_gain(resamples[paper_score].to_numpy(float), gains.to_numpy(float)), 1)
    is_recoverable = (gains <= 0) | (capped_share < (1 - CONFIDENCE) / 2)
    return resamples.assign(**{score: np.where(is_recoverable, shifted, np.nan)})
