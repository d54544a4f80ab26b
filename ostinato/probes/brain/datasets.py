"""Brain responses as the analyses take them, and the checks that every source passes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ostinato.audio.names import sound_name
from ostinato.errors import InputError
from ostinato.wording import counted

Array = NDArray[np.float64]

# Marks a score whose stage was selected as in the paper, on splits that share sounds with the test splits.
PAPER_SUFFIX = "_paper"

MIN_SOUNDS = 8
# Memory grows with the square of the sounds, and time with up to the cube.
MAX_SOUNDS = 2000
ALL = "all"
"""In the `roi` column of the summary tables: all of a participant's voxels."""


@dataclass(frozen=True)
class Voxels:
    """The responses of voxels or electrodes, from one or more participants."""

    sounds: list[str]
    responses: Array
    """Sounds x voxels x repeats. A voxel that has fewer repeats than others has NaN in its last ones."""
    labels: pd.DataFrame
    """A row per voxel: `voxel` (its column in the source), `participant`, `roi` (missing for none) and any others."""
    categories: list[str] | None = None
    """Each sound's category."""
    notes: list[str] = field(default_factory=list)
    name: str = "the data"
    """For notes: the release's name of the data set, or the name of a lab's file."""

    def mean_responses(self) -> Array:
        """Sounds x voxels: the mean over the repeats that each voxel has."""
        means = self.responses.mean(axis=2)
        lacks_repeats = np.isnan(means[0])
        means[:, lacks_repeats] = np.nanmean(self.responses[:, lacks_repeats], axis=2)
        return means


@dataclass(frozen=True)
class Components:
    """The response profiles into which Norman-Haignere et al. 2015 factorised their voxels. They have no repeats."""

    sounds: list[str]
    responses: Array
    """Sounds x components."""
    names: list[str]
    categories: list[str]


def is_primary(roi: str) -> bool:
    """Whether the ROI is primary auditory cortex, which the paper compares with each of the other ROIs."""
    return roi.lower() == "primary"


def primary_first(rois: Iterable[str]) -> list[str]:
    return sorted(rois, key=lambda roi: (not is_primary(roi), roi))


def first_few(names: Iterable[Any], shown: int = 5) -> str:
    """A list for a message, as in "a, b, c, d, e and 7 more"."""
    texts = [str(name) for name in names]
    return ", ".join(texts[:shown]) + (f" and {len(texts) - shown} more" if len(texts) > shown else "")


def as_labels(values: Iterable[Any]) -> list[str]:
    """Labels as text, whether they were stored as bytes, strings or numbers. A missing one is empty."""

    def text(value: Any) -> str:
        if isinstance(value, bytes):
            return value.decode(errors="replace").strip()
        if pd.isna(value):
            return ""
        if isinstance(value, float | np.floating) and value.is_integer():
            # MATLAB stores participant 3 as 3.0.
            return str(int(value))
        return str(value).strip()

    return [text(value) for value in values]


def checked_sound_names(source: Path, values: Iterable[Any]) -> list[str]:
    """The sounds that `source` lists. Empty or repeated names are refused, as are too few or too many sounds."""
    names = [sound_name(text) for text in as_labels(values)]
    if "" in names:
        raise InputError(f"{source}: sound {names.index('')} has no name. Name every sound after its file.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"{source} lists {first_few(repeated)} more than once. List each sound once, with its repeats."
        )
    if len(names) < MIN_SOUNDS:
        raise InputError(
            f"{source} has {counted(len(names), 'sound')}. Training and test halves need at least {MIN_SOUNDS}."
        )
    if len(names) > MAX_SOUNDS:
        raise InputError(f"{source} has {len(names):,} sounds, and the limit is {MAX_SOUNDS:,}. Save a subset of them.")
    return names


def checked_finite(
    source: Path,
    responses: NDArray[Any],
    sounds: Sequence[str],
    columns: Sequence[str],
    may_be_nan: NDArray[np.bool_] | bool = False,
) -> Array:
    """The responses in float64, or an error that names the first one that is NaN or infinite.

    `may_be_nan` marks the voxels' repeats that are exempt, as voxels x repeats.
    """
    if responses.dtype.kind not in "fiu":
        raise InputError(f"{source} holds responses of type {responses.dtype}. Save them as real numbers.")
    is_gap = ~(np.isfinite(responses) | may_be_nan)
    if is_gap.any():
        sound, column, *_ = np.unravel_index(is_gap.argmax(), is_gap.shape)
        raise InputError(
            f"{source} holds {counted(int(is_gap.sum()), 'non-finite response')}, the first for sound {sounds[sound]} "
            f"in voxel or component {columns[column]}. Remove those sounds, or make those voxels or repeats NaN for "
            "every sound."
        )
    return np.require(responses, np.float64, ["C_CONTIGUOUS", "WRITEABLE", "ENSUREARRAY"])
