"""Which clips of a corpus are held out, and which are trained on."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ostinato.audio import SAMPLE_RATE
from ostinato.datamodules.index import ClipIndices, Clips, Corpus


def split(recordings: NDArray[np.uint64]) -> tuple[ClipIndices, ClipIndices]:
    """The training rows and the held-out rows, which share no recording. No seed changes them.

    `recordings` has each clip's recording, as a hash of its name.
    Whole recordings are held out, in the order of their names' hashes, until they hold 5% of the clips or 256, or 1%
    if that is more. A recording with over a tenth of the clips is never held out, unless it is the smallest.
    """
    _, recording, counts = np.unique(recordings, return_inverse=True, return_counts=True)
    held_out = np.zeros(len(counts), bool)
    if len(counts) > 1:
        target = max(1, min(len(recordings) // 20, 256), len(recordings) // 100)
        candidates = np.flatnonzero(counts <= max(len(recordings) // 10, int(counts.min())))
        needed = np.searchsorted(np.cumsum(counts[candidates]), target) + 1
        held_out[candidates[:needed]] = True
    return np.flatnonzero(~held_out[recording]), np.flatnonzero(held_out[recording])


def without_copies(held_out: list[Corpus], training: list[Corpus]) -> list[Corpus]:
    """The held-out clips whose bytes aren't also trained on, under another name or in another corpus."""
    trained = np.sort(np.concatenate([corpus.clips["checksum"] for corpus in training]))

    def unseen(clips: Clips) -> Clips:
        nearest = np.searchsorted(trained, clips["checksum"]).clip(max=len(trained) - 1)
        return clips[trained[nearest] != clips["checksum"]]

    return [replace(corpus, clips=unseen(corpus.clips)) for corpus in held_out]


def sample_hours(clips: Clips, rows: ClipIndices, hours: float, generator: np.random.Generator) -> ClipIndices:
    """A random sample of `rows` that just reaches `hours` of audio, or all the rows if they hold less."""
    shuffled = generator.permutation(rows)
    elapsed = np.cumsum(clips["samples"][shuffled], dtype=np.int64)
    return np.sort(shuffled[: np.searchsorted(elapsed, hours * 3600 * SAMPLE_RATE) + 1])
