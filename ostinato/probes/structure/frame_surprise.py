"""A causal model's surprise at every frame of a recording."""

from dataclasses import asdict
from pathlib import Path

import pandas as pd
from numpy.typing import ArrayLike

from ostinato import audio
from ostinato.audio.arrays import from_array
from ostinato.errors import InputError
from ostinato.models.base import Model, require_model
from ostinato.models.inference import InferenceOptions


def frame_surprise(
    model: Model, sound: str | Path | ArrayLike, sample_rate: int | None = None, precision: str = "auto"
) -> pd.DataFrame:
    """A row for each frame: the `time` at which it ends, in seconds, and its `surprise` and `entropy` in nats.

    sound: a file of any length, or an array of mono samples together with its `sample_rate`.
    """
    require_model(model)
    options = InferenceOptions(str(precision))
    if isinstance(sound, str | Path):
        name, path = str(sound), Path(sound).expanduser()
        scores = model.frame_surprise(audio.stream_stimulus(path, causal=True), options)
    else:
        name, scores = "The sound", model.frame_surprise([from_array(sound, sample_rate, causal=True)], options)
    if not len(scores.time):
        raise InputError(f"{name} is shorter than one frame of {model.name}. Check the sound and its sample rate.")
    return pd.DataFrame(asdict(scores))
