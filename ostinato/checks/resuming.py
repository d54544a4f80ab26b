"""A save and a resume through `fit` itself, with a tiny model on every rank."""

from dataclasses import replace
from pathlib import Path

import torch
from pytorch_lightning import Trainer
from safetensors.torch import load_file
from torch import Tensor

from ostinato.checks.outcome import Outcome
from ostinato.checks.values import REINSTALL
from ostinato.config.loading import load_config
from ostinato.config.schema import Config
from ostinato.console import console
from ostinato.datamodules import synthetic
from ostinato.errors import InputError
from ostinato.locks import exclusive
from ostinato.runs.folder import Run, step_name
from ostinato.training.fit import train
from ostinato.training.setup import set_up
from ostinato.training.signals import stop_signals

NAME = "save and resume"
SAVED_STEP, LAST_STEP, CLIPS = 2, 4, 32
# The difference allowed between the two runs, as a share of how far the weights move after the save. It is not 0
# because a GPU's sums differ from run to run in their last digits.
GPU_LIMIT = 1e-2


def shared_folder(trainer: Trainer, scratch: Path) -> list[Outcome]:
    """Whether this rank sees the folder that rank 0 has made, and can write and lock a file in it."""
    problem = "" if scratch.is_dir() else f"{scratch.parent} is not the folder that rank 0 sees"
    if not problem:
        try:
            with exclusive(scratch / f"{trainer.global_rank}.lock", "the lock is taken"):
                pass
        except (InputError, OSError) as error:
            problem = str(error)
    remedy = "Set run.dir to a folder that every node can read, write and lock. Lustre must be mounted with flock."
    return [Outcome("run folder", not problem, problem or "every rank can write and lock in it", remedy)]


def save_and_resume(config: Config, trainer: Trainer, scratch: Path) -> list[Outcome]:
    """A run that is stopped and resumed must end like an undisturbed one. All ranks call it."""
    if trainer.is_global_zero:
        synthetic.generate("looping", scratch / "shards", CLIPS)
    trainer.strategy.barrier()
    for name, steps in (("undisturbed", LAST_STEP), ("resumed", SAVED_STEP), ("resumed", LAST_STEP)):
        _fit(config, scratch, name, steps, trainer.world_size)
    if not trainer.is_global_zero:
        return []
    expected, found = (_weights(scratch / name, LAST_STEP) for name in ("undisturbed", "resumed"))
    error = (found - expected).norm() / (expected - _weights(scratch / "undisturbed", SAVED_STEP)).norm()
    limit = 0.0 if trainer.strategy.root_device.type == "cpu" else GPU_LIMIT
    return [Outcome.within(NAME, error.item(), limit, "difference from an undisturbed run", REINSTALL)]


def _fit(user_config: Config, scratch: Path, name: str, steps: int, ranks: int) -> None:
    config = load_config(["demo.yaml"])
    # In half precision, a GPU's varying last digits would soon change a code, and two correct runs would drift apart.
    config.trainer = replace(user_config.trainer, max_steps=steps, pass_seconds=None, precision="32", compile="false")
    config.run.dir, config.data.shards = str(scratch / name), str(scratch / "shards")
    config.data.group_clips, config.data.batch_clips, config.data.validation_clips = 1, 2 * ranks, 1
    config.model.dropout = 0.1
    # A large epsilon stops AdamW from magnifying gradients that are only rounding error.
    config.optimizer.warmup_steps, config.optimizer.eps = 0, 1e-3
    config.evaluation.during_training, config.wandb.mode = False, "disabled"
    console.quiet = True
    try:
        with stop_signals() as signals:
            train(set_up("check", config), signals)
    finally:
        console.quiet = False


def _weights(run: Path, step: int) -> Tensor:
    saved = load_file(Run(run).checkpoints / step_name(step) / "model.safetensors")
    return torch.cat([saved[name].flatten() for name in sorted(saved)])
