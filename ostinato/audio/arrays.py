"""Sound that a Python caller gives as an array rather than as a file."""

import numpy as np
import soxr
from numpy.typing import ArrayLike

from ostinato.audio import SAMPLE_RATE, Waveform
from ostinato.audio.causal_resampling import CausalResampler
from ostinato.audio.silence import refuse_silence
from ostinato.errors import InputError


def from_array(
    samples: ArrayLike, sample_rate: float | None, wanted_rate: int = SAMPLE_RATE, causal: bool = False
) -> Waveform:
    """A stimulus as finite mono samples at `wanted_rate`. If `causal`, none depends on later audio."""
    if not (sample_rate and sample_rate > 0):
        raise InputError("An array of samples doesn't say its rate. Give sample_rate, such as sample_rate=44100.")
    given = np.asarray(samples)
    if given.ndim != 1:
        raise InputError(f"The sound has shape {given.shape}. Give one channel, such as the mean of the channels.")
    if given.dtype.kind != "f":
        raise InputError(f"The sound holds {given.dtype} values. Give floats, with full scale at 1.")
    if not np.isfinite(given).all():
        raise InputError("The sound has samples that are not finite. Check how it was made.")
    waveform = np.array(given, np.float32)
    refuse_silence(waveform)
    if sample_rate == wanted_rate:
        return waveform
    if causal:
        return CausalResampler(sample_rate, wanted_rate).resample_chunk(waveform)
    return soxr.resample(waveform, sample_rate, wanted_rate)
