"""A series of checkpoints as labs publish them on the Hugging Face Hub, there or in a local copy."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from ostinato.errors import InputError
from ostinato.files import digest
from ostinato.models.base import Model
from ostinato.models.hub import repositories
from ostinato.models.hub.final_weights import final_step_in_folder, final_step_on_hub
from ostinato.models.hub.ids import is_hub_id
from ostinato.models.loading import load_folder, load_model
from ostinato.models.settings import ComparisonSettings


@dataclass
class Download:
    """Loads one checkpoint of a series from the Hub, and deletes its files once they are read."""

    checkpoint: str
    commit: str
    stages: Sequence[str]
    files_hash: str
    """Stands for the checkpoint's files and the chosen stages, and is known without a download."""
    failure: InputError | None = None
    """Kept because each of a checkpoint's jobs asks for the model, and the Hub limits requests and downloads."""

    def __call__(self) -> Model:
        if self.failure:
            raise InputError(str(self.failure))
        try:
            with TemporaryDirectory(prefix="ostinato-", ignore_cleanup_errors=True) as scratch:
                directory = repositories.download_checkpoint(self.checkpoint, Path(scratch), self.commit)
                model = load_folder(self.checkpoint, directory)
            return model.select(self.stages)
        except InputError as error:
            # A copy has no traceback, which would keep the model in memory.
            self.failure = InputError(str(error))
            raise


Loaders = list[tuple[int, Callable[[], Model]]]


def checkpoint_series(target: str | Path, settings: ComparisonSettings | None = None) -> Loaders:
    """The steps of a folder or Hub repository of `checkpoint-N` and `initialmodel` folders, each with its loader.

    The final weights that transformers' Trainer saves beside those folders are a step too. Empty for any other target.
    """
    path = Path(target).expanduser()
    if path.is_dir():
        return _series_in_folder(path, settings)
    if is_hub_id(str(target)):
        return _series_on_hub(str(target), sorted(settings.stages if settings else ()))
    return []


def _series_in_folder(path: Path, settings: ComparisonSettings | None) -> Loaders:
    folders = _by_step(str(child) for child in path.iterdir() if child.is_dir())
    if folders and (final_step := final_step_in_folder(path, folders)) is not None:
        folders[final_step] = str(path)
    return [(step, partial(load_model, folders[step], settings)) for step in sorted(folders)]


def _series_on_hub(target: str, stages: list[str]) -> Loaders:
    series = repositories.list_series(target)
    ids = _by_step(series.checkpoints)
    if ids and (final_step := final_step_on_hub(series, ids)) is not None:
        ids[final_step] = series.parent
    files = series.checkpoints | {series.parent: series.parent_files}
    return [
        (step, Download(name, series.commit, stages, digest(files[name], stages))) for step, name in sorted(ids.items())
    ]


def _by_step(folders: Iterable[str]) -> dict[int, str]:
    """Those folders that are named as checkpoints. `initialmodel` is step 0."""
    by_step = {}
    for folder in sorted(folders):
        if match := repositories.CHECKPOINT.fullmatch(Path(folder).name):
            by_step[int(match[1] or 0)] = folder
    return by_step
