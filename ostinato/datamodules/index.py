"""Where each clip of a corpus lies, and reading one by its offset."""

import os
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from ostinato import audio
from ostinato.errors import InputError

FORMAT_VERSION = 1
# Shards at another rate than 16 kHz have this version, so that a program that knows only version 1 refuses them.
FORMAT_VERSION_WITH_RATE = 2
# The rules by which other tools' tars are indexed and a corpus is split. A run keeps the version that it began with.
# Version 1 took each file, FMA track and tar sample without a "recording" field for a recording.
SPLIT_VERSION = 2
WAV_HEADER_BYTES = 44
FULL_SCALE = 32768

CLIP = np.dtype(
    [
        ("shard", "<u4"),
        ("offset", "<u8"),  # of the tar member's first byte
        ("size", "<u4"),  # of the member, in bytes
        ("start", "<u4"),  # of the clip within the member, in samples at the corpus's rate
        ("samples", "<u4"),
        ("recording", "<u8"),  # a hash of the recording's name
        ("checksum", "<u8"),  # of the member
    ]
)
Clips = NDArray[Any]
"""A corpus's index: an array with one CLIP row for each clip."""
ClipIndices = NDArray[np.intp]

checksum = xxhash.xxh3_64_intdigest


def recording_id(name: str) -> int:
    return checksum(name.encode(errors="backslashreplace"))


def hours(samples: NDArray[np.integer], sample_rate: int = audio.SAMPLE_RATE) -> float:
    return int(samples.sum(dtype=np.int64)) / sample_rate / 3600


def joined(shards: list[Clips]) -> Clips:
    """One index from those of a corpus's shards, in order."""
    clips = np.concatenate(shards)
    clips["shard"] = np.repeat(np.arange(len(shards)), [len(shard) for shard in shards])
    return clips


def load_arrays(path: Path) -> dict[str, NDArray[Any]] | None:
    """The arrays of an .npz file, or None if it is missing or damaged."""
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            return dict(arrays)
    except (FileNotFoundError, ValueError, EOFError, zipfile.BadZipFile):
        return None


@dataclass(frozen=True)
class Corpus:
    """A set of shards with the index of their clips."""

    name: str
    shards: list[Path]
    clips: Clips
    prepared: bool
    """Whether the members are our own WAV files, which need no decoder."""
    remedy: str
    """What to do about a damaged shard."""
    note: str = ""
    """What was skipped, for the user."""
    unseekable: frozenset[int] = frozenset()
    """The checksums of the members whose timestamps are wrong, and which are decoded from their start."""
    sample_rate: int = audio.SAMPLE_RATE
    layout: str = ""
    """The CORPUS argument of `prepare`, such as "folder"."""

    def read(self, row: int, start: int, out: audio.Waveform) -> None:
        """Fill `out` with a clip's samples from `start` on."""
        shard, offset, size, clip_start, _samples, _recording, expected_checksum = self.clips[row].item()
        try:
            with self.shards[shard].open("rb", buffering=0) as file:
                content = os.pread(file.fileno(), size, offset)
        except OSError as error:
            raise self.damaged(shard, f"can't be read ({error.strerror})") from None
        if checksum(content) != expected_checksum:
            raise self.damaged(shard, f"is corrupt: the clip at byte {offset} fails its checksum")
        if self.prepared:
            pcm = np.frombuffer(content, "<i2", len(out), WAV_HEADER_BYTES + 2 * start)
            np.multiply(pcm, np.float32(1 / FULL_SCALE), out=out)
            return
        try:
            seek = expected_checksum not in self.unseekable
            waveform = audio.excerpt(content, clip_start + start, len(out), seek)
        except audio.UnusableAudio as reason:
            raise self.damaged(shard, f"has an unusable clip at byte {offset} ({reason})") from None
        if len(waveform) < len(out):
            raise self.damaged(shard, f"has a clip at byte {offset} that is shorter than when it was indexed")
        out[:] = waveform

    def damaged(self, shard: int, fault: str) -> InputError:
        return InputError(f"The shard {self.shards[shard]} {fault}. {self.remedy}")
