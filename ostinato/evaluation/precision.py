"""Turns `structure.precision=auto` into the number format that results are computed in and recorded with."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import torch

from ostinato.config.schema import Config
from ostinato.console import console
from ostinato.errors import InputError
from ostinato.hardware import PRECISIONS, get_precision_name, pick_dtype
from ostinato.models.abilities import Abilities
from ostinato.probes.jobs import Job
from ostinato.runs.folder import Run, by_step
from ostinato.runs.results import read_results


def with_precision(config: Config, run: Run, device: torch.device, abilities: Abilities) -> Config:
    """A copy of the config that names the format.

    `auto` takes the first of these that exists: the format that `fit` recorded, that of the folder's first results, and
    the model's default. So a change of hardware neither mixes formats in a curve nor computes the curve again.
    """
    method, asked = abilities.surprise, config.structure.precision
    if not (method and method.passes != "none" and (config.structure.experiments or config.structure.battery)):
        return config
    dtype = fastest = pick_dtype(method.default_precision if asked == "auto" else asked, device)
    if asked == "auto" and (earlier := _earlier_precision(run)):
        with suppress(InputError):
            dtype = pick_dtype(earlier, device)
        if dtype != PRECISIONS[earlier]:
            console.print(
                f"The structure results in {run.path} are in {earlier}, which this GPU lacks. They are kept, and the "
                "checkpoints are evaluated again in another format."
            )
        elif dtype != fastest:
            console.print(
                f"The structure probe keeps the precision of the results in {run.path}, {earlier}, though it may be "
                "slow on this device. Setting structure.precision starts another curve."
            )
    name = get_precision_name(dtype)
    return replace(config, structure=replace(config.structure, precision=name))


def planned_precision(jobs: Iterable[Job]) -> str | None:
    """The format of these jobs. `fit` records it before it starts, for an `eval --follow` on other hardware."""
    return next((job.settings["precision"] for job in jobs if "precision" in job.settings), None)


def _earlier_precision(run: Run) -> str | None:
    if run.record_file.exists() and (recorded := run.record().get("structure_precision")):
        return recorded
    for folder in by_step(run.results).values():
        for record in sorted(read_results(run, folder).values(), key=lambda record: record.get("stored_at", 0.0)):
            if record["settings"].get("precision") in PRECISIONS:
                return record["settings"]["precision"]
    return None
