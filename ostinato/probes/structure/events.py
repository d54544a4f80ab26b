"""Tables of events: read from BIDS, CSV, Audacity and Praat files, and written as CSV or TSV."""

import csv
import re
from collections.abc import Iterator
from itertools import chain, takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ostinato.errors import InputError, unknown
from ostinato.files import atomic
from ostinato.spreadsheets import as_text
from ostinato.textgrids import join_speaker_tiers, read_tiers

MAX_BYTES = 5_000_000
# Empty rows may lie between a header and its first event.
LINES_TO_FIRST_EVENT = 10
DELIMITERS = "\t,;| "
# What a header may call an event's start and its end, in order of preference.
ONSET_NAMES = ("onset", "start", "begin", "tmin", "xmin")
END_NAMES = ("offset", "end", "stop", "tmax", "xmax")
# One of those or duration, perhaps after the type of event and before the unit: word_onset, start_time, end_sec.
TIME_NAME = re.compile(
    rf"(?:(?P<prefix>[^\W\d_][^\W_]*)[_.])??(?P<role>{'|'.join([*ONSET_NAMES, *END_NAMES, 'duration'])})"
    r"(?P<suffix>([_.]time)?([_.](s|sec|secs|seconds))?)"
)
# The columns that may name an event's sound. The first three are those of BIDS.
IDENTITY_NAMES = ("trial_type", "value", "stim_file", "name", "label")
NO_TIME = ("", "n/a", "na", "nan", "<na>", "#n/a")
NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")


class _Header(NamedTuple):
    line_number: int
    delimiter: str
    names: list[str]
    end_name: str | None
    """The column of the events' ends."""
    onset_candidates: list[str]
    """The columns that could equally be the onset, as they were typed."""

    @property
    def has_cells(self) -> bool:
        """Whether the line has several filled cells, and not just several words as a title has."""
        return self.delimiter != " " and sum(map(bool, self.names)) > 1

    @property
    def gives_durations(self) -> bool:
        return "duration" in self.names or self.end_name is not None

    def split_literally(self, line: str) -> list[str]:
        return line.split() if self.delimiter == " " else line.split(self.delimiter)

    def is_event(self, line: str) -> bool:
        """Whether the line has a time, or n/a, under this header's onset."""
        return self._has_onset(self.split_literally(line))

    def is_quoted_event(self, line: str) -> bool:
        """The same for a line in which a quoted cell may hold the delimiter."""
        return self._has_onset(next(csv.reader([line], delimiter=self.delimiter, skipinitialspace=True)))

    def _has_onset(self, cells: list[str]) -> bool:
        column = self.names.index("onset")
        onset = cells[column].strip('" ') if len(cells) > column else ""
        return bool(NUMBER.fullmatch(onset) or (onset and onset.lower() in NO_TIME))


def read(path: Path | str, tier: str | None = None) -> pd.DataFrame:
    """A file's events, with `onset` and any `duration` in seconds, NaN where unknown, and other columns as text.

    The index is the row's line number in the file, or its number in a TextGrid's `tier`.
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES // 10**6} MB. Give the events of one stimulus.")
    if path.suffix.lower() == ".textgrid":
        return _read_textgrid(path, tier)
    lines = text_lines(path)
    if path.suffix.lower() == ".txt" and _starts_with_two_times(lines):
        return _read_audacity(path, lines)
    return _read_table(path, lines)


def find_column(table: pd.DataFrame, name: str, source: str) -> str:
    """The table's name for a column. `read` respells those that it knows, so "Stim File" is found as stim_file."""
    for spelling in (name, plain_name(name)):
        if spelling in table:
            return spelling
    raise unknown(f"column of {source}:", name, map(str, table))


def text_lines(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeError:
        raise InputError(f"{path} isn't UTF-8 text. Save it as CSV UTF-8, or as TSV.") from None


def write(table: pd.DataFrame, path: Path) -> None:
    """Write TSV or CSV, as the suffix says, with n/a for a missing value."""
    # pandas takes four times as long over a small table, and `stimuli` writes thousands.
    rows = [table.columns, *table.to_numpy(object, na_value="n/a").tolist()]
    with atomic(path) as staged, staged.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t" if path.suffix.lower() == ".tsv" else ",", lineterminator="\n")
        writer.writerows(map(as_text, row) for row in rows)


def _read_table(path: Path, lines: list[str]) -> pd.DataFrame:
    header = _find_header(path, lines)
    if twice := [name for name in header.names if name and header.names.count(name) > 1]:
        raise InputError(f"{path} has two columns named {twice[0]}. Remove or rename one.")
    if len(header.onset_candidates) > 1:
        raise InputError(
            f"{path} has several columns of onsets: {', '.join(header.onset_candidates)}. Rename the columns of the "
            "events to score to onset and duration, or to onset and offset."
        )
    width = len(header.names)
    rows = {}
    for number, record in _records(lines, header):
        cells = [cell.strip() for cell in record] + [""] * width
        if any(cells[width:]):
            raise InputError(
                f"{path}, row {number}, has more cells than the header. Write decimals with a point, and put a label "
                "that holds the separator in quote marks."
            )
        if any(cells):
            rows[number] = cells[:width]
    table = pd.DataFrame.from_dict(rows, orient="index", columns=header.names)
    table = table[[name for name in header.names if name]]
    table["onset"] = _seconds(path, table["onset"])
    if "duration" in table:
        table["duration"] = _seconds(path, table["duration"])
    has_durations = "duration" in table and table["duration"].notna().any()
    if not has_durations and header.end_name:
        table["duration"] = _durations(table["onset"], _seconds(path, table[header.end_name]))
    return table


def _find_header(path: Path, lines: list[str]) -> _Header:
    """The line that names the columns. A title above that line may pass for one, as "Start and end times" does."""
    headers = (header for header in _possible_headers(lines) if header.delimiter != " " or header.gives_durations)
    found = next(headers, None)
    if not found:
        raise InputError(
            f"{path} has no header with onset and duration. Name the columns so, give their times in seconds, and save "
            "as CSV or TSV. Audacity's labels must end in .txt, and Praat's in .TextGrid."
        )
    for header in headers:
        if _replaces(header, found, lines):
            found = header
    return found


def _replaces(later: _Header, earlier: _Header, lines: list[str]) -> bool:
    """Whether a later line is the header, rather than a row or a comment under the earlier one."""
    line = lines[later.line_number - 1]
    if earlier.is_event(line) or earlier.is_quoted_event(line):
        return False
    if (later.has_cells, later.gives_durations) > (earlier.has_cells, earlier.gives_durations):
        return True
    # A row that lacks its onset and is labelled "start" passes for a header too, but names less.
    names_as_much = later.gives_durations or (later.has_cells and not earlier.gives_durations)
    below_earlier = range(earlier.line_number, later.line_number)
    if not names_as_much or not below_earlier or any(earlier.is_event(lines[index]) for index in below_earlier):
        return False
    return any(map(later.is_event, lines[later.line_number : later.line_number + LINES_TO_FIRST_EVENT]))


def _possible_headers(lines: list[str]) -> Iterator[_Header]:
    """Every way to split a line into names of which one is an onset. Known names get their usual spelling."""
    mentions_onset = re.compile("|".join(ONSET_NAMES), re.IGNORECASE)
    for number, line in enumerate(lines, 1):
        if not mentions_onset.search(line) or len(line) > csv.field_size_limit():
            continue
        for delimiter in DELIMITERS:
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
            header = _parse_header(number, delimiter, cells)
            # An event may be labelled "start", but its row also holds a time.
            if header and ("duration" in header.names or not any(map(NUMBER.fullmatch, cells))):
                yield header


def _parse_header(line_number: int, delimiter: str, cells: list[str]) -> _Header | None:
    """Return the header that these cells make, or None if none of them names an onset."""
    matches = {
        index: match
        for index, cell in enumerate(cells)
        if (match := TIME_NAME.fullmatch(plain_name(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", cell))))
    }

    def find_columns(roles: tuple[str, ...], prefix: str | None) -> list[int]:
        """Return the indices of the columns that have `prefix` and one of `roles`, the preferred one first."""
        found = [index for index, match in matches.items() if match["role"] in roles and match["prefix"] == prefix]
        return sorted(found, key=lambda index: (bool(matches[index]["suffix"]), roles.index(matches[index]["role"])))

    prefixes = dict.fromkeys(match["prefix"] for match in matches.values() if match["role"] in ONSET_NAMES)
    if not prefixes:
        return None
    # An onset without a prefix is the event's, whatever else has one.
    onsets = [find_columns(ONSET_NAMES, prefix)[0] for prefix in ([None] if None in prefixes else prefixes)]
    prefix = matches[onsets[0]]["prefix"]
    durations, ends = find_columns(("duration",), prefix), find_columns(END_NAMES, prefix)
    if not durations and not ends:
        durations, ends = find_columns(("duration",), None), find_columns(END_NAMES, None)
    usual = {name: name for name in IDENTITY_NAMES} | {plain_name(cells[onsets[0]]): "onset"}
    usual |= {plain_name(cells[index]): "duration" for index in durations[:1]}
    names = [usual.get(plain_name(cell), cell) for cell in cells]
    return _Header(line_number, delimiter, names, cells[ends[0]] if ends else None, [cells[index] for index in onsets])


def plain_name(name: str) -> str:
    """A column's name without its case, spacing and unit: "Onset (s)" is onset, and "Trial Type" is trial_type."""
    without_unit = re.sub(r"[(\[](s|sec|seconds)[)\]]$", "", name.lower()).strip()
    return re.sub(r"[\s_-]+", "_", without_unit)


def _records(lines: list[str], header: _Header) -> Iterator[tuple[int, list[str]]]:
    """The line number and the cells of each row under the header.

    Quote marks may enclose a cell, as in CSV. But they also occur in transcripts, where one word opens a quotation and
    a word some rows later closes it. So a quoted cell never reaches into another event's line, and quote marks that
    don't enclose a cell are part of the text.
    """
    width, index = len(header.names), header.line_number
    while index < len(lines):
        later_lines = (lines[later] for later in range(index + 1, len(lines)))
        before_next_event = takewhile(lambda line: not header.is_event(line), later_lines)
        row_lines = (f"{line}\n" for line in chain([lines[index].rstrip(" ")], before_next_event))
        reader = csv.reader(row_lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
        literal = header.split_literally(lines[index])
        try:
            cells, line_count = next(reader), reader.line_num
        except csv.Error:
            cells, line_count = literal, 1
        # A quotation that opens in one cell and closes in another has joined them.
        if len(cells) < width == len(literal):
            cells, line_count = literal, 1
        yield index + 1, cells
        index += line_count


def _seconds(path: Path, cells: pd.Series) -> pd.Series:
    return numbers(path, cells, "a number of seconds")


def numbers(path: Path, cells: pd.Series, wanted: str) -> pd.Series:
    """A column of text as numbers. A comma is a decimal mark. `wanted` says, in a message, what a cell should hold."""
    text = cells.astype(str)
    values = pd.to_numeric(text.str.replace(",", "."), errors="coerce").astype(float)
    unreadable = ~np.isfinite(values) & ~text.str.lower().isin(NO_TIME)
    if text.str.contains(".", regex=False).any():
        # Among numbers with decimal points, 1,200 may well mean 1200.
        unreadable |= text.str.fullmatch(r"[1-9]\d{0,2},\d{3}")
    if unreadable.any():
        row = unreadable.idxmax()
        raise InputError(f"{path}, row {row}: {cells.name} is '{cells[row]}'. Give {wanted}, such as 1.25, or n/a.")
    return values


def _durations(onsets: pd.Series, ends: pd.Series) -> pd.Series:
    # Without rounding, 0.3 - 0.2 would be written as 0.09999999999999998.
    return (ends - onsets).round(9)


def _starts_with_two_times(lines: list[str]) -> bool:
    cells = next((line for line in lines if line.strip()), "").split("\t")
    return len(cells) >= 2 and all(NUMBER.fullmatch(cell.strip()) for cell in cells[:2])


def _read_audacity(path: Path, lines: list[str]) -> pd.DataFrame:
    """Each line holds a start, an end and a label, with tabs between them."""
    rows = {}
    for number, line in enumerate(lines, 1):
        # A line that starts with a backslash gives the frequency range of the label above it.
        if line.strip() and not line.startswith("\\"):
            cells = [cell.strip() for cell in line.split("\t", 2)]
            rows[number] = cells + [""] * (3 - len(cells))
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["start", "end", "label"])
    onsets = _seconds(path, table["start"])
    durations = _durations(onsets, _seconds(path, table["end"]))
    if (backwards := durations < 0).any():
        raise InputError(
            f"{path}, row {backwards.idxmax()}, ends before it starts. A .txt file with no header is read as "
            "Audacity's labels: start, end and label. For other columns, add a header."
        )
    return pd.DataFrame({"onset": onsets, "duration": durations, "trial_type": table["label"]})


def _read_textgrid(path: Path, tier: str | None) -> pd.DataFrame:
    """The labelled intervals or points of one tier. The labels' column is named after `tier`, or else trial_type."""
    labelled = [(name, rows) for name, rows in read_tiers(path) if rows]
    if not labelled:
        raise InputError(f"{path} has no labelled interval or point. Label the sounds.")
    names = [name for name, _ in labelled]
    if tier == "trial_type" and tier not in names:
        # Messages call the only tier by its column's name, so users may do so too.
        tier = None
    chosen = [rows for name, rows in labelled if tier in (None, name)]
    if tier is not None and not chosen:
        if not (speaker_rows := join_speaker_tiers(labelled, re.escape(tier))):
            raise unknown(f"tier of {path}:", tier, names)
        chosen = [speaker_rows]
    if tier in ("onset", "duration"):
        raise InputError(f"{path}: the tier {tier} has the name of a column of times. Rename the tier in Praat.")
    if len(chosen) > 1:
        remedy = "Give each its own name." if tier else "Say which holds the events with --identity TIER."
        raise InputError(f"{path} has the tiers {', '.join(names)}. {remedy}")
    table = pd.DataFrame(chosen[0], columns=["start", "end", "label"], index=range(1, len(chosen[0]) + 1))
    durations = _durations(table["start"], table["end"])
    return pd.DataFrame({"onset": table["start"], "duration": durations, tier or "trial_type": table["label"]})
