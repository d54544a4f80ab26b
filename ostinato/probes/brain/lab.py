"""The reader of a lab's own responses, NAME.npz."""

import re
import zlib
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, is_zipfile

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ostinato.errors import InputError, unknown
from ostinato.probes.brain.datasets import Voxels, as_labels, checked_sound_names, first_few
from ostinato.probes.brain.exclusions import checked_voxels
from ostinato.wording import counted

_REQUIRED = ("sounds", "responses", "participant")
_OPTIONAL = ("roi", "voxel_name", "category")
_KEYS = (*_REQUIRED, *_OPTIONAL)
# Refused, where other unknown arrays are only named in a note: a misspelt `roi` would drop every ROI.
_MISSPELT_KEYS = ("rois", "participants", "sound", "response")
_NO_LABEL = ("", "nan", "none", "n/a", "<na>")
# Few experiments play a sound more often than this, whereas a time axis is usually longer.
MAX_UNSTATED_REPEATS = 30
_TIME_ARRAY_NAME = re.compile(r"(?<![a-z])(t|ts|ms|secs?|seconds|lags?|latenc(y|ies)|bins?|windows?)(?![a-z])|time")


def read(path: str | Path) -> Voxels:
    path = Path(path)
    # The names are read first, so that a file with too many sounds is refused before its responses are loaded.
    sounds = checked_sound_names(path, _load_arrays(path, ("sounds",))["sounds"].ravel())
    arrays = _load_arrays(path, _KEYS)
    responses = arrays["responses"]
    if responses.ndim == 2:
        responses = responses[:, :, None]
    participants = as_labels(arrays["participant"].ravel())
    if responses.ndim == 3 and len(participants) == 1:
        participants *= responses.shape[1]
    if responses.ndim != 3 or responses.shape[:2] != (len(sounds), len(participants)) or not responses.size:
        raise InputError(
            f"{path}: `responses` has shape {arrays['responses'].shape}, but `sounds` and `participant` call for "
            f"({len(sounds)}, {len(participants)}, repeats). Order its axes as sounds x voxels x repeats, "
            "and give a participant for each voxel."
        )
    _check_time_axis(path, responses.shape, has_voxel_labels=arrays["participant"].size > 1)
    _check_repeats(path, responses.shape)

    labels = _voxel_labels(path, arrays, participants)
    voxels = checked_voxels(path.name, path, sounds, responses, labels, _categories(path, arrays, len(sounds)))
    voxels.notes.extend(_reading_notes(path, responses.shape))
    return voxels


def _voxel_labels(path: Path, arrays: dict[str, NDArray[Any]], participants: list[str]) -> pd.DataFrame:
    voxels = len(participants)
    if "" in participants:
        raise InputError(f"{path}: voxel {participants.index('')} has no `participant`. Label or remove it.")
    rois = _optional_labels(path, arrays, "roi", voxels, "voxel")
    _refuse_two_spellings(path, "participant", participants)
    _refuse_two_spellings(path, "roi", rois)
    labels = pd.DataFrame({"voxel": range(voxels), "participant": participants, "roi": [roi or None for roi in rois]})
    names = _optional_labels(path, arrays, "voxel_name", voxels, "voxel")
    if any(names):
        labels.insert(1, "voxel_name", [name or None for name in names])
    return labels


def _categories(path: Path, arrays: dict[str, NDArray[Any]], sounds: int) -> list[str] | None:
    categories = _optional_labels(path, arrays, "category", sounds, "sound")
    _refuse_two_spellings(path, "category", categories)
    return categories if any(categories) else None


def _optional_labels(path: Path, arrays: dict[str, NDArray[Any]], key: str, count: int, noun: str) -> list[str]:
    """A label for each of `count` voxels or sounds, which is empty where the file gives none."""
    if key not in arrays:
        return [""] * count
    labels = as_labels(arrays[key].ravel())
    if len(labels) != count:
        raise InputError(
            f"{path}: `{key}` has {counted(len(labels), 'label')} for {counted(count, noun)}. "
            "Use '' where there is none."
        )
    return ["" if label.lower() in _NO_LABEL else label for label in labels]


def _reading_notes(path: Path, shape: tuple[int, ...]) -> list[str]:
    """How the file was understood, so that the user can see a swapped axis or a misnamed array."""
    sounds, voxels, _ = shape
    notes = []
    if sounds == voxels:
        notes.append(f"{path.name} has as many voxels as sounds. Its first axis was read as the sounds.")
    notes.append(f"{path.name} was read as {_in_words(shape)}.")
    with np.load(path) as archive:
        ignored = [name for name in archive if name.lower() not in (*_KEYS, "repeats")]
    if ignored:
        notes.append(f"Ignored in {path.name}: {first_few(ignored)}. The optional arrays are {first_few(_OPTIONAL)}.")
    return notes


def _in_words(shape: tuple[int, ...]) -> str:
    return " x ".join(map(counted, shape, ("sound", "voxel", "repeat")))


def _check_time_axis(path: Path, shape: tuple[int, ...], has_voxel_labels: bool) -> None:
    """Refuse a file with an array of times that is as long as an axis that would be read as repeats or as voxels."""
    with np.load(path) as archive:
        names = tuple(name.lower() for name in archive if _TIME_ARRAY_NAME.search(name.lower()))
    for name, times in _load_arrays(path, names).items():
        is_repeat_axis = times.size == shape[2] > 1
        if is_repeat_axis or (times.size == shape[1] > 1 and not has_voxel_labels):
            raise InputError(
                f"{path}: `responses` would be read as {_in_words(shape)}, but `{name}` has {times.size} values, so "
                f"the {'third' if is_repeat_axis else 'second'} axis seems to be time. Average `responses` over a "
                f"window of time first. If that axis is not time, remove `{name}` from the file."
            )


def _check_repeats(path: Path, shape: tuple[int, ...]) -> None:
    """Time points that were taken for repeats would give a reliability, and so a corrected R2, that means nothing."""
    repeats = shape[2]
    if repeats == 1:
        # The file's `repeats` may then say how many were averaged.
        return
    # One number, or one for each participant or voxel.
    stated = np.ravel(_load_arrays(path, ("repeats",)).get("repeats", [])).tolist()
    if repeats in stated:
        return
    reading = f"{path}: `responses` would be read as {_in_words(shape)}"
    if repeats > MAX_UNSTATED_REPEATS:
        raise InputError(
            f"{reading}, but a third axis longer than {MAX_UNSTATED_REPEATS} is more likely to be time. If it is, "
            f"average over a window of time first. If each sound was really played {repeats} times, save "
            f"repeats={repeats} in the file as well."
        )
    if stated:
        raise InputError(
            f"{reading}, but `repeats` holds {first_few(stated)}. Check the order of the axes, "
            "or correct or remove `repeats`."
        )


def _load_arrays(path: Path, keys: tuple[str, ...]) -> dict[str, NDArray[Any]]:
    """Those of `keys` that the file holds, in any letter case."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check brain.datasets.")
    if not is_zipfile(path):
        raise InputError(f"{path} is not a whole .npz file. Save it again with numpy.savez.")
    arrays = {}
    with np.load(path) as archive:
        for stored in archive:
            key = stored.lower()
            if key in _MISSPELT_KEYS:
                raise InputError(f"{path}: {unknown('array', stored, _KEYS)}")
            if key not in keys:
                continue
            try:
                arrays[key] = np.asarray(archive[stored])
            except (ValueError, OSError, EOFError, BadZipFile, zlib.error) as error:
                raise InputError(
                    f"{path}: `{stored}` can't be read ({error}). Save it again as numbers or, for labels, "
                    "as numpy.array(labels, dtype=str)."
                ) from None
        if missing := [key for key in _REQUIRED if key not in map(str.lower, archive)]:
            raise InputError(f"{path} lacks {first_few(missing)}; it holds {first_few(archive)}. Add or rename them.")
    return arrays


def _refuse_two_spellings(path: Path, key: str, labels: list[str]) -> None:
    """Labels such as Primary and primary would be scored as two ROIs, where the user probably means one."""
    seen: dict[str, str] = {}
    for label in dict.fromkeys(labels):
        if (other := seen.setdefault(label.lower(), label)) != label:
            raise InputError(f"{path}: `{key}` has both '{other}' and '{label}'. Spell them alike, or rename one.")
