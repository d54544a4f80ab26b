"""What the update loop needs from an objective."""

import copy
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Self, TypeVar, cast

import numpy as np
import torch
from torch import Tensor, nn

from ostinato.audio import SAMPLE_RATE
from ostinato.config.schema import Config
from ostinato.datamodules.batches import Group
from ostinato.datamodules.cutting import MAX_SECONDS
from ostinato.errors import InputError
from ostinato.lightning_modules.health import HealthRule
from ostinato.models.base import Model, TrainableModel
from ostinato.models.kernels.choice import AttentionKernel


@dataclass(frozen=True)
class PreparedGroup:
    """A group of clips with the random choices that were made for it. A task that makes more of them extends this."""

    waveforms: Tensor
    """Clips x samples, on the host."""
    seed: int
    """Seeds what is drawn on the device, such as dropout."""

    @property
    def samples(self) -> int:
        """The samples of all its clips together."""
        return self.waveforms.numel()


GroupType = TypeVar("GroupType", bound=PreparedGroup)


class Task(ABC, Generic[GroupType]):
    """A network, and the loss that trains it.

    The loss is a sum over items, such as masked frames or clips. The loop adds up the sums and the weights of all
    groups on all ranks and then divides, so an update doesn't depend on how its batch was shared out. Parameters that
    don't require a gradient stay frozen. Every other parameter must get a gradient in each pass.

    Batch norm normalises over whatever `sums` puts through it at once. The size of a pass depends on the device, so a
    task with batch norm must put each group through alone.
    """

    sum_names: tuple[str, ...] = ("loss",)
    """The keys of `sums`. Each is logged as train/NAME and validation/NAME."""
    health_rule: type[HealthRule] = HealthRule
    is_compilable = False
    """Whether `sums` calls regions that are marked `compilable`."""
    attention_kernels: tuple[AttentionKernel, ...] = ()
    """The kernels that the network's attention can use on a GPU, besides the default."""

    def __init__(self, config: Config, network: nn.Module | None = None) -> None:
        """Without `network`, a new one that follows from run.seed."""
        self.config = config
        if network is None:
            torch.manual_seed(config.run.seed)
            network = self.new_network(config)
        self.network: Any = network.train()

    @classmethod
    @abstractmethod
    def new_network(cls, config: Config) -> nn.Module: ...

    @abstractmethod
    def as_model(self, name: str, network: nn.Module) -> TrainableModel:
        """A copy of the task's network as a model to save and evaluate."""

    @abstractmethod
    def sums(self, groups: Sequence[GroupType], step: int) -> dict[str, Tensor]:
        """One forward pass on these groups: each of `sum_names`, summed over their items. "loss" is minimised."""

    def weight(self, group: GroupType) -> int:
        """How many items the group's sums are over. It is known on the host, which so never waits for the device."""
        return len(group.waveforms)

    def prepare(self, group: Group, generator: np.random.Generator) -> GroupType:
        """Make the group's random choices. It runs in the loader's threads, and must draw from `generator` alone."""
        return cast(GroupType, PreparedGroup(group.waveforms, int(generator.integers(2**63))))

    def adapt_to(self, data: Any) -> None:
        """Called with the run's `TrainingData` before training, for a network whose shape depends on it."""
        return

    def schedules(self, step: int) -> dict[str, float]:
        """The task's settings that change with the step, for the log."""
        return {}

    def check_clip_lengths(self, shortest: int, longest: int) -> None:
        """Refuse clips that are too short for the task. The lengths are in samples, after cropping.

        `longest` sets aside rare long clips: a tenth of the training audio is in clips at least this long.
        """
        return

    def optimizer(self, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        """It must be fused: Lightning unscales any other's fp16 gradients a second time."""
        settings = self.config.optimizer
        if settings.algorithm == "sgd":
            return torch.optim.SGD(
                parameters, momentum=settings.momentum, weight_decay=settings.weight_decay, fused=True
            )
        first, second = settings.betas
        return torch.optim.AdamW(
            parameters, betas=(first, second), eps=settings.eps, weight_decay=settings.weight_decay, fused=True
        )

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    # Sizing the passes

    @property
    def max_pass_samples(self) -> int:
        """The most audio that one pass can take, however much memory there is."""
        return sys.maxsize

    def stand_in(self, position: int, waveforms: Tensor) -> Any:
        """A group like those of the task's data, made of these clips x samples at 16 kHz, for timing and checks."""
        return Group(position, waveforms)

    def dummy_group(self) -> GroupType:
        """One silent clip of the greatest length, which goes through every layer and is the same in every run."""
        return self.prepare(self.stand_in(0, torch.zeros(1, MAX_SECONDS * SAMPLE_RATE)), np.random.default_rng(0))

    # run.init_from

    @classmethod
    def from_parent(cls, config: Config, parent: Model) -> Self:
        """The task with another model's weights."""
        task = cls(config)
        own = task.as_model(parent.name, copy.deepcopy(task.network))
        if not (isinstance(parent, TrainableModel) and (parent.kind, parent.settings()) == (own.kind, own.settings())):
            raise InputError(
                f"run.init_from: {parent.name} has another architecture. Repeat the model settings of its run."
            )
        task.network.load_state_dict(parent.network.state_dict())
        return task

    def save_architecture(self, file: Path) -> None:
        """For a task whose parent may differ from a new network in ways that the config doesn't state."""
        return

    @classmethod
    def from_architecture(cls, config: Config, files: Sequence[Path]) -> Self | None:
        """The task with any weights, shaped by the first usable of these saved architectures or config.json files."""
        return cls(config)

    # `ostinato check`

    def for_comparing_devices(self) -> Self:
        """A copy whose loss is the same on any device, but for rounding, provided that dropout is off."""
        return copy.deepcopy(self)
