"""The start-up checks of a run, and the statement of what it is about to do."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ostinato.config.schema import Config
from ostinato.console import console
from ostinato.datamodules.datamodule import TrainingData, longest_crop
from ostinato.datamodules.sampler import crop_length
from ostinato.datamodules.settings import groups_per_rank
from ostinato.errors import InputError
from ostinato.evaluation.plan import Plan, check_full_steps, make_plan
from ostinato.evaluation.precision import with_precision
from ostinato.hardware import pick_device, pick_dtype
from ostinato.lightning_modules.kinds import kind_of, unused_keys_note
from ostinato.lightning_modules.task import Task
from ostinato.lightning_modules.update_loop import UpdateLoop
from ostinato.reports.wandb.server import pick_mode
from ostinato.runs.folder import Run
from ostinato.runs.identity import training_identity
from ostinato.runs.states import newest_state
from ostinato.training.disk import FREE_DISK_REMEDY, forecast_disk
from ostinato.training.launch import Layout, find_layout
from ostinato.training.parent import starting_task
from ostinato.wording import counted

OTHER_FOLDER = "Set run.dir to a new folder."


@dataclass
class Setup:
    """All that a run needs, checked. Making a Setup writes nothing to the run folder."""

    name: str
    config: Config
    run: Run
    device: torch.device
    dtype: torch.dtype
    layout: Layout
    data: TrainingData
    module: UpdateLoop
    plan: Plan
    identity: dict[str, Any]
    config_file: Path | None
    notes: list[str]


def set_up(name: str, config: Config, dry_run: bool = False, config_file: Path | None = None) -> Setup:
    """Build the data, the network and the plan of evaluation, and refuse whatever would fail later."""
    device = pick_device(config.trainer.accelerator, dry_run)
    dtype = pick_dtype(config.trainer.precision, device)
    layout = find_layout(config.trainer, device)
    groups_per_rank(config.data, layout.world_size)
    data = kind_of(config).open_data(config)
    check_full_steps(config, config.checkpoints.steps(config.trainer.max_steps))
    run = Run(Path(str(config.run.dir)))
    plan = Plan()
    if config.evaluation.during_training:
        abilities = kind_of(config).abilities
        plan = make_plan(with_precision(config, run, device, abilities), config.trainer.max_steps, abilities)
    task, parent_hash, note = starting_task(run, config)
    task.adapt_to(data)
    module = UpdateLoop(task)
    data.prepare_group = module.prepare
    check_clip_lengths(task, *data.clip_lengths)

    identity = training_identity(run, config, parent_hash, data.fingerprint)
    if run.is_training_run:
        run.check(identity, f"Repeat its settings to resume it. {OTHER_FOLDER}")
        # The name is part of the run's W&B group, so it stays the same whichever file resumes the run.
        name = run.record()["name"]
    else:
        run.check(identity, OTHER_FOLDER)
    notes = [*data.notes, *filter(None, [note, unused_keys_note(config)])]
    return Setup(name, config, run, device, dtype, layout, data, module, plan, identity, config_file, notes)


def check_clip_lengths(task: Task[Any], shortest: int, longest: int) -> None:
    """Refuse clips that, once cropped, are too short for the task. The lengths are in samples."""
    cropped = crop_length(np.array([[shortest], [longest]], np.int64), longest_crop(task.config.data))
    task.check_clip_lengths(*cropped.tolist())


def announce(setup: Setup, resumed_step: int | None) -> None:
    """Say what is about to be done, and refuse if the disk can't hold it."""
    config, layout, data = setup.config, setup.layout, setup.config.data
    if (resumed_step or 0) > config.trainer.max_steps:
        raise InputError(f"{setup.run.path} is at step {resumed_step}, past trainer.max_steps. Raise that.")
    steps = config.checkpoints.steps(config.trainer.max_steps)
    parameters = sum(parameter.numel() for parameter in setup.module.parameters())
    disk = forecast_disk(setup.run, config, setup.plan, setup.module.network, resumed_step)
    *fewer, most = sorted(set(groups_per_rank(data, layout.world_size)))
    groups = " or ".join([*map(str, fewer), counted(most, "group")])
    hours_heard = config.trainer.max_steps * data.batch_clips * setup.data.mean_clip_seconds / 3600
    corpora = ", ".join(f"{corpus} ({hours:,.2f} h)" for corpus, hours in setup.data.corpus_hours.items())
    still = "" if resumed_step is None else "more "
    past_steps = [step for step in steps if resumed_step is not None and step <= resumed_step]
    start = "new" if resumed_step is None else f"resuming at step {resumed_step}"
    precision = str(setup.dtype).removeprefix("torch.")
    console.print(
        f"Run: {setup.run.path}, {start}\n"
        f"Model: {parameters / 1e6:.1f} M parameters, {precision} on {setup.device.type}\n"
        f"Batch: {counted(data.batch_clips, 'clip')} in groups of {data.group_clips}; {groups} per device, on "
        f"{counted(layout.nodes, 'node')} with {counted(layout.devices, 'device')}\n"
        f"Corpus: {corpora}. The model will hear about {hours_heard:,.2f} h in "
        f"{counted(config.trainer.max_steps, 'step')}\n"
        f"Checkpoints: {len(steps)}, of which {disk.checkpoints_to_save} {still}will be saved\n"
        f"Disk: {disk}\n"
        f"{setup.plan.describe(steps, setup.run, dict.fromkeys(past_steps))}"
    )
    for note in setup.notes:
        console.print(f"Note: {note}")
    if not disk.fits:
        raise InputError(f"The checkpoints need more space than {setup.run.path} has: {disk}. {FREE_DISK_REMEDY}")


def check_and_announce(setup: Setup) -> None:
    """The rest of a dry run: the checks that `train` would make, without writing anything."""
    pick_mode(setup.config)
    state = newest_state(setup.run)
    announce(setup, state[0] if state else None)
