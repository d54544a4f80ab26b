"""The options and the result of measuring surprise."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from ostinato.errors import InputError
from ostinato.hardware import pick_dtype


@dataclass(frozen=True)
class InferenceOptions:
    """How a model is run on stimuli. A model ignores the options that its method has no use for."""

    precision: str = "auto"
    standardize: bool = True
    """False skips standardisation even if the model's preprocessor asks for it."""
    future_visible: bool = False
    """Let the model hear what follows each element."""
    batch_frames: int | None = None
    """How many frames go through the network at once. None chooses by the device."""
    negatives: int | str = 100
    """How many negatives to draw for each identity, or "all"."""

    def __post_init__(self) -> None:
        # These two calls raise an InputError for a bad value.
        pick_dtype(self.precision, torch.device("cpu"))
        negative_count(self.negatives)
        if self.batch_frames is not None and self.batch_frames < 1:
            raise InputError(f"batch_frames is {self.batch_frames}. It must be at least 1.")

    def frames_at_once(self, device: torch.device) -> int:
        # A CPU is fastest while the layers' outputs fit its cache, a GPU once its kernels outlast their launch.
        return self.batch_frames or (2048 if device.type == "cpu" else 16384)

    def autocast(self, device: torch.device) -> torch.autocast:
        dtype = pick_dtype(self.precision, device)
        return torch.autocast(device.type, dtype, enabled=dtype != torch.float32)


@dataclass(frozen=True)
class ElementScores:
    """One value for each element of a stimulus, and NaN for the elements that were not wanted."""

    surprise: NDArray[np.float64]
    """In nats. It is also NaN for an element that has no negative left."""
    left_out: NDArray[np.float64]
    """The share of negatives that were left out for having the target's code. 0 for a method without negatives."""
    levels: list[bytes] | None = None
    """For a model whose input is relative to the recent level: each element's level tokens, one byte per frame."""


@dataclass(frozen=True)
class FrameScores:
    """One value for each frame of a sound."""

    time: NDArray[np.float64]
    """When the frame ends, in seconds."""
    surprise: NDArray[np.float64]
    """Minus the log-probability of the frame's tokens given all earlier frames, in nats."""
    entropy: NDArray[np.float64]
    """The surprise that the model expected before it heard the frame."""


def negative_count(negatives: int | str) -> int | None:
    """The setting as a number, or None for all."""
    if str(negatives).lower() == "all":
        return None
    if not str(negatives).isdecimal() or int(negatives) < 1:
        raise InputError(f"negatives is {negatives!r}. Give a whole number from 1, or all.")
    return int(negatives)
