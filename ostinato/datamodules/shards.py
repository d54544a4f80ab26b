"""The folder that `prepare` writes: WebDataset tars, their index and a manifest."""

import io
import json
import math
import tarfile
import wave
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ostinato import files
from ostinato.audio import SAMPLE_RATE, Waveform
from ostinato.datamodules.index import (
    CLIP,
    FORMAT_VERSION,
    FORMAT_VERSION_WITH_RATE,
    FULL_SCALE,
    Clips,
    Corpus,
    checksum,
    hours,
    recording_id,
)
from ostinato.errors import InputError

MANIFEST = "manifest.json"
INDEX = "index.npy"
PLAN = "plan.json"
LINK_DIRECTORY = "train"
QUIET_PEAK = 1 / 32
# The members' mode and owner are those that webdataset's TarWriter gives. Importing it would import torch.
MEMBER_MODE, MEMBER_OWNER = 0o444, "bigdata"

Sample = tuple[Waveform, dict[str, Any]]
"""A clip and its metadata, which names its "recording"."""


def shard_path(folder: Path, number: int) -> Path:
    return folder / f"shard-{number:06d}.tar"


def write_shard(path: Path, samples: Iterable[Sample], original: Clips | None = None, rate: int = SAMPLE_RATE) -> Clips:
    """Write a tar and return its index. The same samples give the same bytes.

    A tar that replaces a lost one is written only if its clips are those of `original`, the lost tar's index.
    """
    rows: list[tuple[int, ...]] = []
    with (
        files.atomic(path) as staged,
        tarfile.TarFile(staged, "w", format=tarfile.USTAR_FORMAT, copybufsize=1 << 20) as tar,
    ):
        for waveform, metadata in samples:
            key, gain = f"{path.stem}-{len(rows):06d}", _gain(waveform)
            content = _wav(waveform, gain, rate)
            _add_member(tar, f"{key}.json", json.dumps(metadata | {"gain": gain}).encode())
            offset = _add_member(tar, f"{key}.wav", content)
            recording = recording_id(metadata["recording"])
            rows.append((0, offset, len(content), 0, len(waveform), recording, checksum(content)))
        clips = np.array(rows, CLIP)
        if original is not None and not np.array_equal(clips["checksum"], original["checksum"]):
            raise InputError(
                f"{path} can't be made again as it was: this version decodes its files to other samples, and a run "
                "may depend on the original ones. Restore the shard from a copy, repeat the command with the version "
                "that wrote it, or choose another --out."
            )
    return clips


def _add_member(tar: tarfile.TarFile, name: str, content: bytes) -> int:
    """Append a file to the tar, and return the offset of its content, which follows a header of one block."""
    member = tarfile.TarInfo(name)
    member.size, member.mode, member.uname, member.gname = len(content), MEMBER_MODE, MEMBER_OWNER, MEMBER_OWNER
    offset = tar.offset + tarfile.BLOCKSIZE
    tar.addfile(member, io.BytesIO(content))
    return offset


def format_fields(rate: int) -> dict[str, int]:
    """What the plan and the manifest say about the format of shards at this rate."""
    if rate == SAMPLE_RATE:
        return {"format_version": FORMAT_VERSION}
    return {"format_version": FORMAT_VERSION_WITH_RATE, "sample_rate": rate}


def write_manifest(
    folder: Path, clips: Clips, shard_count: int, details: dict[str, Any], rate: int = SAMPLE_RATE
) -> dict[str, Any]:
    """Write the index, then the manifest that marks the folder as complete."""
    with files.atomic(folder / INDEX) as staged:
        np.save(staged, clips)
    manifest = {
        **format_fields(rate),
        "clips": len(clips),
        "hours": hours(clips["samples"], rate),
        "recordings": len(np.unique(clips["recording"])),
        **details,
        "index_digest": files.digest(clips),
        "shard_bytes": [shard_path(folder, number).stat().st_size for number in range(shard_count)],
    }
    files.write_json(folder / MANIFEST, manifest)
    return manifest


def link_shards(directory: Path, shard_count: int) -> None:
    """Link to the shards from a subdirectory, which Hugging Face `datasets` then reads instead of every file."""
    (directory / LINK_DIRECTORY).mkdir(exist_ok=True)
    for number in range(shard_count):
        # The link may exist, or the file system may have no links. Training doesn't use them.
        with suppress(OSError):
            shard_path(directory / LINK_DIRECTORY, number).symlink_to(shard_path(Path(".."), number))


def read_manifest(folder: Path) -> tuple[Clips, list[int], int] | None:
    """A complete folder's index, shard sizes and rate, or None if the manifest or index is missing or damaged."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format_version"] not in (FORMAT_VERSION, FORMAT_VERSION_WITH_RATE):
            raise InputError(
                f"{folder} has shard format {manifest['format_version']}, and this version reads {FORMAT_VERSION} and "
                f"{FORMAT_VERSION_WITH_RATE}. Run `ostinato prepare` again into a new folder."
            )
        clips = np.load(folder / INDEX)
        rate = manifest["sample_rate"] if manifest["format_version"] == FORMAT_VERSION_WITH_RATE else SAMPLE_RATE
        return (clips, manifest["shard_bytes"], rate) if files.digest(clips) == manifest["index_digest"] else None
    except (FileNotFoundError, ValueError, KeyError, TypeError, EOFError):
        return None


def open_prepared(folder: Path, name: str, remedy: str) -> Corpus:
    """Open a complete folder, and check that its index is intact and that every shard has its size."""
    if (stored := read_manifest(folder)) is None:
        raise InputError(f"{folder / MANIFEST} or {INDEX} beside it is damaged. {remedy}")
    clips, sizes, rate = stored
    paths = [shard_path(folder, number) for number in range(len(sizes))]
    layout = json.loads((folder / MANIFEST).read_bytes()).get("corpus", "")
    corpus = Corpus(name, paths, clips, True, remedy, sample_rate=rate, layout=layout)
    for number, (path, size) in enumerate(zip(corpus.shards, sizes, strict=True)):
        if not path.is_file():
            raise corpus.damaged(number, "is missing")
        if (found := path.stat().st_size) != size:
            raise corpus.damaged(number, f"is corrupt: it has {found} bytes instead of {size}")
    return corpus


def _gain(waveform: Waveform) -> float:
    """1, or the power of two that keeps a clip from being clipped or from losing its detail in 16 bits."""
    peak = float(max(waveform.max(), -waveform.min()))
    if QUIET_PEAK <= peak <= 1:
        return 1.0
    _, exponent = math.frexp(peak)
    # This brings the peak to between 0.5 and 1. The cap keeps the gain finite in float32.
    return 2.0 ** min(-exponent, 64)


def _wav(waveform: Waveform, gain: float, rate: int) -> bytes:
    """The bytes of a 16-bit WAV file."""
    scaled = waveform * np.float32(gain * FULL_SCALE)
    pcm = np.rint(scaled, out=scaled).clip(-FULL_SCALE, FULL_SCALE - 1, out=scaled).astype(np.int16)
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((1, 2, rate, len(pcm), "NONE", ""))
        file.writeframes(pcm.data)
    return buffer.getvalue()
