"""How many processes train, and the Lightning trainer that joins them."""

import logging
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import Checkpoint, ProgressBar
from pytorch_lightning.plugins import MixedPrecision
from pytorch_lightning.plugins.environments import LightningEnvironment, SLURMEnvironment, TorchElasticEnvironment
from pytorch_lightning.strategies import DDPStrategy
from torch.nn.parallel import DistributedDataParallel

from ostinato.config.schema import TrainerSettings
from ostinato.errors import InputError, explain

IGNORED_WARNINGS = (
    # The user has chosen the device and the launcher.
    "GPU available but not used",
    "The `srun` command is available",
    # torch says this of Lightning's own code, so neither we nor the user can act on it.
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",
)


@dataclass(frozen=True)
class Layout:
    """How many processes train on each node, on how many nodes, and who started them."""

    devices: int
    nodes: int
    environment: Any
    """Lightning's ClusterEnvironment for the launcher."""

    @property
    def world_size(self) -> int:
        return self.devices * self.nodes


def find_layout(settings: TrainerSettings, device: torch.device) -> Layout:
    """From torchrun or srun if one started this process, or else from the settings and the machine."""
    variables = os.environ
    environment: Any
    if TorchElasticEnvironment.detect():
        launcher, environment = "torchrun", TorchElasticEnvironment()
        devices = int(variables["LOCAL_WORLD_SIZE"])
        nodes = int(variables["WORLD_SIZE"]) // devices
    elif int(variables.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        if "SLURM_NTASKS_PER_NODE" not in variables:
            raise InputError("srun must start as many tasks on each node. Give it --ntasks-per-node, one task per GPU.")
        # Lightning's own requeue saves inside the signal handler, which can hang.
        launcher, environment = "srun", SLURMEnvironment(auto_requeue=False)
        devices, nodes = int(variables["SLURM_NTASKS_PER_NODE"]), int(variables["SLURM_NNODES"])
    else:
        visible = torch.cuda.device_count() if device.type == "cuda" else 1
        devices = visible if settings.devices == "auto" else int(settings.devices)
        return Layout(devices, 1 if settings.num_nodes == "auto" else int(settings.num_nodes), LightningEnvironment())
    for key, given, launched in (("devices", settings.devices, devices), ("num_nodes", settings.num_nodes, nodes)):
        if given not in ("auto", str(launched)):
            raise InputError(f"trainer.{key} is {given}, but {launcher} started {launched}. Set trainer.{key}=auto.")
    return Layout(devices, nodes, environment)


class DefaultStreamDDP(DDPStrategy):
    """DDP on the default CUDA stream.

    Lightning builds DDP on a side stream for the sake of CUDA graphs, which we don't use. Each gradient would then wait
    for a switch of streams.
    """

    def _setup_model(self, model: torch.nn.Module) -> DistributedDataParallel:
        return DistributedDataParallel(model, device_ids=self.determine_ddp_device_ids(), **self._ddp_kwargs)


def make_ddp_strategy(settings: TrainerSettings, **ddp_options: Any) -> DefaultStreamDDP:
    timeout = timedelta(minutes=settings.timeout_minutes)
    return DefaultStreamDDP(timeout=timeout, gradient_as_bucket_view=True, **ddp_options)


def make_trainer(
    settings: TrainerSettings,
    layout: Layout,
    device: torch.device,
    dtype: torch.dtype,
    callbacks: list[Callback],
    **options: Any,
) -> Trainer:
    """A Trainer for `UpdateLoop` on this layout. `options` are further arguments of the Trainer."""
    if device.type == "cuda" and layout.devices > torch.cuda.device_count():
        raise InputError(
            f"{layout.devices} processes a node need a GPU each, but torch sees {torch.cuda.device_count()}. Lower "
            f"trainer.devices, or under SLURM ask for --gres=gpu:{layout.devices} rather than --gpus-per-task."
        )
    if layout.nodes > 1 and isinstance(layout.environment, LightningEnvironment) and "NODE_RANK" not in os.environ:
        raise InputError(
            "trainer.num_nodes is above 1, but nothing has started the other nodes. Use submit or torchrun."
        )
    _quieten_lightning()
    plugins = [layout.environment]
    if dtype == torch.float16:
        plugins.append(MixedPrecision("16-mixed", device.type, torch.amp.GradScaler(device.type)))
    elif dtype == torch.bfloat16:
        plugins.append(MixedPrecision("bf16-mixed", device.type))
    strategy = make_ddp_strategy(settings) if layout.world_size > 1 else "auto"
    trainer = Trainer(
        accelerator=device.type,
        devices=layout.devices,
        num_nodes=layout.nodes,
        strategy=options.pop("strategy", strategy),
        plugins=plugins,
        callbacks=callbacks,
        # The data has no end, so a run is one epoch.
        max_epochs=1,
        # Lightning adds its own logger, checkpoints and progress bar unless told not to, and we have ours.
        logger=options.pop("logger", False),
        enable_checkpointing=any(isinstance(callback, Checkpoint) for callback in callbacks),
        enable_progress_bar=any(isinstance(callback, ProgressBar) for callback in callbacks),
        enable_model_summary=False,
        # An interval in batches makes callbacks such as EarlyStopping act in on_validation_end, not at the epoch's end.
        val_check_interval=sys.maxsize,
        # Our sampler already gives each rank its share.
        use_distributed_sampler=False,
        # Timing cuDNN's algorithms would stall every rank each time that one of them meets a new length.
        benchmark=False,
        **options,
    )
    # Before each batch, Lightning broadcasts whether rank 0 has had a SIGTERM and waits for the device to answer.
    # Our ranks agree on stopping in the reduction that each update makes anyway.
    trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]
    return trainer


def _quieten_lightning() -> None:
    # Lightning's notices describe the hardware, which we state ourselves. Its warnings still show.
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    # A profiler's report and a verbose callback's messages are notices too, which the user has asked for.
    for name in ("pytorch_lightning.profilers", "pytorch_lightning.callbacks"):
        logging.getLogger(name).setLevel(logging.INFO)
    for message in IGNORED_WARNINGS:
        warnings.filterwarnings("ignore", message)


@contextmanager
def leaving_on_failure(trainer: Any, but: type[Exception]) -> Iterator[None]:
    """End this rank at once if it fails alone. An error of type `but` strikes all ranks, and is just raised.

    A normal exit destroys the process group. Under NCCL that waits for the other ranks, which wait for this one.
    """
    try:
        yield
    except Exception as error:
        if isinstance(error, but) or not torch.distributed.is_initialized():
            raise
        if isinstance(error, InputError | OSError):
            message = explain(error)
        elif "by peer" in str(error):
            message = f"Rank {trainer.global_rank} ends, since another rank has."
        else:
            message = traceback.format_exc()
        sys.stdout.flush()
        print(message, file=sys.stderr, flush=True)
        trainer.strategy.launcher.kill(signal.SIGKILL)
        os._exit(1)
