"""The metrics of a best-stage score, from a result's tables. New results and migrated ones share these functions."""

from ostinato.probes.brain import intervals
from ostinato.probes.brain.datasets import ALL


def summarise_components(tables: intervals.Tables, score: str) -> dict[str, float]:
    """Return `score` for each component with its interval, and its mean over the components."""
    values = tables["components"].set_index("component")[score]
    metrics = {f"{score}/{component}": value for component, value in values.items()} | {score: values.mean()}
    for end, by_component in intervals.of_components(tables, score).items():
        metrics |= {f"{score}_{end}/{component}": value for component, value in by_component.items()}
    return metrics


def summarise_voxels(tables: intervals.Tables, score: str) -> dict[str, float]:
    """Return `score` over all voxels with its interval, and in each ROI."""
    values = tables["rois"].set_index("roi")[score]
    low, high = intervals.of_voxels(tables, score)
    by_roi = {f"roi/{roi}/{score}": value for roi, value in values.drop(ALL).items()}
    return {score: values[ALL], f"{score}_low": low, f"{score}_high": high} | by_roi
