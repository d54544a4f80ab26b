"""Saves the weights at log-spaced steps, and at the step where training stops."""

import copy
from contextlib import suppress
from functools import partial
from pathlib import Path

import torch

from ostinato.lightning_modules.update_loop import UpdateLoop
from ostinato.models.base import TrainableModel
from ostinato.runs.background import BackgroundWriter
from ostinato.runs.checkpoints import save_checkpoint
from ostinato.runs.folder import Run, by_step, step_name
from ostinato.runs.records import DamagedRecord, read_record
from ostinato.runs.results import CHECKPOINT_RECORD


def snapshot(module: UpdateLoop, device: torch.device) -> TrainableModel:
    """An eval-mode copy of the network on `device`. Nothing that is done to the copy can affect training."""
    # deepcopy looks each object up in this memo before copying it. So the parameters go straight to `device`, and are
    # never duplicated on the GPU that trains.
    copies = {
        id(weights): torch.nn.Parameter(weights.detach().to(device, copy=True)) for weights in module.parameters()
    }
    return module.task.as_model(step_name(module.counters.step), copy.deepcopy(module.network, copies)).to(device)


class CheckpointSchedule:
    """Replaces Lightning's ModelCheckpoint, which has no log-spaced steps and stops training while it writes."""

    def __init__(self, run: Run, module: UpdateLoop, writer: BackgroundWriter) -> None:
        self.run, self.module, self.writer = run, module, writer

    def save_at_start(self) -> None:
        if self._is_scheduled(self.module.counters.step):
            self.save()
            # Waiting here finds a folder that can't be written before the first update, rather than after it.
            self.writer.wait()

    def save(self, **record_fields: bool) -> None:
        """Queue the current weights for writing, on rank 0, unless this step has them already."""
        counters = self.module.counters
        if self.module.trainer.is_global_zero and not (self.run.checkpoints / step_name(counters.step)).exists():
            model = snapshot(self.module, torch.device("cpu"))
            self.writer.submit(
                partial(save_checkpoint, self.run, model, counters.step, counters.audio_hours, **record_fields)
            )

    def save_at_end(self) -> None:
        """Save the last trained weights, wherever a callback or a signal has stopped the run."""
        # This step's checkpoint may still be queued, for an unfinished evaluation.
        self.writer.wait()
        if not self._is_scheduled(self.module.counters.step):
            self.save(saved_at_stop=True)

    def list_checkpoints_to_evaluate(self) -> dict[int, Path]:
        """Return the directories by step. Those saved only for a stop are left out, so a stop changes no curve."""
        return {step: path for step, path in by_step(self.run.checkpoints).items() if not self._is_only_for_stop(step)}

    def _is_only_for_stop(self, step: int) -> bool:
        if not self._is_scheduled(step) and not (self.run.results / step_name(step)).exists():
            with suppress(OSError, DamagedRecord):
                record = read_record(self.run.checkpoints / step_name(step) / CHECKPOINT_RECORD)
                return record.get("saved_at_stop", False)
        return False

    def _is_scheduled(self, step: int) -> bool:
        config = self.module.config
        return config.checkpoints.is_due(step, config.trainer.max_steps) and config.keeps_weights(step)
