"""Cutting a recording of any length into clips of 2 to 20 seconds."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from tempfile import SpooledTemporaryFile

import numpy as np

from ostinato import audio
from ostinato.audio import SAMPLE_RATE, UnusableAudio, Waveform

MIN_SECONDS = 2
MAX_SECONDS = 20
SPOOL_BYTES = 16 << 20


def count_reasons(rejects: list[dict[str, str]]) -> str:
    """A summary such as "3 silent, 1 cut short". What follows a colon in a reason is particular to its file."""
    reasons = Counter(reject["reason"].partition(":")[0] for reject in rejects)
    return ", ".join(f"{count:,} {reason}" for reason, count in reasons.most_common())


def equal_parts(samples: int, rate: int = SAMPLE_RATE) -> list[tuple[int, int]]:
    """The bounds of the fewest equal parts of at most MAX_SECONDS."""
    parts = math.ceil(samples / (MAX_SECONDS * rate))
    return list(pairwise(samples * part // parts for part in range(parts + 1)))


def cut(
    source: Path | bytes, scratch: Path, max_seconds: float = np.inf, rate: int = SAMPLE_RATE, is_lenient: bool = False
) -> Iterator[tuple[int, Waveform]]:
    """The first sample and the waveform of each clip of a file, leaving out silent clips.

    An unusable file raises UnusableAudio before any clip is yielded. The cuts depend on the file's length, which its
    header may misstate, so the whole file is decoded first. A long one is held in a temporary file in `scratch`.
    """
    with SpooledTemporaryFile(SPOOL_BYTES, dir=str(scratch)) as spool:
        samples = 0
        for block in audio.stream(source, rate, is_lenient=is_lenient):
            spool.write(block.data)
            samples += len(block)
            if samples > max_seconds * rate:
                raise UnusableAudio(f"longer than its labels cover: over {max_seconds:g} s")
        if samples < MIN_SECONDS * rate:
            raise UnusableAudio(f"shorter than {MIN_SECONDS} s: {samples / rate:.3f} s")
        spool.seek(0)
        silent = True
        for start, end in equal_parts(samples, rate):
            waveform = np.frombuffer(spool.read((end - start) * np.float32().itemsize), np.float32)
            if not audio.is_silent(waveform, source):
                silent = False
                yield start, waveform
        if silent:
            raise UnusableAudio("silent")
