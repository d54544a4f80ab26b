"""The one place that finds, reads, mixes down and resamples sound."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path

import numpy as np
import soxr

from ostinato.audio import decoding, seeking
from ostinato.audio.causal_resampling import CausalResampler
from ostinato.audio.decoding import Encoded
from ostinato.audio.folders import SUFFIXES as SUFFIXES
from ostinato.audio.folders import find_files as find_files
from ostinato.audio.mixing import Waveform as Waveform
from ostinato.audio.silence import is_silent as is_silent
from ostinato.audio.silence import outline, refuse_silence
from ostinato.audio.unusable import UnusableAudio as UnusableAudio
from ostinato.errors import InputError
from ostinato.progress import Progress

SAMPLE_RATE = 16_000
# The sounds that a model is evaluated on. wav2vec2 needs 25 ms for one frame, and attention's time grows with the
# square of the length.
SHORTEST_SECONDS = 0.025
LONGEST_SECONDS = 120


class WrongLength(InputError):
    """A sound that is too short or too long for its use."""


def stream(
    source: Encoded, sample_rate: int = SAMPLE_RATE, causal: bool = False, is_lenient: bool = False
) -> Iterator[Waveform]:
    """A file of any length as consecutive blocks of finite mono samples. If `causal`, none depends on later audio.

    It raises UnusableAudio, possibly after the last block. `naming` turns that into an error for the user.
    `is_lenient` is as in `decoding.decode`.
    """
    for rate, blocks in groupby(decoding.decode(source, is_lenient), lambda block: block.rate):
        if rate == sample_rate:
            yield from (block.mono for block in blocks)
            continue
        resampler = CausalResampler(rate, sample_rate) if causal else soxr.ResampleStream(rate, sample_rate, 1)
        for block in blocks:
            yield resampler.resample_chunk(block.mono)
        yield resampler.resample_chunk(np.empty(0, np.float32), last=True)


def stream_stimulus(path: Path | str, causal: bool = False) -> Iterator[Waveform]:
    """As `read_stimulus`, in blocks and for a sound of any length. It shows its progress, and raises at the end."""
    so_far = np.empty(0, np.float32)
    with naming(path), Progress(Path(path).name, decoding.header_seconds(path) * SAMPLE_RATE) as progress:
        for block in stream(path, causal=causal):
            so_far = outline(np.concatenate([so_far, block]))
            yield block
            progress.advance(len(block))
    refuse_silence(so_far, path)


@contextmanager
def naming(path: Path | str) -> Iterator[None]:
    """Turn UnusableAudio into an InputError that names the file."""
    if not Path(path).is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    try:
        yield
    except UnusableAudio as reason:
        raise InputError(f"{path} is unusable ({reason}). {reason.remedy}") from None


def read(path: Path | str, sample_rate: int = SAMPLE_RATE) -> Waveform:
    """A whole file as finite mono samples."""
    return read_within(path, 0, math.inf, sample_rate)


def read_within(
    path: Path | str,
    shortest: float = SHORTEST_SECONDS,
    longest: float = LONGEST_SECONDS,
    sample_rate: int = SAMPLE_RATE,
    causal: bool = False,
) -> Waveform:
    """As `read`, for a sound that must last from `shortest` to `longest` seconds. Decoding stops at the limit."""

    blocks, samples = [], 0
    with naming(path):
        for block in stream(path, sample_rate, causal):
            blocks.append(block)
            samples += len(block)
            if samples > longest * sample_rate:
                raise WrongLength(f"{path} is longer than the limit of {longest:g} s. Cut it or leave it out.")
    if (seconds := samples / sample_rate) < shortest:
        raise WrongLength(f"{path} lasts {seconds:.3f} s, and must last {shortest:g} s or more. Leave it out.")
    return np.concatenate(blocks)


def read_stimulus(
    path: Path | str,
    shortest: float = SHORTEST_SECONDS,
    longest: float = LONGEST_SECONDS,
    sample_rate: int = SAMPLE_RATE,
    causal: bool = False,
) -> Waveform:
    """As `read_within`, for a sound whose response is measured, and which therefore can't be silent."""
    waveform = read_within(path, shortest, longest, sample_rate, causal)
    refuse_silence(waveform, path)
    return waveform


def standardize(waveforms: Waveform) -> Waveform:
    """Zero mean and unit variance along the last axis, with the epsilon of wav2vec2's preprocessor."""
    centred = waveforms - waveforms.mean(axis=-1, keepdims=True)
    return centred / np.sqrt(np.square(centred).mean(axis=-1, keepdims=True) + np.float32(1e-7))


def excerpt(content: bytes, start: int, samples: int, seek: bool = True) -> Waveform:
    """`samples` mono samples from `start`, both counted at SAMPLE_RATE, of a file held in memory.

    `seek` trusts the file's timestamps. Without it, or if they lead past the end, the file is decoded from its start.
    """
    if seek:
        with suppress(UnusableAudio):
            if len(waveform := seeking.read_at(content, start, samples, SAMPLE_RATE)) == samples:
                return waveform
    # An index may come from another decoder, whose verdict on the file stands so that a run can resume. That decoder
    # may have let damage pass, or have ended the sound a little later.
    blocks, position = [], 0
    try:
        for block in stream(content, is_lenient=True):
            blocks.append(block[max(0, start - position) :].copy())
            position += len(block)
            if position >= start + samples:
                break
    except UnusableAudio:
        if not blocks:
            raise
    waveform = np.concatenate(blocks)[:samples]
    lacking = samples - len(waveform)
    return np.pad(waveform, (0, lacking)) if lacking <= decoding.LOSSY_MARGIN_SECONDS * SAMPLE_RATE else waveform


def approximate_seconds(path: Path | str) -> float:
    """A file's length by its header, which is quick and may be wrong. A file with no such header is decoded."""
    return decoding.header_seconds(path) or sum(len(mono) / rate for mono, rate in decoding.decode(path))
