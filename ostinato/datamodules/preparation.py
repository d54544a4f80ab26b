"""Turning sound files into shards. The work is parallel and resumable, and how it is divided changes no byte."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ostinato import audio, files
from ostinato.allocator import keep_freed_memory
from ostinato.audio.decoding import DECODER
from ostinato.console import console
from ostinato.datamodules import grouping, labels, shards
from ostinato.datamodules.alignments import Alignments, write_words
from ostinato.datamodules.corpora.listing import Listing, Source
from ostinato.datamodules.cutting import count_reasons, cut
from ostinato.datamodules.index import Clips, Corpus, checksum, joined, load_arrays
from ostinato.datamodules.parallel import Advance
from ostinato.datamodules.processes import for_each
from ostinato.errors import InputError
from ostinato.wording import counted

RECEIPTS = "receipts"
# Each shard is made from a 64th of the source files' bytes, within these bounds.
MIN_SOURCE_BYTES = 8 << 20
MAX_SOURCE_BYTES = 256 << 20


@dataclass(frozen=True)
class Shard:
    """One unit of work. Its receipt, written after the tar, holds the tar's size, index and rejects."""

    path: Path
    sources: list[Source]
    original: Clips | None
    """The shard's clips in the index, if the folder was complete before."""
    rate: int

    @property
    def receipt(self) -> Path:
        return self.path.parent / RECEIPTS / f"{self.path.stem}.npz"

    def write(self, advance: Advance, source_directory: Path) -> None:
        rejects = []

        def samples() -> Iterator[shards.Sample]:
            for source in self.sources:
                metadata = {"source": source.name, "recording": source.recording, **(source.metadata or {})}
                source_path = source_directory / source.name
                try:
                    for start, waveform in cut(source_path, self.path.parent, source.max_seconds, self.rate):
                        yield waveform, metadata | {"start_seconds": start / self.rate}
                except audio.UnusableAudio as reason:
                    rejects.append({"source": source.name, "reason": str(reason)})
                advance(1)

        clips = shards.write_shard(self.path, samples(), self.original, self.rate)
        with files.atomic(self.receipt) as staged:
            np.savez(staged, size=self.path.stat().st_size, clips=clips, rejects=json.dumps(rejects))

    def result(self) -> tuple[Clips, list[dict[str, str]]] | None:
        """The index and the rejects, if the shard is done."""
        receipt = load_arrays(self.receipt)
        if receipt is None or not self.path.is_file() or receipt["size"] != self.path.stat().st_size:
            return None
        return receipt["clips"], json.loads(str(receipt["rejects"]))


def limit_hours(folder: Path, sources: list[Source], hours: float, seed: int) -> list[Source]:
    """A seeded sample of files whose headers add up to `hours`."""
    chosen, seconds = set(), 0.0
    shuffled = sorted(sources, key=lambda source: checksum(os.fsencode(f"{seed} {source.name}")))
    for source in shuffled:
        if seconds >= hours * 3600:
            break
        chosen.add(source.name)
        with suppress(audio.UnusableAudio):  # Kept, to be listed among the rejects.
            seconds += audio.approximate_seconds(folder / source.name)
    if seconds < hours * 3600:
        console.print(f"{folder} has {seconds / 3600:.2f} hours, fewer than --hours {hours:g}. Taking all of it.")
    return [source for source in sources if source.name in chosen]


def prepare(
    corpus: str,
    folder: Path,
    listing: Listing,
    out: Path,
    workers: int,
    job: int = 0,
    jobs: int = 1,
    rate: int = audio.SAMPLE_RATE,
    alignments: Alignments | None = None,
) -> None:
    """Write this job's share of the shards. The job that finds them all done writes the manifest and the labels."""
    plan = _plan_shards(folder, listing.sources, out, rate)
    pending = [shard for shard in plan[job::jobs] if shard.result() is None]
    _remove_leftovers(out, {path.name for shard in pending for path in (shard.path, shard.receipt)})
    console.print(
        f"{counted(len(listing.sources), 'file')} in {counted(len(plan), 'shard')}; {len(pending):,} to write now."
    )
    total = sum(len(shard.sources) for shard in pending)
    keep_freed_memory()
    for_each(partial(Shard.write, source_directory=folder), pending, workers, "Preparing", total)

    results = [result for shard in plan if (result := shard.result())]
    if len(results) < len(plan):
        console.print(
            f"Job {job} of {jobs} is done. {len(plan) - len(results):,} shards are left to the other jobs, "
            "and the last to finish writes the manifest."
        )
        return
    clips = joined([clips for clips, _ in results])
    rejects = [reject for _, rejects in results for reject in rejects]
    if not len(clips):
        _discard(out, plan)
        examples = "; ".join(f"{reject['source']!r} ({reject['reason']})" for reject in rejects[:3])
        raise InputError(
            f"No sound file in {folder} is usable ({len(rejects):,} tried): {examples}. "
            "docs/data.md, under 'prepare', says what each reason means and how to mend it."
        )
    details = {"corpus": corpus, "source": str(folder.resolve()), "files": len(listing.sources), **listing.report}
    # The labels come first, so that a folder with a manifest has them.
    prepared = Corpus(str(out), [shard.path for shard in plan], clips, True, "Delete it.", sample_rate=rate)
    if (found := labels.labels_in_shards(prepared)).names:
        labels.save_labels(prepared, labels.CLIP_LABELS, found)
    if listing.groups:
        group_count = len(np.unique(grouping.save_group_keys(prepared, listing.groups)))
        details["artists" if corpus == "fma" else "recordings"] = group_count
    if alignments:
        write_words(prepared, alignments)
    shards.link_shards(out, len(plan))
    _summarize(out, shards.write_manifest(out, clips, len(plan), details | {"rejects": rejects}, rate))


def _plan_shards(folder: Path, sources: list[Source], out: Path, rate: int) -> list[Shard]:
    """Divide the files among shards by size, and reserve `out` for exactly these files."""
    stamps = np.array([_size_and_time(folder / source.name) for source in sources], np.int64)
    sizes = stamps[:, 0]
    bytes_per_shard = np.clip(sizes.sum() // 64, MIN_SOURCE_BYTES, MAX_SOURCE_BYTES)
    bytes_before = np.cumsum(sizes) - sizes
    _, first_files = np.unique(bytes_before // bytes_per_shard, return_index=True)
    bounds = pairwise([*first_files.tolist(), len(sources)])
    shard_sources = [sources[first:end] for first, end in bounds]
    _reserve(out, files.digest(stamps, *map(files.digest, shard_sources)), rate)
    originals: list[Clips | None] = [None] * len(shard_sources)
    if complete := shards.read_manifest(out):
        clips, *_ = complete
        originals[:] = np.split(clips, np.searchsorted(clips["shard"], range(1, len(shard_sources))))
    return [
        Shard(shards.shard_path(out, number), own, originals[number], rate) for number, own in enumerate(shard_sources)
    ]


def _reserve(out: Path, sources_hash: str, rate: int) -> None:
    """Record in a new `out` what its shards are made from, or check that an existing one has the same record."""
    claim = {**shards.format_fields(rate), "sources": sources_hash}
    out.mkdir(parents=True, exist_ok=True)
    # Listed once, before looking for the plan, which another job of the array may be writing now.
    present = {path.name for path in out.iterdir() if not path.name.startswith(".")}
    if (out / shards.PLAN).exists():
        recorded = _read_plan(out)
        decoder = recorded.pop("decoder", "libsndfile")
        if recorded != claim:
            raise InputError(
                f"{out} holds shards made from other files or with other options, and a run may depend on them. "
                "Choose another --out, or delete that folder."
            )
        if decoder != DECODER and shards.MANIFEST not in present:
            raise InputError(
                f"{out} was begun with another decoder ({decoder}, and now {DECODER}), so its shards could differ "
                "from the rest. Delete that folder and repeat the command, or finish it with the version that began it."
            )
    elif present:
        raise InputError(f"{out} is not empty and was not made by `prepare`. Choose a new or empty folder for --out.")
    else:
        files.write_json(out / shards.PLAN, claim | {"decoder": DECODER})


def _read_plan(out: Path) -> dict[str, Any]:
    """The record that `_reserve` wrote, or an empty one if the file is something else."""
    try:
        return dict(json.loads((out / shards.PLAN).read_bytes()))
    except (ValueError, TypeError):
        return {}


def _size_and_time(path: Path) -> tuple[int, int]:
    try:
        status = path.stat()
    except OSError:  # A broken or circular link, which decoding will reject.
        return 0, 0
    return status.st_size, int(status.st_mtime)


def _remove_leftovers(out: Path, names: set[str]) -> None:
    """Delete what a killed job left half written, but not what the array's other jobs are writing."""
    for path in out.rglob(f"{files.STAGING_PREFIX}*"):
        _random_part, _, target_name = path.name.removeprefix(files.STAGING_PREFIX).partition("-")
        if target_name in names:
            path.unlink(missing_ok=True)


def _discard(out: Path, plan: list[Shard]) -> None:
    """Free `out` for another attempt, when every shard came out empty."""
    for path in (*(shard.path for shard in plan), out / RECEIPTS, out / shards.PLAN):
        files.remove(path)


def _summarize(out: Path, manifest: dict[str, Any]) -> None:
    console.print(
        f"{out}: {counted(manifest['clips'], 'clip')}, {manifest['hours']:.3f} hours, "
        f"{counted(manifest['recordings'], 'recording')}, "
        f"{sum(manifest['shard_bytes']) / 1e9:.2f} GB."
    )
    if rejects := manifest["rejects"]:
        console.print(
            f"Rejected {counted(len(rejects), 'file')} ({count_reasons(rejects)}). "
            f"{out / shards.MANIFEST} lists them all."
        )
        for reject in rejects[:5]:
            console.print(f"  {reject['source']!r}: {reject['reason']}")
    console.print(f"Train on it with data.shards={out}")
