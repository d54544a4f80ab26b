"""Weights at a step: saved as folders, and found again for evaluation."""

import math
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError

from ostinato.console import console
from ostinato.errors import InputError
from ostinato.files import atomic
from ostinato.models.base import Model, TrainableModel
from ostinato.models.loading import load_model
from ostinato.runs.folder import Run, step_name
from ostinato.runs.records import DamagedRecord, read_record, write_record
from ostinato.runs.results import CHECKPOINT_RECORD


@dataclass(frozen=True)
class Checkpoint:
    """Weights to evaluate, which are not loaded until `load` is called."""

    step: int
    load: Callable[[], Model]
    audio_hours: float = math.nan
    fingerprint: str | None = None
    """The weights' hash. Our own checkpoints store it, so one that has all its results is never loaded."""


def save_checkpoint(run: Run, model: TrainableModel, step: int, audio_hours: float, **extra: bool) -> None:
    with atomic(run.checkpoints / step_name(step)) as staged:
        try:
            model.save(staged)
        except SafetensorError as error:
            raise OSError(None, str(error)) from None
        write_record(staged / CHECKPOINT_RECORD, step=step, audio_hours=audio_hours, weights=model.fingerprint, **extra)
        # safetensors writes for its owner alone, whatever the umask, which would lock out the rest of a lab.
        for weights in staged.glob("*.safetensors"):
            shutil.copymode(staged / CHECKPOINT_RECORD, weights)


def open_checkpoint(folder: Path) -> Checkpoint:
    record = read_record(folder / CHECKPOINT_RECORD)

    def load() -> Model:
        model = load_model(str(folder))
        if model.fingerprint != record["weights"]:
            raise InputError(
                f"{folder} has changed since it was saved. Restore it, or to evaluate it as it is, "
                f"copy it without {CHECKPOINT_RECORD}."
            )
        return model

    return Checkpoint(record["step"], load, record["audio_hours"], record["weights"])


def open_checkpoints(folders: Iterable[Path]) -> list[Checkpoint]:
    """Those of the folders that are whole. The user is told of the others."""
    found = []
    for folder in folders:
        try:
            found.append(open_checkpoint(folder))
        except (OSError, DamagedRecord) as error:
            # A folder that is gone has just been set aside by a resuming `fit`, which needs no message.
            if folder.exists():
                console.print(f"{folder} is not evaluated, since it isn't whole: {error}")
    return found
