"""What a config will take on this machine: hours, memory and disk."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from pytorch_lightning import Trainer
from rich.filesize import decimal

from ostinato.audio import SAMPLE_RATE
from ostinato.checks.outcome import Outcome
from ostinato.checks.speed import time_updates
from ostinato.config.schema import Config
from ostinato.datamodules import synthetic
from ostinato.datamodules.datamodule import ShardsDataModule, longest_crop
from ostinato.datamodules.opening import are_prepared
from ostinato.datamodules.settings import groups_per_rank
from ostinato.errors import InputError
from ostinato.evaluation.plan import Plan, make_plan
from ostinato.evaluation.sharing import share_jobs
from ostinato.hardware import FORMAT_NAMES, clock
from ostinato.lightning_modules.kinds import kind_of
from ostinato.models.base import TorchModel
from ostinato.probes.structure.jobs import jobs
from ostinato.runs.folder import Run
from ostinato.training.disk import FREE_DISK_REMEDY, forecast_disk
from ostinato.training.launch import Layout

# `prepare` cuts each of FMA's excerpts into two such clips.
ASSUMED_CLIP_SECONDS = 15


@dataclass(frozen=True)
class Workload:
    """How much work is timed on one kind of device."""

    audio_seconds: float
    """The most audio in a timed update. The time for a larger share of a batch is scaled up from that."""
    warm_up_updates: int
    experiment: str
    """The experiment on which evaluation is timed, with this many `trials`."""
    trials: int


WORKLOADS = {"cpu": Workload(60, 1, "algebraic/alternate", 2), "cuda": Workload(2000, 2, "words", 8)}
MIN_TIMING_SECONDS = 4.0


class Clips(NamedTuple):
    """The length of the clips that training is timed on."""

    samples: int
    source: str
    """Where that length comes from, for the user."""


def forecast(
    config: Config, clips: Clips, layout: Layout, trainer: Trainer, dtype: torch.dtype
) -> tuple[list[str], Outcome]:
    """Lines for the user, and whether the disk can hold the run. All ranks call it."""
    device, data, steps = trainer.strategy.root_device, config.data, config.trainer.max_steps
    workload = WORKLOADS[device.type]
    samples, source = clips
    group_seconds = data.group_clips * samples / SAMPLE_RATE
    _, own_groups = groups_per_rank(data, layout.world_size)
    timed_groups = min(own_groups, max(int(workload.audio_seconds / group_seconds), 1))
    groups = [torch.randn(data.group_clips, samples)] * timed_groups
    timing = time_updates(
        config, layout, device, dtype, [groups], workload.warm_up_updates, at_least_seconds=MIN_TIMING_SECONDS
    )
    step_seconds = timing.seconds_per_update * own_groups / timed_groups
    speed = data.batch_clips * samples / SAMPLE_RATE / step_seconds

    plan, left_out = _plan(config)
    checkpoints = config.checkpoints.steps(steps)
    # The ranks wait for the one with the largest share of a checkpoint's jobs.
    light, full = (
        max(share.audio_seconds for share in share_jobs(planned, layout.world_size))
        for planned in (plan.light, plan.full)
    )
    evaluated_audio = sum(full if step in plan.full_steps else light for step in checkpoints)
    model = timing.module.task.as_model("check", timing.module.network).to(device)
    evaluation_seconds = evaluated_audio * _seconds_per_audio_second(config, model, workload) if evaluated_audio else 0

    run = Run(Path(str(config.run.dir)))
    space = forecast_disk(run, config, plan, model.network, max(run.states(), default=None))
    disk = f"{space} at {run.nearest_existing()}"
    lines = [
        f"Speed: {speed:,.0f} s of audio a second in {FORMAT_NAMES[dtype]}, on clips of "
        f"{samples / SAMPLE_RATE:.1f} s ({source})",
        f"Training: {_duration(steps * step_seconds)} for {steps:,} steps of {step_seconds:.3g} s",
        f"Evaluation: roughly {_duration(evaluation_seconds)} more, for {len(checkpoints)} checkpoints{left_out}"
        if evaluated_audio
        else "Evaluation: none during training",
        f"Memory: {decimal(timing.peak_bytes)} a device, with passes of up to {timing.pass_seconds:,.0f} s of audio",
        f"Disk: {disk}",
    ]
    return lines, Outcome("disk", space.fits, disk, FREE_DISK_REMEDY)


def clips_to_time(config: Config) -> Clips:
    if fixed_seconds := kind_of(config).clip_seconds:
        return Clips(round(fixed_seconds * SAMPLE_RATE), f"as {config.model.kind} always takes")
    if are_prepared(config.data):
        seconds = ShardsDataModule(config.data, config.run.seed).mean_clip_seconds
        return Clips(round(seconds * SAMPLE_RATE), "the mean in data.shards")
    longest = longest_crop(config.data)
    if config.data.synthetic and not config.data.shards:
        return Clips(min(synthetic.CLIP_SAMPLES, longest), "the simulated melodies' length")
    return Clips(min(ASSUMED_CLIP_SECONDS * SAMPLE_RATE, longest), "assumed: there are no prepared shards")


def _plan(config: Config) -> tuple[Plan, str]:
    """The run's plan of evaluation, and a remark if it had to be cut down because `check` needs no data."""
    if not config.evaluation.during_training:
        return Plan(), ""
    abilities = kind_of(config).abilities
    try:
        return make_plan(config, config.trainer.max_steps, abilities), ""
    except InputError:
        # A fault in the structure settings is raised again here.
        structure_alone = make_plan(
            config, config.trainer.max_steps, abilities, ["structure"] if abilities.surprise else []
        )
        return structure_alone, " (structure only: the other probes' data can't be read, and fit --dry-run says why)"


def _seconds_per_audio_second(config: Config, model: TorchModel, workload: Workload) -> float:
    """Timed on surprise if the model gives it, since the structure probe then takes most of the time."""
    work: Callable[[], object]
    if model.abilities.surprise:
        settings = replace(config.structure, experiments=[workload.experiment], battery=[], trials=workload.trials)
        (job,) = jobs(settings, False, model.abilities)
        work, audio_seconds = partial(job.run, model), job.audio_seconds
    else:
        noise = torch.randn(workload.trials, 2 * model.sample_rate).numpy()
        work, audio_seconds = partial(model.time_averages, noise), 2.0 * workload.trials
    if model.device.type == "cuda":
        # The first run loads the kernels.
        work()
    started = clock(model.device)
    work()
    return (clock(model.device) - started) / audio_seconds


def _duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.0f} s"
    return f"{seconds / 3600:,.1f} hours" if seconds >= 3600 else f"{seconds / 60:.1f} minutes"
