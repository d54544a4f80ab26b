"""Local WebDataset tars made by other tools: indexed once, then read by offset like our own."""

import glob
import json
import math
import re
import shlex
import tarfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from braceexpand import braceexpand

from ostinato import files
from ostinato.audio import SAMPLE_RATE, UnusableAudio, Waveform
from ostinato.audio.folders import is_sound
from ostinato.audio.seeking import read_at
from ostinato.datamodules.cutting import count_reasons, cut
from ostinato.datamodules.index import CLIP, SPLIT_VERSION, Clips, Corpus, checksum, joined, load_arrays, recording_id
from ostinato.datamodules.parallel import Advance, cores
from ostinato.datamodules.processes import for_each
from ostinato.datamodules.recordings import strip_part_number
from ostinato.errors import InputError
from ostinato.locks import try_lock, wait_for_lock
from ostinato.wording import counted

ARCHIVE_SUFFIXES = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst")
# A member is read whole for each of its clips.
MAX_MEMBER_BYTES = 128 << 20
MAX_METADATA_BYTES = 1 << 20
MAX_TARS = 1_000_000
# webdataset's rule. Importing its `base_plus_ext` would import torch into every indexing process.
SAMPLE_KEY = re.compile(r"((?:.*/|)[^.]+)[.][^/]*")
# The JSON fields that name a sample's recording, in order of precedence.
RECORDING_FIELDS = ("recording", "recording_id", "video_id", "youtube_id", "ytid")
# Some tools name a member KEY.wav.data.
DATA_SUFFIX = ".data"
DECOMPRESSORS = {b"\x1f\x8b": "gzip", b"BZh": "bzip2", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd"}
REMEDY = "Restore it from a copy. A run then resumes from its last save."


def is_remote(entry: str) -> bool:
    return "://" in entry or entry.startswith("pipe:")


def find_tars(entry: str) -> list[Path]:
    """The files that a tar's path, a folder of tars, or a pattern with braces or wildcards stands for."""
    if is_remote(entry):
        raise InputError(f"data.shards: {entry} is not a local path. Copy the tars to a disk, and give their pattern.")
    path = Path(entry).expanduser()
    if path.is_file():
        return [path]
    if path.is_dir():
        return sorted(tar for tar in path.glob("[!.]*") if tar.name.lower().endswith(ARCHIVE_SUFFIXES))
    # braceexpand holds every number of a range in memory.
    ranges = re.findall(r"(-?\d+)\.\.(-?\d+)", entry)
    if math.prod(abs(int(last) - int(first)) + 1 for first, last in ranges) > MAX_TARS:
        raise InputError(f"data.shards: {entry} stands for over {MAX_TARS:,} files. Correct its range.")
    tars: list[Path] = []
    try:
        for pattern in braceexpand(str(path)):
            matches = [pattern] if Path(pattern).is_file() else sorted(glob.glob(pattern))  # noqa: PTH207
            if not matches or not all(Path(match).is_file() for match in matches):
                raise InputError(
                    f"data.shards: {entry} needs the tar file {pattern}, and there is none. Correct the pattern. "
                    "For several folders, give a list: data.shards=[A,B]."
                )
            tars += map(Path, matches)
    except ValueError:
        raise InputError(f"data.shards: the braces of {entry} don't pair up. Write it as a-{{000..009}}.tar.") from None
    return tars


def open_foreign(name: str, tars: list[Path], cache: Path, split_version: int = SPLIT_VERSION) -> Corpus:
    """Open tars by their indexes in `cache`. Ranks that start together share out the tars that lack one."""
    index_paths = {tar: cache / f"{_index_name(tar, split_version)}.npz" for tar in tars}

    # A rank first takes the tars that no other rank is indexing, and then waits for the rest.
    for should_wait in (False, True):
        if pending := [tar for tar, path in index_paths.items() if not path.exists()]:
            work = partial(_write_index, index_paths=index_paths, should_wait=should_wait, split_version=split_version)
            for_each(work, pending, cores(), f"Indexing {name}", sum(tar.stat().st_size for tar in pending))

    indexes, rejects = [], []
    unseekable: list[int] = []
    for tar in tars:
        if (index := load_arrays(index_paths[tar])) is None:
            raise InputError(f"The index {index_paths[tar]} is damaged. Delete it, and it is made again.")
        indexes.append(index["clips"])
        rejects += json.loads(str(index["rejects"]))
        unseekable += index["unseekable"].tolist() if "unseekable" in index else []
    clips = joined(indexes)
    skipped = (
        f"{count_reasons(rejects)}, such as {rejects[0]['source']!r}" if rejects else "it has no members with a suffix"
    )
    if not len(clips):
        raise InputError(
            f"{name} has no usable WAV, FLAC, MP3 or other sound member ({skipped}). Write its audio as sound files "
            "of 2 s or longer, and run `ostinato prepare folder` on them."
        )
    note = f"Skipping {counted(len(rejects), 'file')} in {name} ({skipped})." if rejects else ""
    return Corpus(name, tars, clips, False, REMEDY, note, frozenset(unseekable))


def _write_index(
    tar: Path, advance: Advance, index_paths: dict[Path, Path], should_wait: bool, split_version: int
) -> None:
    """Index `tar` under its lock. If another process holds the lock, wait for it or return."""
    index_path = index_paths[tar]
    with (wait_for_lock if should_wait else try_lock)(index_path.with_suffix(".lock")) as acquired:
        if (should_wait or acquired) and not index_path.exists():
            clips, rejects, unseekable = _index(tar, list(index_paths), index_path.parent, advance, split_version)
            with files.atomic(index_path) as staged:
                np.savez(staged, clips=clips, rejects=json.dumps(rejects), unseekable=np.array(unseekable, np.uint64))


def _index_name(tar: Path, split_version: int) -> str:
    """A hash that changes when the tar is moved or rewritten."""
    status = tar.stat()
    return files.digest(split_version, str(tar.resolve()), status.st_size, status.st_mtime_ns)


def _index(
    path: Path, tars: list[Path], scratch: Path, advance: Advance, split_version: int
) -> tuple[Clips, list[dict[str, str]], list[int]]:
    """Decode every audio member, so that a bad one is skipped now and can't stop a run later.

    Returns the clips, the rejects, and the checksums of the members that seeking misreads.
    """
    rows, keys, rejects, unseekable, recordings = [], [], [], [], {}
    is_legacy = split_version == 1
    keys_with_sound, first_members = set(), dict[str, str]()

    def reject(name: str, reason: str) -> None:
        rejects.append({"source": f"{path.name}/{name}", "reason": reason})

    with path.open("rb") as file:
        for member in _members(file, path, tars):
            advance(member.size)
            if (key := _sample_key(member.name)) is None:
                continue
            first_members.setdefault(key, member.name)
            file_name = member.name.rpartition("/")[2]
            if member.name.lower().endswith(".json") and member.size <= MAX_METADATA_BYTES:
                with suppress(ValueError, KeyError, TypeError):
                    metadata = json.loads(_content(file, member))
                    recordings[key] = str(metadata["recording"]) if is_legacy else _find_recording_id(metadata)
            elif is_sound(file_name if is_legacy else file_name.removesuffix(DATA_SUFFIX)):
                keys_with_sound.add(key)
                if member.size > MAX_MEMBER_BYTES or member.issparse():
                    raise _make_large_member_error(path, tars, member.name)
                if not member.isfile():
                    reject(member.name, "only a link")
                    continue
                content = _content(file, member)
                digest = checksum(content)
                try:
                    for start, waveform in cut(content, scratch, is_lenient=is_legacy):
                        rows.append((0, member.offset_data, member.size, start, len(waveform), 0, digest))
                        keys.append(key)
                    if not _seeking_finds(waveform, start, content):
                        unseekable.append(digest)
                except UnusableAudio as reason:
                    reject(member.name, str(reason))
    for key, name in first_members.items():
        if key not in keys_with_sound:
            reject(name, "without a sound file's suffix")
    clips = np.array(rows, CLIP)
    names = [recordings.get(key, key) for key in keys]
    clips["recording"] = np.array(
        [recording_id(name if is_legacy else strip_part_number(name)) for name in names], np.uint64
    )
    return clips, rejects, unseekable


def _find_recording_id(metadata: Any) -> str:
    """Return the recording that a sample's JSON member names, or raise KeyError or TypeError."""
    for field in RECORDING_FIELDS:
        if field in metadata and (value := metadata[field]) not in (None, ""):
            # lhotse's cuts hold the whole manifest of their recording.
            return str(value.get("id", value) if isinstance(value, dict) else value)
    # In lhotse's Shar, the member is itself the recording's manifest. Elsewhere "id" names the sample.
    if "sources" in metadata:
        return str(metadata["id"])
    raise KeyError("recording")


def _sample_key(member_name: str) -> str | None:
    """The name that the members of one sample share, or None for a hidden file or one without a suffix."""
    if member_name.rpartition("/")[2].startswith("."):
        return None
    key = match[1] if (match := SAMPLE_KEY.fullmatch(member_name)) else None
    # The key decides whether a sample is held out, and in stored runs it has a slash even if it has no folder.
    return key if key is None or "/" in key else f"/{key}"


def _seeking_finds(last_clip: Waveform, start: int, content: bytes) -> bool:
    """Whether seeking gives the right samples late in a member, where errors in its timestamps have added up."""
    # The last stretch with sound in it is compared, since silence would match at any position.
    magnitudes = np.abs(last_clip)
    last_sound = int(np.flatnonzero(magnitudes >= 0.05 * magnitudes.max())[-1])
    offset = max(0, last_sound - SAMPLE_RATE // 4)
    expected = last_clip[offset : last_sound + 1]
    with suppress(UnusableAudio):
        found = read_at(content, start + offset, len(expected), SAMPLE_RATE)
        return len(found) == len(expected) and np.abs(found - expected).max() <= 0.01 * np.abs(expected).max()
    return False


def _members(file: BinaryIO, path: Path, tars: list[Path]) -> list[tarfile.TarInfo]:
    """The files and links of an uncompressed tar that is whole."""
    try:
        archive = tarfile.open(fileobj=file, mode="r:")  # noqa: SIM115
    except tarfile.TarError:
        raise _make_unreadable_error(path, tars) from None
    with archive, suppress(tarfile.TarError):
        members = archive.getmembers()
        # tarfile takes a damaged header for the end. After the true end there are zeros and nothing else.
        file.seek(archive.offset)
        if (ending := file.read(MAX_MEMBER_BYTES)) and not ending.strip(b"\0"):
            return [member for member in members if not member.isdir()]
    raise InputError(
        f"The shard {path} is corrupt or cut short. Restore it from a copy, or leave it out of data.shards."
    )


def _content(file: BinaryIO, member: tarfile.TarInfo) -> bytes:
    file.seek(member.offset_data)
    return file.read(member.size)


def _make_unreadable_error(path: Path, tars: list[Path]) -> InputError:
    """Return the error for a file that is no uncompressed tar. For a compressed one, it has the commands to run."""
    with path.open("rb") as file:
        signature = file.read(8)
    tool = next((tool for magic, tool in DECOMPRESSORS.items() if signature.startswith(magic)), None)
    if tool is None or not (path.name.lower().endswith(ARCHIVE_SUFFIXES) or tarfile.is_tarfile(path)):
        return InputError(
            f"{path} is not a tar file. Manifests (fairseq, NeMo, lhotse) and Parquet files aren't read. Make shards "
            "from the directory that holds the sound files, then set data.shards=data/shards/mine:\n"
            "  ostinato prepare folder YOUR_AUDIO_FOLDER --out data/shards/mine"
        )
    return InputError(
        f"{path} is compressed, so it can't be read by offset. Decompress the shards, then set "
        "data.shards=data/shards/converted:\n"
        f"  mkdir -p data/shards/converted; for tar in {_quote_paths(path, tars)}; "
        f'do {tool} -dc < "$tar" > "data/shards/converted/$(basename "$tar").tar"; done'
    )


def _make_large_member_error(path: Path, tars: list[Path], member_name: str) -> InputError:
    return InputError(
        f"{path} can't be read by offset: its member {member_name!r} is sparse or over 128 MB. Convert the shards, "
        "then set data.shards=data/shards/converted:\n"
        f'  for tar in {_quote_paths(path, tars)}; do into="data/unpacked/$(basename "$tar")"; '
        'mkdir -p "$into" && tar -xf "$tar" -C "$into"; done\n'
        "  ostinato prepare folder data/unpacked --out data/shards/converted"
    )


def _quote_paths(path: Path, tars: list[Path]) -> str:
    """Return `tars` as shell words, or if they are many, a wildcard for the files like `path`."""
    if len(tars) <= 4:
        return shlex.join(map(str, tars))
    return f"{shlex.quote(str(path.parent))}/*{shlex.quote(path.suffix)}"
