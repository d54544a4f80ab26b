"""The weights that transformers' Trainer saves when it finishes, beside its checkpoint-N folders."""

import filecmp
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ostinato.console import console
from ostinato.models.hub import repositories
from ostinato.models.hub.pretrained import read_json
from ostinato.models.hub.repositories import TRAINER_STATE

WEIGHT_FILE = re.compile(r"model(-\d+-of-\d+)?\.safetensors|pytorch_model(-\d+-of-\d+)?\.bin")


def final_step_in_folder(folder: Path, checkpoints: dict[int, str]) -> int | None:
    """The step of the weights at the top of the folder. None if there are none to add to the checkpoints."""
    weights = _weight_files(file.name for file in folder.iterdir())

    def holds_same_weights(checkpoint: str) -> bool:
        equal, _, _ = filecmp.cmpfiles(folder, checkpoint, weights, shallow=False)
        return equal == weights

    if not weights or any(map(holds_same_weights, checkpoints.values())):
        return None
    state = read_json(folder / TRAINER_STATE) if (folder / TRAINER_STATE).is_file() else {}
    return _step_from_state(str(folder), state, checkpoints)


def final_step_on_hub(series: repositories.Series, steps: Collection[int]) -> int | None:
    """The same for a series on the Hub, whose checkpoints have these steps. No weights are downloaded."""
    weights = _weight_files(series.parent_files)

    def holds_same_weights(files: dict[str, str]) -> bool:
        return all(files.get(name) == series.parent_files[name] for name in weights)

    if not weights or any(map(holds_same_weights, series.checkpoints.values())):
        return None
    state = {}
    if TRAINER_STATE in series.parent_files:
        with TemporaryDirectory(prefix="ostinato-") as scratch:
            state = read_json(repositories.download_file(series.parent, TRAINER_STATE, Path(scratch), series.commit))
    return _step_from_state(series.parent, state, steps)


def _weight_files(names: Iterable[str]) -> list[str]:
    return sorted(filter(WEIGHT_FILE.fullmatch, names))


def _step_from_state(folder: str, state: dict[str, Any], checkpoint_steps: Collection[int]) -> int | None:
    """The step that the Trainer's state gives the final weights. If it is in doubt, prints why and returns None."""
    step = state.get("global_step")
    if type(step) is not int or step < 0:
        reason = f"no {TRAINER_STATE} beside them gives their step"
    elif state.get("best_model_checkpoint"):
        # With load_best_model_at_end, the Trainer goes back to earlier weights and leaves global_step as it is.
        reason = f"they may be those of step {step} or of the best checkpoint, {state['best_model_checkpoint']}"
    elif step in checkpoint_steps:
        reason = f"their step, {step}, already has a checkpoint"
    else:
        return step
    console.print(
        f"The weights at the top of {folder} are left out, because {reason}. To score them, copy the files at the top "
        "to a folder of their own, or to checkpoint-N beside the other checkpoints if you know their step N."
    )
    return None
