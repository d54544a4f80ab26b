"""Strict and quiet loading of a Hugging Face folder."""

import copy
import json
import pickle
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError

from ostinato.errors import InputError
from ostinato.models.hub.other_formats import refuse_other_formats
from ostinato.models.hub.repositories import (
    CHECKPOINT,
    CONFIG,
    PICKLE_PATTERNS,
    PREPROCESSOR,
    PROCESSOR,
    SAFETENSORS_PATTERNS,
    WEIGHTS,
)
from ostinato.models.legacy_weights import is_legacy_file, load_legacy_file
from ostinato.startup import importing

MASK_VECTOR = "masked_spec_embed"
# A linear map in the head of an x-vector model, which has the same name as the convolutional encoder.
X_VECTOR_HEAD = ("feature_extractor.weight", "feature_extractor.bias")


def read_config(folder: Path) -> dict[str, Any]:
    if folder.is_dir():
        refuse_other_formats(folder, WEIGHTS)
        _refuse_folder_of_checkpoints(folder)
    if not (folder / CONFIG).is_file():
        raise InputError(f"{folder} holds no {CONFIG}. Give the folder of one Hugging Face checkpoint.")
    return read_json(folder / CONFIG)


def _refuse_folder_of_checkpoints(folder: Path) -> None:
    """Raise, naming a checkpoint, if the folder is a series or a run and has no weights of its own."""
    if any((folder / name).exists() for name in WEIGHTS):
        return
    if configs := [*folder.glob(f"*/{CONFIG}"), *folder.glob(f"checkpoints/*/{CONFIG}")]:
        raise InputError(
            f"{folder} holds checkpoints, but is not one itself. Give one of them, such as {max(configs).parent}."
        )


def read_preprocessor(folder: Path) -> dict[str, Any] | None:
    """The feature extractor's settings as transformers reads them, or None if the checkpoint has none.

    transformers' Trainer may leave them beside its checkpoint-N folders.
    """
    folder = folder.absolute()  # So that "." has a name and a parent.
    places = [folder, folder.parent] if CHECKPOINT.fullmatch(folder.name) else [folder]
    for place in places:
        files = {name: read_json(place / name) for name in (PREPROCESSOR, PROCESSOR) if (place / name).is_file()}
        # transformers raises the same error for absent settings as for damaged ones, so it can't be asked.
        if PREPROCESSOR in files or files.get(PROCESSOR, {}).keys() & {"feature_extractor", "audio_processor"}:
            if not isinstance(settings := _extractor_settings(files), dict):
                raise InputError(
                    f"{place / PROCESSOR} holds no settings of a feature extractor. Copy or download it again."
                )
            return settings
    return None


def _extractor_settings(files: dict[str, dict[str, Any]]) -> Any:
    """What transformers takes from these files. It is given copies, since it fails on an editor's byte-order mark."""
    with TemporaryDirectory(prefix="ostinato-") as copies:
        for name, content in files.items():
            Path(copies, name).write_text(json.dumps(content), encoding="utf-8")
        reader = transformers_class("FeatureExtractionMixin")
        try:
            return reader.get_feature_extractor_dict(copies, local_files_only=True)[0]
        except OSError:  # The processor's entry is null.
            return None


@cache
def transformers_class(class_name: str) -> Any:
    """A class of transformers, by name. The library is imported only now, because that takes seconds."""
    with importing():
        import transformers

        return getattr(transformers, class_name)


def load_network(
    name: str, folder: Path, class_name: str, unused: tuple[str, ...] = (), **config: Any
) -> tuple[Any, set[str]]:
    """The network in fp32 with every weight from the folder, and the names of the folder's parts that it lacks.

    unused: prefixes of weights that may be absent, because the caller discards that part.
    """
    network_class = transformers_class(class_name)
    try:
        with _quiet(), torch.random.fork_rng(devices=[]), _convert_legacy_weights(folder) as readable_directory:
            network, report = network_class.from_pretrained(
                readable_directory,
                dtype=torch.float32,
                weights_only=True,
                trust_remote_code=False,
                attn_implementation=None,  # config.json could name a Hub repository of kernels to import.
                return_dict=True,  # config.json could ask for tuples.
                local_files_only=True,
                ignore_mismatched_sizes=True,  # Refused below, by name.
                output_loading_info=True,
                **config,
            )
    except pickle.UnpicklingError:
        raise InputError(
            f"The weights of {name} are damaged, or hold objects other than tensors, which could run code. "
            "Get them again, or save them as safetensors."
        ) from None
    except (OSError, EOFError, RuntimeError, ValueError, SafetensorError, StrictDataclassError) as error:
        raise InputError(f"{name} can't be loaded ({error}). Copy or download it again.") from None

    missing = {key for key in report["missing_keys"] if not key.startswith(unused)}
    if mask_vector := {key for key in missing if key.endswith(MASK_VECTOR)}:
        # Fine-tuned checkpoints drop it. Features don't use it, and a random one must not be used for surprise.
        delattr(network.base_model, MASK_VECTOR)
        missing -= mask_vector
    unexpected = {key.removeprefix(f"{network.base_model_prefix}.") for key in report["unexpected_keys"]}
    parts = dict(network.base_model.named_children())
    # Older files hold buffers that transformers now computes.
    computed = dict(network.base_model.named_buffers())
    harmless = (*unused, *computed, *X_VECTOR_HEAD)
    surplus = {key for key in unexpected if key.split(".")[0] in parts and not key.startswith(harmless)}
    refuse_misfit(name, missing, [key for key, *_ in report["mismatched_keys"]], surplus)
    _break_weight_norm_cycles(network)
    return network, {key.split(".")[0] for key in unexpected}


@contextmanager
def _convert_legacy_weights(directory: Path) -> Iterator[Path]:
    """The directory, or if its weights have torch's legacy format, a temporary copy with them in the zip format."""
    legacy_files = [file for pattern in PICKLE_PATTERNS for file in directory.glob(pattern) if is_legacy_file(file)]
    if not legacy_files or any((directory / name).is_file() for name in SAFETENSORS_PATTERNS):
        yield directory
        return
    with TemporaryDirectory(prefix="ostinato-", ignore_cleanup_errors=True) as copy_directory:
        for file in directory.iterdir():
            if file not in legacy_files:
                Path(copy_directory, file.name).symlink_to(file.absolute())
                continue
            weights = load_legacy_file(file)
            if not isinstance(weights, dict) or not all(map(torch.is_tensor, weights.values())):
                raise pickle.UnpicklingError(f"{file} is not a dictionary of tensors")
            torch.save(weights, Path(copy_directory, file.name))
            del weights
        yield Path(copy_directory)


def assign_weights(name: str, network: Any, weights: dict[str, torch.Tensor]) -> Any:
    """A network from the meta device, in float32 with these weights, which must be exactly the ones that it has."""
    wanted = network.state_dict()
    misshapen = [key for key in wanted.keys() & weights.keys() if wanted[key].shape != weights[key].shape]
    refuse_misfit(name, wanted.keys() - weights.keys(), misshapen, weights.keys() - wanted.keys())
    network.load_state_dict(weights, assign=True)
    return network.float()


def refuse_misfit(name: str, missing: Collection[str], misshapen: Collection[str], surplus: Collection[str]) -> None:
    """Raise if any weight is missing, has the wrong shape or has no place in the architecture."""
    kinds = {"missing": missing, "of the wrong shape": misshapen, "with no place in it": surplus}
    faults = [f"{len(keys)} {kind}, such as {min(keys)}" for kind, keys in kinds.items() if keys]
    if faults:
        raise InputError(
            f"The weights of {name} don't fit the architecture: {'; '.join(faults)}. "
            "Check that they belong to this model."
        )


def _break_weight_norm_cycles(network: Any) -> None:
    """Replace each layer that has weight norm by a copy.

    torch puts such a layer in a reference cycle, which keeps a dropped checkpoint's whole file in memory. The copy is
    outside the cycle.
    """
    for name, layer in list(network.named_modules()):
        if torch.nn.utils.parametrize.is_parametrized(layer):
            network.set_submodule(name, copy.deepcopy(layer))
            vars(layer).clear()


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON ({error}). Copy or download it again.") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} holds no settings. Copy or download it again.")
    return content


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence transformers' warnings and progress bars."""
    from transformers.utils import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
