"""Telling a sound from silence or a constant offset (DC), which standardising would amplify into noise."""

from pathlib import Path

import numpy as np

from ostinato.audio import decoding
from ostinato.audio.decoding import Encoded
from ostinato.audio.mixing import Waveform
from ostinato.errors import InputError

# Resampling and lossy coding leave ripples on an offset, which span under this share of the offset.
# Within END_SAMPLES (0.1 s) of either end, the samples may reach twice the offset.
RIPPLE_SHARE = 0.05
END_SAMPLES = 1600
# Dither spans two of a file's rounding steps, and up to this many after resampling.
DITHER_STEPS = 4
STEP_OF_16_BITS = 2.0**-15


def is_silent(waveform: Waveform, source: Encoded | None = None) -> bool:
    """Whether a waveform holds only silence or an offset. Given the `source` file, its dither counts as silence too."""
    if not len(waveform):
        return True
    margin = min(len(waveform) // 4, END_SAMPLES)
    inner = waveform[margin : len(waveform) - margin]
    lowest, highest = float(inner.min()), float(inner.max())
    spread, offset = highest - lowest, max(highest, -lowest)
    dither = 0.0
    # The file is opened again only for a waveform that is faint enough to be dither.
    if source is not None and spread <= DITHER_STEPS * STEP_OF_16_BITS:
        dither = DITHER_STEPS * min(decoding.rounding_step(source), STEP_OF_16_BITS)
    return spread <= max(RIPPLE_SHARE * offset, dither) and float(np.abs(waveform).max()) <= 2 * offset + dither


def refuse_silence(waveform: Waveform, file: Path | str | None = None) -> None:
    if is_silent(waveform, file):
        name = file or "The sound"
        raise InputError(f"{name} is silent, or holds only a constant offset. Replace it or leave it out.")


def outline(waveform: Waveform) -> Waveform:
    """A waveform's two ends, with only its extremes between them. `is_silent` needs no more."""
    end = 2 * END_SAMPLES
    middle = waveform[end:-end]
    return np.r_[waveform[:end], middle.min(), middle.max(), waveform[-end:]] if len(middle) else waveform
