"""From FFmpeg's frames to blocks of mono samples, and noticing a mix-down that holds no sound."""

from collections.abc import Iterable, Iterator

import av
import numpy as np
from numpy.typing import NDArray

from ostinato.audio.unusable import UnusableAudio

BLOCK_SECONDS = 2
MAX_BLOCK_SAMPLES = 1 << 20
# Channels cancel if their mean has under this share of their power (-30 dB).
CANCELLED_SHARE = 1e-3
# A quieter block (-80 dBFS) may cancel, as in a pause. A quieter file (-140 dBFS) holds only rounding errors.
FAINTEST_BLOCK_POWER = 1e-8
FAINTEST_FILE_POWER = 1e-14
# Every 31st sample is enough to compare powers.
POWER_STRIDE = 31
# Within windows of this length, a 20 Hz tone has 12% of its energy in its variance, and a coded offset under 2%.
OFFSET_WINDOW_SECONDS = 0.01
MIN_VARYING_SHARE = 0.02

Waveform = NDArray[np.float32]


def gather(frames: Iterable[av.AudioFrame]) -> Iterator[tuple[Waveform, int]]:
    """Blocks of channels x samples, each with its rate. A frame is too short for numpy to be quick on."""
    queue, block_samples = av.AudioFifo(), 0
    for frame in frames:
        frame.pts = None  # The queue would refuse a jump in the timestamps.
        try:
            queue.write(frame)
        except ValueError:  # The rate, the channels or the type of sample has changed.
            if block := queue.read():
                yield _as_floats(block), block.sample_rate
            queue, block_samples = av.AudioFifo(), 0
            queue.write(frame)
        if not block_samples:
            block_samples = min(BLOCK_SECONDS * frame.sample_rate, MAX_BLOCK_SAMPLES // frame.layout.nb_channels)
        while queue.samples >= block_samples and (block := queue.read(block_samples)):
            yield _as_floats(block), block.sample_rate
    if block := queue.read():
        yield _as_floats(block), block.sample_rate


def _as_floats(frame: av.AudioFrame) -> Waveform:
    """Channels x samples, with full scale at 1."""
    if frame.format.name.startswith("s64"):
        raise UnusableAudio("can't be decoded: 64-bit integer samples", "Save it as 16-bit integers or as floats.")
    stored = frame.to_ndarray()
    samples = stored.astype(np.float32, copy=False)
    if stored.dtype.kind == "u":
        samples -= 128
    if stored.dtype.kind != "f":
        samples *= np.float32(2.0 ** (1 - frame.format.bits))
    return samples if frame.format.is_planar else samples.reshape(frame.samples, -1).T


def mix_down(channels: Waveform) -> Waveform:
    """The mean of the channels. Stored results hold hashes of it, so it must stay numpy's mean to the bit."""
    if len(channels) < 8:
        # numpy adds fewer than 8 values in order, starting from 0. Adding whole channels so is many times faster.
        mono = channels[0] + np.float32(0)
        for channel in channels[1:]:
            mono += channel
        mono /= np.float32(len(channels))
    else:
        mono = np.ascontiguousarray(channels.T).mean(axis=1)
    if not np.isfinite(mono).all():
        raise UnusableAudio("non-finite samples")
    return mono


class Cancellation:
    """Compares the power of a file's mix-down with that of its channels, in each block and over the whole file."""

    def __init__(self) -> None:
        self._cancelled_seconds = self._mono_energy = self._channel_energy = 0.0

    def add(self, channels: Waveform, mono: Waveform, rate: int) -> None:
        if len(channels) == 1:
            return
        sampled = np.empty((len(channels) + 1, len(mono[::POWER_STRIDE])))
        sampled[0], sampled[1:] = mono[::POWER_STRIDE], channels[:, ::POWER_STRIDE]
        mono_power, *channel_powers = sampled.var(axis=1).tolist()
        channel_power, seconds = sum(channel_powers) / len(channels), len(mono) / rate
        self._mono_energy += mono_power * seconds
        self._channel_energy += channel_power * seconds
        if _cancels(mono_power, channel_power, FAINTEST_BLOCK_POWER):
            self._cancelled_seconds += seconds

    def check(self, seconds: float) -> None:
        """Raise if the mix-down has lost the sound of a file of this length, or a whole block of it."""
        if _cancels(self._mono_energy / seconds, self._channel_energy / seconds, FAINTEST_FILE_POWER):
            extent = "throughout"
        elif self._cancelled_seconds >= min(BLOCK_SECONDS, seconds / 2):
            extent = f"for {self._cancelled_seconds:.1f} of {seconds:.1f} s"
        else:
            return
        raise UnusableAudio(f"channels cancel: they are in antiphase {extent}", "Keep one channel, or invert one.")


class OffsetDetector:
    """Detects a constant offset (DC) that a lossy codec has distorted, so that its samples are no longer constant.

    Opus turns an offset into a slow decay, and AAC adds bursts of noise. Either way, almost all the energy is in the
    means of short windows.
    """

    def __init__(self) -> None:
        self._energy = self._varying_energy = 0.0

    def add(self, mono: Waveform, rate: int) -> None:
        window_samples = max(2, round(OFFSET_WINDOW_SECONDS * rate))
        windows = mono[: len(mono) // window_samples * window_samples].reshape(-1, window_samples)
        energy = float(np.einsum("ij,ij->i", windows, windows).sum(dtype=np.float64))
        self._energy += energy
        self._varying_energy += energy - float(np.square(windows.sum(axis=1), dtype=np.float64).sum()) / window_samples

    def check(self) -> None:
        if self._varying_energy < MIN_VARYING_SHARE * self._energy:
            raise UnusableAudio(
                "silent: only a constant offset, with the codec's noise",
                "Leave it out. If there is a faint sound on the offset, convert the file to WAV.",
            )


def _cancels(mono_power: float, channel_power: float, faintest: float) -> bool:
    return channel_power > faintest and mono_power < CANCELLED_SHARE * channel_power
