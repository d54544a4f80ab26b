"""The list of files that a corpus's reader returns, and the steps that all readers share."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ostinato.audio.folders import COMMON_SUFFIXES, find_files
from ostinato.errors import InputError


class Source(NamedTuple):
    """A sound file to prepare."""

    name: str
    """The file's path within the corpus's folder."""
    recording: str
    """Files with the same value are all held out or all trained on. `Listing.groups` may join several."""
    metadata: dict[str, Any] | None = None
    """Labels to store with each of the file's clips."""
    max_seconds: float = math.inf
    """A longer file is rejected, because its labels describe only this much of it."""


@dataclass
class Listing:
    """The files to prepare, and an account of those that were left out."""

    sources: list[Source] = field(default_factory=list)
    groups: dict[str, str] = field(default_factory=dict)
    """For each source's `recording`, the longer recording or the artist that it belongs to. Empty if there are none."""
    report: dict[str, Any] = field(default_factory=dict)
    """Entries for the manifest."""
    notes: list[str] = field(default_factory=list)
    """Sentences for the terminal."""

    def leave_out(self, name: str, reason: str) -> None:
        entry = self.report.setdefault("left_out", {}).setdefault(reason, {"files": 0, "example": name})
        entry["files"] += 1

    def cover(self, table: str, found: int, listed: int) -> None:
        """Record how many of the entries in a publisher's table have a file."""
        self.report.setdefault("coverage", {})[table] = {"found": found, "listed": listed}
        self.notes.append(f"{table}: files for {found:,} of {listed:,} entries ({found / max(listed, 1):.1%}).")

    def summary(self) -> list[str]:
        return self.notes + [
            f"Left out the files {reason}: {entry['files']:,} in all, such as {entry['example']!r}."
            for reason, entry in self.report.get("left_out", {}).items()
        ]


def by_identity(
    listing: Listing, names: list[str], identify: Callable[[str], str | None], unidentified: str
) -> dict[str, str]:
    """The file of each item (utterance, track or video) by the item's id, sorted by id.

    Of an item's copies the first is taken, with WAV, FLAC, MP3 and Ogg before other formats. A file for which
    `identify` gives None is left out, with `unidentified` as the reason.
    """
    found: dict[str, str] = {}
    for name in sorted(names, key=lambda name: not name.lower().endswith(COMMON_SUFFIXES)):
        if (identity := identify(name)) is None:
            listing.leave_out(name, unidentified)
        elif found.setdefault(identity, name) != name:
            listing.leave_out(name, "that are second copies")
    return dict(sorted(found.items()))


def find_metadata(name: str, source: Path, given: Path | None, usual_folder: str, remedy: str) -> Path:
    """A publisher's file: where --metadata says, or else in or beside the audio's folder."""
    roots = [Path(given).expanduser()] if given else [source, source.resolve().parent]
    for root in roots:
        for path in (root / name, root / usual_folder / name):
            if path.is_file():
                return path
        if root.is_file():
            return root
    raise InputError(
        f"There is no {name} in {' or '.join(map(str, roots))}. {remedy}, and give the folder with --metadata."
    )


def audio_files(folder: Path, listing: Listing) -> list[str]:
    """The sorted names of the sound files under `folder`. Its other files are counted in `listing`."""
    contents = find_files(folder)
    if not contents.names:
        advice = f"{folder} holds no WAV, FLAC, MP3 or other sound file. Check the path, and unpack any archives."
        raise InputError(" ".join([advice, *contents.notes()]))
    if contents.passed_over:
        listing.report["passed_over"] = contents.counts()
        listing.notes += contents.notes()
    return contents.names


def stem(name: str) -> str:
    """A file's name without its folders and suffix."""
    return name.rpartition("/")[2].rpartition(".")[0]
