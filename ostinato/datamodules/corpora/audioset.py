"""A user's dump of AudioSet, matched to the publisher's segment lists and filtered by label. A video is a recording."""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ostinato.datamodules.corpora.listing import Listing, Source, audio_files, by_identity, find_metadata, stem
from ostinato.datamodules.corpora.ontology import (
    GET_METADATA,
    LABEL_ID,
    MUSIC,
    NOT_BACKGROUNDS,
    SPEECH_AND_MUSIC,
    Ontology,
)
from ostinato.errors import InputError

# A video's id, then perhaps its times.
FILE_STEM = re.compile(r"([\w-]{11})(?:[_. -]+\[?(\d+(?:\.\d+)?)(?:[_, -]+\d+(?:\.\d+)?)?\]?)?_?")
# yt-dlp's "Title [id]", perhaps with no spaces or with a format's number, and youtube-dl's "Title-id".
TITLED_STEM = re.compile(r".*(?:\[([\w-]{11})\]|-([\w-]{11}))(?:\.f\d+)?", re.DOTALL)
# A row of a segment list: the id, the start, the end and the labels, however they are quoted and separated.
VIDEO_ID, SECONDS = r"[\w-]{11}", r"\d+(?:\.\d+)?"
SEGMENT = re.compile(rf"""["']?({VIDEO_ID})["'\s,;|]+({SECONDS})["'\s,;|]+({SECONDS})["'\s,;|]+/.*""")
# In another order of columns, what is left of a row without its labels.
CELL = re.compile(r"""[^"'\s,;|]+""")
MAX_SEGMENT_SECONDS = 10
# Encoders and cutting tools pad a segment a little.
SLACK_SECONDS = 1


class Segment(NamedTuple):
    """The labelled stretch of a video, in seconds."""

    start: float
    end: float
    labels: tuple[str, ...]

    def starts_at(self, time: float | None) -> bool:
        """Whether a file name's time, if it has one, is the start: in seconds, perhaps rounded, or in milliseconds."""
        return time is None or abs(time - self.start) < 1 or abs(time - 1000 * self.start) < 1


def list_sources(
    folder: Path,
    metadata: Path | None = None,
    exclude: list[str] | None = None,
    only_listed: bool = False,
    backgrounds: bool = False,
) -> Listing:
    if only_listed and not exclude:
        raise InputError("--only-listed needs the labels to remove. Give them with --exclude.")
    if only_listed and backgrounds:
        raise InputError("--only-listed and --backgrounds each say which labels to remove. Give one of the two.")
    listing = Listing()
    names = audio_files(folder, listing)
    ontology_path = find_metadata("ontology.json", folder, metadata, "metadata", GET_METADATA)
    ontology = Ontology(ontology_path)
    listed = {label for entry in exclude or () for label in ontology.listed(entry)}
    unwanted = (
        listed if only_listed else ontology.under([*listed, *(NOT_BACKGROUNDS if backgrounds else SPEECH_AND_MUSIC)])
    )

    candidates = {video for name in names for video, _ in _possible_ids(name)}
    segments = _read_lists(ontology_path.parent, candidates, listing)

    def identify(name: str) -> str | None:
        """The one listed video that a name can be read as, provided that any start time in it is the labelled one."""
        videos = [
            video for video, start in _possible_ids(name) if video in segments and segments[video].starts_at(start)
        ]
        return videos[0] if len(videos) == 1 else None

    removed: Counter[str] = Counter()
    for video, name in by_identity(listing, names, identify, "in no segment list, so of unknown labels").items():
        start, end, labels = segments[video]
        if backgrounds:
            # Music in general is not a class of event, though its instruments and genres are.
            labels = tuple(label for label in labels if label != MUSIC)
        if not labels:
            listing.leave_out(name, "labelled only as Music")
        elif found := sorted(unwanted.intersection(labels)):
            removed.update(ontology.names[label] for label in found)
            listing.leave_out(name, "with a label to remove")
        elif not all(label in ontology.names for label in labels):
            listing.leave_out(name, "with a label that the ontology lacks")
        else:
            listing.sources.append(Source(name, video, {"labels": labels}, end - start + SLACK_SECONDS))
    listing.report["labels_to_remove"] = sorted(ontology.names.get(label, label) for label in unwanted)
    listing.report["removed_by_label"] = dict(removed.most_common())
    commonest = "; ".join(f"{name} {count:,}" for name, count in removed.most_common(5))
    listing.notes.append(
        f"The filter has {len(unwanted)} labels. Those that removed most clips: {commonest or 'none'}."
    )
    return listing


def read_segments(path: Path) -> Iterator[tuple[str, Segment]]:
    """The rows of a list such as eval_segments.csv, after its title lines."""
    started = False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(map(str.strip, file), 1):
            if line.startswith("#NAME?"):
                raise InputError(f"{path}, line {number}: a spreadsheet has replaced an id. Download the list again.")
            if line.startswith(("#", '"#')) or not line.strip(",;|\t "):
                continue
            # An unclosed quote means that the row was cut short, and it may have lost a label that we filter on.
            if line.count('"') % 2 == 0 and (labels := LABEL_ID.findall(line.lower())) and (row := _parse_row(line)):
                video, start, end = row
                if start < end:
                    started = True
                    yield video, Segment(start, end, tuple(map(sys.intern, labels)))
                    continue
            if started or LABEL_ID.search(line):
                raise InputError(
                    f"{path}, line {number}: {line[:80]!r} is not an id, a start, an end and labels. {GET_METADATA}."
                )
    if not started:
        raise InputError(f"{path} lists no segment, or is not UTF-8 text. {GET_METADATA}.")


def _parse_row(line: str) -> tuple[str, float, float] | None:
    """Return a row's id, start and end, in any order of columns. The header is a comment, and may not match them."""
    if row := SEGMENT.fullmatch(line):
        video, times = row[1], [float(row[2]), float(row[3])]
        if times[0] < times[1]:
            return video, times[0], times[1]
    cells = [cell for cell in CELL.findall(line) if not LABEL_ID.fullmatch(cell.lower())]
    videos = [cell for cell in cells if re.fullmatch(VIDEO_ID, cell)]
    times = sorted(float(cell) for cell in cells if cell not in videos and re.fullmatch(SECONDS, cell))
    # The limit tells an end before its start from a start followed by a duration.
    if (len(cells), len(videos), len(times)) == (3, 1, 2) and round(times[1] - times[0], 3) <= MAX_SEGMENT_SECONDS:
        return videos[0], times[0], times[1]
    return None


def _read_lists(folder: Path, videos: set[str], listing: Listing) -> dict[str, Segment]:
    """The segments of these videos in all the folder's lists. Notes how much of each list that is."""
    paths = sorted(path for path in folder.iterdir() if re.fullmatch(r"[^.].*segments.*\.csv", path.name.lower()))
    if not paths:
        raise InputError(f"{folder} has no segment list, such as unbalanced_train_segments.csv. {GET_METADATA}.")
    segments: dict[str, Segment] = {}
    for path in paths:
        rows = found = 0
        for video, segment in read_segments(path):
            rows += 1
            if video in videos:
                found += 1
                if earlier := segments.get(video):
                    segment = earlier._replace(labels=tuple(dict.fromkeys(earlier.labels + segment.labels)))
                segments[video] = segment
        listing.cover(path.name, found, rows)
    return segments


def _possible_ids(name: str) -> list[tuple[str, float | None]]:
    """The ids and start times that a file's name could stand for: a leading Y may be a prefix or part of the id."""
    text = stem(name)
    without_prefix = [text[1:]] if text.startswith("Y") else []
    matches = [match for candidate in (text, *without_prefix) if (match := FILE_STEM.fullmatch(candidate))]
    if not matches and (titled := TITLED_STEM.fullmatch(text)):
        return [(titled[1] or titled[2], None)]
    return [(match[1], float(match[2]) if match[2] else None) for match in matches]
