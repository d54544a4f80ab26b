"""Resampling in which no output sample depends on later input, for the causal model.

soxr's filter looks 5 ms ahead, and its FFTs spread rounding errors up to 80 ms ahead. The causal model ignores gain, so
after digital silence it would hear those errors as a loud sound, and be surprised before the real one began.
"""

import math
from fractions import Fraction

import numpy as np

from ostinato.audio.mixing import Waveform

# The low-pass filter delays the sound by this many samples at the lower of the two rates: 2 ms at 16 kHz.
DELAY_SAMPLES = 32
# Its cutoff is this share of the lower rate's Nyquist frequency, and its stop band is 70 dB down.
CUTOFF, KAISER_BETA = 0.95, 6.8
# The ratio of two whole rates is exact up to this. The filter's length grows with the ratio's terms.
MAX_DENOMINATOR = 100_000


class CausalResampler:
    """A polyphase filter for one sound, given as consecutive blocks. It is used like soxr.ResampleStream."""

    def __init__(self, rate: float, wanted_rate: int) -> None:
        # scipy.signal takes a second to import, which most commands can do without.
        from scipy.signal import firwin

        self._up, self._down = Fraction(wanted_rate / rate).limit_denominator(MAX_DENOMINATOR).as_integer_ratio()
        period = max(self._up, self._down)
        self._filter = self._up * firwin(
            2 * DELAY_SAMPLES * period + 1, CUTOFF / period, window=("kaiser", KAISER_BETA)
        )
        self._past = np.empty(0, np.float32)
        """The latest input. It starts at a moment at which both rates have a sample."""

    def resample_chunk(self, block: Waveform, last: bool = False) -> Waveform:
        """The output samples that fall before the end of this block. None is held back, so `last` changes nothing."""
        from scipy.signal import upfirdn

        if not len(block):
            return block
        recent = np.concatenate([self._past, block])
        first, stop = (math.ceil(Fraction(len(part) * self._up, self._down)) for part in (self._past, recent))
        out_of_reach = max(len(recent) - math.ceil(len(self._filter) / self._up), 0)
        self._past = recent[out_of_reach // self._down * self._down :]
        return upfirdn(self._filter, recent, self._up, self._down)[first:stop].astype(np.float32)
