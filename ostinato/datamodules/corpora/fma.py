"""The Free Music Archive: 000/000002.mp3, with fma_metadata/tracks.csv. A track is a recording."""

import csv
from itertools import islice
from pathlib import Path

from ostinato.datamodules.corpora.listing import Listing, Source, audio_files, by_identity, find_metadata, stem
from ostinato.errors import InputError, unknown

SUBSETS = ("small", "medium", "large", "full")
"""Each subset contains those before it. tracks.csv gives the smallest subset that a track is in."""
COLUMNS = {"subset": ("set", "subset"), "genre": ("track", "genre_top"), "license": ("track", "license")}
ARTIST_COLUMN = ("artist", "id")
GET_TABLE = "Get the publisher's table with `ostinato download fma --subset metadata`"


def list_sources(folder: Path, subset: list[str] | None = None, metadata: Path | None = None) -> Listing:
    for name in subset or ():
        if name not in SUBSETS:
            raise unknown("FMA subset", name, SUBSETS)
    largest = max(subset or SUBSETS, key=SUBSETS.index)
    listing = Listing()
    # A track's first copy is taken, so the wanted subset's folder goes first: only fma_full has whole tracks.
    names = sorted(audio_files(folder, listing), key=lambda name: f"fma_{largest}" not in name.split("/"))
    present = by_identity(listing, names, _track, "not named by a track number")
    if not present:
        raise InputError(f"No file in {folder} is named like FMA's 000002.mp3. For other audio, use `prepare folder`.")
    table = find_metadata("tracks.csv", folder, metadata, "fma_metadata", GET_TABLE)
    tracks = read_tracks(table)
    wanted = {track for track, row in tracks.items() if SUBSETS.index(row["subset"]) <= SUBSETS.index(largest)}
    for track, name in present.items():
        if track in wanted:
            listing.sources.append(Source(name, track, {key: tracks[track][key] for key in COLUMNS}))
            if "artist" in tracks[track]:
                listing.groups[track] = tracks[track]["artist"] or f"unknown artist of {track}"
        else:
            listing.leave_out(name, f"outside the subset {largest}" if track in tracks else "not in tracks.csv")
    listing.cover(f"fma_{largest}" if subset else table.name, len(listing.sources), len(wanted))
    return listing


def read_tracks(path: Path) -> dict[str, dict[str, str]]:
    """Each track's subset, genre, licence and any artist. The header takes three rows, and cells hold line breaks."""
    csv.field_size_limit(1 << 24)
    tracks = {}
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        delimiter = max(",;\t", key=file.read(200).count)
        file.seek(0)
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
        rows = ([cell.strip() for cell in row] for row in reader if any(row))
        try:
            header_rows = [[cell.lower() for cell in row] for row in islice(rows, 2)]
            header = list(zip(*header_rows, strict=False))
            if not set(COLUMNS.values()) <= set(header):
                raise InputError(
                    f"{path} doesn't start with FMA's two header rows in UTF-8, which name the "
                    f"columns {', '.join('/'.join(column) for column in COLUMNS.values())}. {GET_TABLE}."
                )
            columns = {key: header.index(column) for key, column in COLUMNS.items()}
            if ARTIST_COLUMN in header:
                columns["artist"] = header.index(ARTIST_COLUMN)
            # The track number's column is named only in the third row, or by some programs in one of the first two.
            id_column = next((index for index, names in enumerate(header) if set(names) <= {"", "track_id"}), 0)
            for row in rows:
                if row[id_column].lower() == "track_id":
                    continue
                track = {key: row[column] for key, column in columns.items()}
                # An unknown subset raises ValueError here.
                track["subset"] = SUBSETS[SUBSETS.index(track["subset"].lower())]
                tracks[f"{int(row[id_column]):06d}"] = track
        except (csv.Error, IndexError, ValueError):
            raise InputError(
                f"{path}, line {reader.line_num}: the row is cut short, or has no track number or subset. {GET_TABLE}."
            ) from None
    return tracks


def _track(name: str) -> str | None:
    return f"{int(stem(name)):06d}" if stem(name).isdecimal() else None
