"""Lists and downloads checkpoints on the Hugging Face Hub.

`snapshot_download` fetches the files, and transformers only opens the local directory. Given an id, `from_pretrained`
would ask the Hub to convert a `pytorch_model.bin`, and would treat an optional file that fails to download as absent.
"""

import glob
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import huggingface_hub
from huggingface_hub import errors, utils
from huggingface_hub.hf_api import RepoFile

from ostinato.errors import InputError
from ostinato.models.hub.other_formats import CONVERT, no_weights

CHECKPOINT = re.compile(r"checkpoint-(\d+)|initialmodel")
CONFIG = "config.json"
# transformers writes a feature extractor's settings to the first file, or as part of a processor's to the second.
PREPROCESSOR = "preprocessor_config.json"
PROCESSOR = "processor_config.json"
TRAINER_STATE = "trainer_state.json"
SAFETENSORS_PATTERNS = ("model.safetensors", "model.safetensors.index.json", "model-*-of-*.safetensors")
PICKLE_PATTERNS = ("pytorch_model.bin", "pytorch_model.bin.index.json", "pytorch_model-*-of-*.bin")
# The files that transformers looks for: all the weights, or the index of their shards.
WEIGHTS = (*SAFETENSORS_PATTERNS[:2], *PICKLE_PATTERNS[:2])
MODEL_SUFFIXES = (".json", ".safetensors", ".bin")
# By HTTP status. For any other, the Hub is busy or down.
REMEDIES = {
    401: "Log in with `hf auth login`.",
    402: "Wait until the download allowance is renewed or log in with `hf auth login`, then repeat the command.",
    403: "Ask for access on the model's page, and log in with `hf auth login`.",
}


@dataclass(frozen=True)
class Series:
    """A series of checkpoints on the Hub. Files are given as a hash for each file name."""

    commit: str = ""
    checkpoints: dict[str, dict[str, str]] = field(default_factory=dict)
    """The files of each checkpoint, by its id."""
    parent: str = ""
    """The id of the folder that holds the checkpoints."""
    parent_files: dict[str, str] = field(default_factory=dict)


def list_series(target: str) -> Series:
    """The checkpoints at or below owner/name[/folder], at the newest commit. There may be none."""
    repository, subfolder = _split(target)
    try:
        commit = str(huggingface_hub.model_info(repository).sha)
        entries = list(huggingface_hub.list_repo_tree(repository, recursive=True, revision=commit))
    except errors.RepositoryNotFoundError:
        return Series()
    except Exception as error:  # Network errors come from an HTTP library that changes between releases.
        # A single model needs no listing, and may be in the cache.
        if isinstance(huggingface_hub.try_to_load_from_cache(repository, str(PurePosixPath(subfolder, CONFIG))), str):
            return Series()
        raise _explain(target, error) from None
    # For each folder, the hash of each of its files.
    folders: dict[PurePosixPath, dict[str, str]] = defaultdict(dict)
    for entry in entries:
        if isinstance(entry, RepoFile) and (file := PurePosixPath(entry.path)).suffix in MODEL_SUFFIXES:
            folders[file.parent][file.name] = entry.lfs.sha256 if entry.lfs else entry.blob_id
    found = {folder for folder in folders if CHECKPOINT.fullmatch(folder.name)}
    found = {folder for folder in found if folder.parent.is_relative_to(subfolder)}
    series = sorted({f"{PurePosixPath(repository, folder.parent)}" for folder in found})
    if target.rstrip("/") in series:
        found = {folder for folder in found if folder.parent == PurePosixPath(subfolder)}
    elif len(series) > 1:
        raise InputError(f"{target} holds several series of checkpoints. Give one of: {', '.join(series)}.")
    if not found:
        return Series()
    parent = min(found).parent
    # A checkpoint without a feature extractor of its own uses the one beside its folder.
    inherited = {PREPROCESSOR: folders[parent].get(PREPROCESSOR, "")}
    if PROCESSOR in folders[parent]:
        inherited[f"../{PROCESSOR}"] = folders[parent][PROCESSOR]
    checkpoints = {f"{repository}/{folder}": inherited | folders[folder] for folder in found}
    return Series(commit, checkpoints, str(PurePosixPath(repository, parent)), folders[parent])


def download_checkpoint(target: str, output_directory: Path | None = None, commit: str | None = None) -> Path:
    """The local directory of a checkpoint's config and weights: in the Hub's cache, or under `output_directory`."""
    repository, subfolder = _split(target)
    checkpoint = PurePosixPath(subfolder)
    extractor_directories = [checkpoint, checkpoint.parent] if CHECKPOINT.fullmatch(checkpoint.name) else [checkpoint]
    config_patterns = [
        *_join_patterns([checkpoint], [CONFIG]),
        *_join_patterns(extractor_directories, [PREPROCESSOR, PROCESSOR]),
    ]
    # Many repositories hold the same weights in both formats, and transformers reads only the first.
    for weight_patterns in (SAFETENSORS_PATTERNS, PICKLE_PATTERNS):
        patterns = config_patterns + _join_patterns([checkpoint], weight_patterns)
        snapshot = _download_snapshot(target, patterns, output_directory, commit)
        if has_weights := any((snapshot / checkpoint / name).is_file() for name in WEIGHTS):
            break
    if output_directory is None:
        _require_extractor_in_cache(target, snapshot, extractor_directories)
    if not (snapshot / checkpoint / CONFIG).is_file():
        raise InputError(
            f"{target} is no folder here, and on the Hugging Face Hub it holds no {CONFIG}. "
            f"Check the spelling. For one checkpoint of a series, add its folder, as in /checkpoint-100. {CONVERT}"
        )
    if not has_weights:
        raise no_weights(str(repository / checkpoint))
    return snapshot / checkpoint


def download_file(target: str, name: str, output_directory: Path, commit: str) -> Path:
    """One file of the directory owner/name[/folder]."""
    directory = PurePosixPath(_split(target)[1])
    return _download_snapshot(target, _join_patterns([directory], [name]), output_directory, commit) / directory / name


def _download_snapshot(target: str, patterns: list[str], output_directory: Path | None, commit: str | None) -> Path:
    """The local root of the target's repository, with the files that match `patterns`."""
    with _reaching(target):
        # One worker uses one connection, and bursts of requests count against the Hub's rate limit.
        return Path(
            huggingface_hub.snapshot_download(
                _split(target)[0], revision=commit, local_dir=output_directory, allow_patterns=patterns, max_workers=1
            )
        )


def _join_patterns(directories: Iterable[PurePosixPath], name_patterns: Sequence[str]) -> list[str]:
    return [str(PurePosixPath(glob.escape(str(each)), pattern)) for each in directories for pattern in name_patterns]


def _require_extractor_in_cache(target: str, snapshot: Path, directories: Iterable[PurePosixPath]) -> None:
    """Raise if the repository may have a feature extractor that the cache lacks. It decides how input is scaled.

    Offline, `snapshot_download` checks a snapshot only against a cached listing. A cache that was filled file by file,
    as by `from_pretrained`, has no listing, but it has a record of each file that the Hub reported absent.
    """
    repository = _split(target)[0]
    with suppress(errors.CachedRepoTreeNotFoundError):
        huggingface_hub.get_cached_repo_tree(repository, revision=snapshot.name)
        return
    for directory in directories:
        if (snapshot / directory / PREPROCESSOR).is_file():
            return
        for file in (directory / PREPROCESSOR, directory / PROCESSOR):
            if huggingface_hub.try_to_load_from_cache(repository, str(file), revision=snapshot.name) is None:
                raise InputError(
                    f"The Hugging Face cache holds {target} without {file}, and the Hub can't be reached. "
                    "Repeat the command once with a connection; without internet, give a downloaded folder."
                )


def _split(target: str) -> tuple[str, str]:
    """owner/name[/folder] as the repository and the folder, which may be empty."""
    owner, name, *folders = target.split("/")
    return f"{owner}/{name}", "/".join(filter(None, folders))


@contextmanager
def _reaching(target: str) -> Iterator[None]:
    """Hide progress bars, and turn any failure to reach the Hub into an InputError."""
    try:
        with utils.disable_progress_bars():
            yield
    except InputError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.filename:
            # The trouble is with a local file, such as the cache on a full disk.
            raise
        raise _explain(target, error) from None


def _explain(target: str, error: BaseException) -> InputError:
    """The Hub's own reason, and what to do about it."""
    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        # The client reports most failures as a file that is missing from its cache.
        error = error.__cause__
    if not isinstance(error, errors.HfHubHTTPError):
        return InputError(
            f"{target} is no folder here, and can't be fetched from the Hugging Face Hub ({type(error).__name__}: "
            f"{error}). Check the connection and repeat the command; without internet, give a downloaded folder."
        )
    status = error.response.status_code
    answer = f"{status}: {error.server_message or error.response.reason_phrase}"
    is_absent = status == 404 or isinstance(error, errors.RepositoryNotFoundError)
    if is_absent and not isinstance(error, errors.GatedRepoError):
        return InputError(
            f"{target} is no folder here, and the Hugging Face Hub has no such model ({answer}). "
            "Check the spelling. A private model needs `hf auth login`."
        )
    remedy = REMEDIES.get(status, "Repeat the command later.")
    return InputError(f"The Hugging Face Hub did not give {target} ({answer}). {remedy}")
