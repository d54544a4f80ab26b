"""The record that describes a probe to evaluation and to the report."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Probe:
    """Code is named as "module:attribute" and imported on use: reports need no torch, and most ranks draw nothing."""

    title: str
    """The heading of its section in the report."""
    jobs: str
    """A function from the `Config` and the model's `Abilities` to `ProbeJobs`. Each job states its own cost."""
    figures: str
    """A list of functions, each from a `Study` to an `Exhibit` or None."""
    needs: Literal["surprise", "features"]
    """The field of `Abilities` that a model must have."""
    method_version: int = 1
    """Raise it whenever the same settings would give other values. Jobs put it in their settings as "method"."""
    baseline_model: str | None = None
    """What `load_model` is given for the reference that the probe's scores are shown beside."""
    enabled_by: str = "its settings"
    """What a user must set for the probe to have any jobs."""
    migration: str | None = None
    """A module whose `migrate_record` and `migrate_tables` read the probe's results of an earlier result format."""
    check_files: str | None = None
    """For a probe that needs surprise: a function of the `Config` that refuses bad files before a model is loaded."""
