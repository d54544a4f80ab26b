"""Times the updates of `fit` on batches that are already in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from torch import Tensor

from ostinato.audio import SAMPLE_RATE
from ostinato.config.schema import Config
from ostinato.datamodules.batches import Batch
from ostinato.datamodules.datamodule import find_common_lengths
from ostinato.hardware import clock, peak_bytes
from ostinato.lightning_modules.kinds import kind_of
from ostinato.lightning_modules.update_loop import UpdateLoop
from ostinato.training.launch import Layout, make_trainer


@dataclass(frozen=True)
class Timing:
    seconds_per_update: float
    pass_seconds: float
    """The most audio that a pass may hold."""
    peak_bytes: int
    module: UpdateLoop


def time_updates(
    config: Config,
    layout: Layout,
    device: torch.device,
    dtype: torch.dtype,
    updates: Sequence[Sequence[Tensor]],
    warm_up: int,
    at_least_updates: int = 1,
    at_least_seconds: float = 0.0,
    **trainer_options: Any,
) -> Timing:
    """Time the updates after the first `warm_up`. All ranks call it.

    updates: the groups of each update, as clips x samples. They are repeated in turn, with new random choices.
    """
    task = kind_of(config).task_class()(config)
    module = UpdateLoop(task, find_common_lengths([clips.shape[1] for groups in updates for clips in groups]))

    def batches() -> Iterator[Batch[Any]]:
        for number, groups in enumerate(cycle(updates)):
            yield Batch(
                number,
                [module.prepare(task.stand_in(position, clips), number) for position, clips in enumerate(groups)],
            )

    stopwatch = _Stopwatch(warm_up, at_least_updates, at_least_seconds)
    trainer = make_trainer(config.trainer, layout, device, dtype, [stopwatch], **trainer_options)
    trainer.fit(module, batches())
    peak = peak_bytes(trainer.strategy.root_device)
    return Timing(sum(stopwatch.seconds) / len(stopwatch.seconds), module.pass_samples / SAMPLE_RATE, peak, module)


class _Stopwatch(Callback):
    """Times each update, and ends the training once enough have been timed.

    It leaves out the time between batches, whose work `fit` gives to the loader's threads.
    """

    def __init__(self, warm_up: int, at_least_updates: int, at_least_seconds: float) -> None:
        self.warm_up, self.at_least_updates, self.at_least_seconds = warm_up, at_least_updates, at_least_seconds
        self.seconds: list[float] = []
        self._latest_seconds = 0.0

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, *_: Any, **__: Any) -> None:
        self._started = clock(pl_module.device)
        is_timed = pl_module.counters.batches >= self.warm_up
        enough = len(self.seconds) + 1 >= self.at_least_updates and self._has_timed_long_enough()
        pl_module.stop_requested = is_timed and enough

    def _has_timed_long_enough(self) -> bool:
        """The current update is expected to take as long as the one before, which may be part of the warm-up."""
        return sum(self.seconds) + self._latest_seconds >= self.at_least_seconds

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any, **__: Any) -> None:
        self._latest_seconds = clock(pl_module.device) - self._started
        if pl_module.counters.batches > self.warm_up:
            self.seconds.append(self._latest_seconds)
        trainer.should_stop = pl_module.stop_agreed
