"""Full training states under resume/, and putting a run folder back to the newest one."""

import math
import shlex
import zipfile
from pathlib import Path
from typing import IO, Any

import torch

from ostinato.config.loading import load_config
from ostinato.config.schema import CheckpointSettings, Config
from ostinato.console import console
from ostinato.errors import InputError
from ostinato.files import STAGING_PREFIX, atomic, remove
from ostinato.runs.folder import Run, by_step, step_name
from ostinato.runs.metrics import read_log, rewind_log
from ostinato.runs.records import FORMAT, DamagedRecord, read_record, write_record

# A state is saved somewhat after it is due, since a step must end and the writes before it must finish.
MARGIN_MINUTES = 5
# The most training that is replayed when the newest state is lost: two default intervals between states.
MAX_REPLAY_MINUTES = 2 * CheckpointSettings.resume_minutes + MARGIN_MINUTES


def save_state(run: Run, step: int, state: dict[str, Any], keep: int) -> None:
    """Write the state, and only then delete all but the newest `keep`."""
    with atomic(run.resume / f"{step_name(step)}.pt") as staged, staged.open("wb") as file:
        try:
            torch.save({"format": FORMAT, **state}, file)
        except RuntimeError as error:
            # torch hides a full disk behind an error of its own.
            raise error.__context__ or error from None
    write_record(run.progress_file, saved_step=step)
    for old in list(run.states().values())[:-keep]:
        old.unlink()


def load_state(file: Path | IO[bytes]) -> dict[str, Any]:
    return torch.load(file, map_location="cpu", weights_only=True)


def newest_state(run: Run) -> tuple[int, Path] | None:
    """The step and file of the state to resume from, or None for a run that hasn't begun. Changes nothing.

    If states have been lost, so that resuming would throw away much training, it raises instead.
    """
    states = run.states()
    for step, path in reversed(states.items()):
        if _is_whole(path):
            _check_replay(run, step)
            return step, path
        console.print(f"{path} is damaged, so it can't be resumed from.")
    if states or by_step(run.checkpoints) or _furthest_step(run) > 0:
        raise _refusal(run, f"{run.resume} holds no whole training state")
    return None


def _check_replay(run: Run, step: int) -> None:
    """Refuse to resume from `step` if a later state was lost and more than a few minutes of training would be undone.

    A run that was merely killed has lost no state, and always resumes.
    """
    furthest = _furthest_step(run)
    if furthest <= step:
        return
    config = load_config([run.config_file.absolute()] if run.config_file.exists() else [])
    finished = furthest >= config.trainer.max_steps
    later_state_is_damaged = max(run.states()) > step
    later_state_was_deleted = not later_state_is_damaged and _saved_a_later_state(run, step, furthest, config)
    if not (later_state_is_damaged or later_state_was_deleted):
        return
    cause = f"{run.path} has reached step {furthest}, but the newest whole state in {run.resume} is of step {step}"
    if later_state_was_deleted and step == 0:
        raise _refusal(run, cause)
    newest_output = max([step, *by_step(run.checkpoints), *by_step(run.results)])
    # The checkpoint of a stop lies between two lines of the log, so its replay is timed up to the earlier line.
    last_logged = max([step, *(entry["step"] for entry in read_log(run))])
    if last_logged < newest_output < last_logged + config.run.log_every_steps:
        newest_output = last_logged
    if newest_output == step:
        return
    if (later_state_was_deleted and finished) or _training_minutes(run, step, newest_output) > MAX_REPLAY_MINUTES:
        again = f" To train again from step {step}, first move the later checkpoints and results out of the run."
        raise _refusal(run, cause, again)


def _saved_a_later_state(run: Run, step: int, furthest: int, config: Config) -> bool:
    if (saved_step := _saved_step(run)) is not None:
        return saved_step > step
    # Without progress.json, a later state was saved if the run has finished or has trained for long enough.
    overdue = _training_minutes(run, step, furthest) > config.checkpoints.resume_minutes + MARGIN_MINUTES
    return overdue or furthest >= config.trainer.max_steps


def _furthest_step(run: Run) -> int:
    """The last step of which the run has any trace: a checkpoint, a result or a line of the log."""
    return max([0, *by_step(run.checkpoints), *by_step(run.results), *(entry["step"] for entry in read_log(run))])


def _saved_step(run: Run) -> int | None:
    """The step of the last state that was written, whether or not it is still there. None if that is unknown."""
    try:
        return read_record(run.progress_file).get("saved_step")
    except (FileNotFoundError, DamagedRecord):
        return None


def _training_minutes(run: Run, first: int, last: int) -> float:
    """How long training from step `first` to `last` took, or infinity if the log ends earlier.

    It follows from the log's speeds, since copying a run changes the times of its files.
    """
    seconds, hours_before = 0.0, 0.0
    for entry in read_log(run):
        speed = entry["metrics"].get("train/audio_seconds_per_second")
        if entry["step"] > first and speed:
            seconds += 3600 * (entry["audio_hours"] - hours_before) / speed
        if entry["step"] >= last:
            return seconds / 60
        hours_before = entry["audio_hours"]
    return math.inf


def _refusal(run: Run, cause: str, other_remedy: str = "") -> InputError:
    trained = [path for step, path in by_step(run.checkpoints).items() if step > 0]
    if trained:
        way_on = f"go on from the weights in a new run: run.dir=NEW {shlex.quote(f'run.init_from={trained[-1]}')}"
    else:
        way_on = (
            "set run.dir to a new folder. The run has no trained weights left; if you have a copy of a checkpoint, "
            "go on from it with run.init_from=CHECKPOINT"
        )
    return InputError(
        f"{cause}, so the run can't continue. Nothing was changed.{other_remedy}\n"
        f"Restore the newest state from a backup, or {way_on}"
    )


def rewind(run: Run, step: int) -> None:
    """Set aside all that is later than `step`. On a GPU, training those steps again won't give the same weights."""
    # This comes first, so that if the rewind is killed, the next resume doesn't think that a later state was lost.
    write_record(run.progress_file, saved_step=step)
    # Results go first, so that a kill here leaves none without its weights.
    kinds = (by_step(run.results), by_step(run.checkpoints), run.states())
    later = [path for paths in kinds for other, path in paths.items() if other > step]
    for path in later:
        run.set_aside(path)
    if later:
        console.print(f"Moved {len(later)} items later than step {step} to {run.path / 'set-aside'}.")
    rewind_log(run, step)
    for folder in (run.checkpoints, run.resume):
        for unfinished in list(folder.glob(f"{STAGING_PREFIX}*")):
            remove(unfinished)


def _is_whole(path: Path) -> bool:
    # torch.load doesn't verify the checksums that torch.save writes.
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (zipfile.BadZipFile, EOFError, ValueError, NotImplementedError):
        return False
