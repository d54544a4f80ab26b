"""Which rows of a table of events are left out, and which of those aren't sounds."""

import re
import shlex

import numpy as np
from numpy.typing import NDArray

from ostinato.errors import InputError
from ostinato.label_rules import is_pause_or_noise, unify_spellings
from ostinato.probes.structure.events import IDENTITY_NAMES, NUMBER, find_column, plain_name
from ostinato.probes.structure.labels import Labels, labels_of, missing_spellings
from ostinato.probes.structure.recordings import Recording

# The columns that say what type of event a row is.
TYPE_NAMES = ("trial_type", "event_type")
# These labels can only be responses. MNE writes BrainVision's as Response/R128.
RESPONSE = re.compile(r"response/.*|(button|key)[_ ]?press", re.IGNORECASE)
# These labels seldom name a sound, but could be a spoken word or a condition.
DOUBTFUL = re.compile(
    r"(\S*[_/-])?(response|press|button)([_/-]\S*)?|trigger|fixation|silence|pause|none|total|(?-i:NA|nan)",
    re.IGNORECASE,
)
# The columns that hold a transcript.
TRANSCRIPT_NAMES = ("word", "words", "token", "text", "syllable", "phone", "phones", "phoneme", "phonemes")
# The columns that say which sound of a session a row belongs to.
SECTION_NAME = re.compile(r"(part|run|block|section|session|story|chapter|recording)(_?(id|index|name|number))?")


class Rows:
    """The rows that are still to be scored, and a note for each reason for which others were left out."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.identity = recording.identity and find_column(recording.events, recording.identity, recording.name)
        """The column that the user chose."""
        self.kept = np.ones(len(recording.events), bool)
        self.not_a_sound = np.zeros(len(recording.events), bool)
        self.notes: list[str] = []

    def labels(self, column: str) -> Labels:
        return labels_of(self.recording.events[column])

    def label_columns(self) -> list[str]:
        """The columns that may name a row's sound, the chosen identity first."""
        names = dict.fromkeys([self.identity, *IDENTITY_NAMES])
        return [name for name in names if name and name in self.recording.events]

    def leave_out(self, mask: NDArray[np.bool_], reason: str, are_sounds: bool = False) -> None:
        if (count := (mask & self.kept).sum()) > 0:
            rows = f"{count} rows, from row {self.first(mask)} on" if count > 1 else f"row {self.first(mask)}"
            self.notes.append(f"No value for {rows}: {reason}.")
        if not are_sounds:
            self.not_a_sound |= mask & self.kept
        self.kept &= ~mask

    def refuse(self, mask: NDArray[np.bool_], problem: str) -> None:
        if (mask & self.kept).any():
            raise InputError(f"{self.recording.name}, row {self.first(mask)}: {problem}.")

    def refuse_if_none_kept(self) -> None:
        if not self.kept.any():
            problem = f"{self.recording.name} has no event to score. Check the times and the file."
            raise InputError(" ".join([problem, *self.notes]))

    def first(self, mask: NDArray[np.bool_]) -> object:
        """The number that the user knows the first of these rows by."""
        return self.recording.events.index[(mask & self.kept).argmax()]


def leave_out_skipped(rows: Rows) -> None:
    """Each value of `skip` applies to the first column that holds it."""
    recording = rows.recording
    if not recording.skip:
        return
    skip, label_columns = labels_of(recording.skip), rows.label_columns()
    cells = {name: rows.labels(name) for name in dict.fromkeys([*label_columns, *recording.events])}
    for value in skip:
        # In any other column, a number is more likely a time or a count than the code of an event.
        columns = label_columns if NUMBER.fullmatch(value) else list(cells)
        matches = {name: _match_label(cells[name], value) for name in columns}
        if holding := [name for name in columns if matches[name].any()]:
            rows.leave_out(matches[holding[0]], f"{holding[0]} is '{value}', which is skipped")
            continue
        # One list of values may serve many files, so a value that is absent is an error only if it is a symbol in
        # the wrong case.
        others = {cell.lower(): cell for name in columns for cell in cells[name] if cell not in skip}
        if value.lower() in others:
            raise InputError(f"{recording.name} has no '{value}' to skip. Did you mean '{others[value.lower()]}'?")
        rows.notes.append(f"No row has '{value}' to skip.")


def _match_label(labels: Labels, value: str) -> NDArray[np.bool_]:
    """Return which labels are `value`, in any spelling."""
    *unified_labels, unified_value = unify_spellings([*labels, value])
    return np.array([label == unified_value for label in unified_labels], bool)


def leave_out_responses(rows: Rows) -> None:
    label_columns = rows.label_columns()
    type_columns = [name for name in rows.recording.events if plain_name(str(name)) in TYPE_NAMES]
    for column in dict.fromkeys([*label_columns, *type_columns]):
        if column == "stim_file":  # A folder of sounds may be called response.
            continue
        # In the column that names the sounds, "response" alone could be a spoken word.
        holds_types = column in type_columns and column != rows.identity and label_columns != [column]
        labels = rows.labels(column)
        is_marked = [
            bool(RESPONSE.fullmatch(label)) or (holds_types and label.lower() == "response") for label in labels
        ]
        if (responses := np.array(is_marked, bool) & rows.kept).any():
            rows.leave_out(responses, f"{column} marks a response, as in '{labels[responses][0]}'")


def leave_out_not_applicable(rows: Rows, column: str) -> None:
    labels = rows.labels(column)
    for spelling in missing_spellings(labels):
        rows.leave_out(labels == spelling, f"{column} is {spelling}")


def leave_out_pauses(rows: Rows, identity: str | None, marking: str | None) -> None:
    """Leave out pauses and noises by the column `identity`, or without one by `marking` and any transcript."""
    transcripts = [name for name in rows.recording.events if plain_name(str(name)) in TRANSCRIPT_NAMES]
    for column in [identity] if identity else filter(None, [marking, *transcripts]):
        labels = rows.labels(column)
        is_pause = np.array([is_pause_or_noise(label) for label in labels], bool) & rows.kept
        marks = ", ".join(f"'{mark}'" for mark in list(dict.fromkeys(labels[is_pause]))[:10])
        rows.leave_out(is_pause, f"{column} marks a pause or a noise with {marks}; to score a sound, rename it")


def unify_labels(rows: Rows, labels: Labels) -> Labels:
    """Return `labels` with one spelling for each sound, and note the first label that changes."""
    unified = labels.copy()
    unified[rows.kept] = unify_spellings(labels[rows.kept])
    if (is_changed := unified != labels).any():
        first, other = unified[is_changed][0], labels[is_changed][0]
        rows.notes.append(f"Spellings such as '{first}' and '{other}' count as one sound. If they differ, rename one.")
    return unified


def check_single_sound(rows: Rows, starts: NDArray[np.int64], stops: NDArray[np.int64]) -> None:
    """Refuse a table that covers several sounds, each with its own time axis.

    Its onsets start again, as do those of a table that is sorted by condition. But then either the rows overlap earlier
    ones, or a column such as `part` changes.
    """
    events, starts, stops = rows.recording.events[rows.kept], starts[rows.kept], stops[rows.kept]
    restarts = np.flatnonzero(np.diff(starts) < 0) + 1
    if not len(restarts):
        return
    restart_row = events.index[restarts[0]]
    # The rows between two restarts are one ascending sequence.
    sequence_numbers = np.searchsorted(restarts, np.arange(len(starts)), side="right")
    order = np.argsort(starts, kind="stable")
    # An overlap of one sample comes from rounding.
    overlaps = (np.diff(sequence_numbers[order]) != 0) & (starts[order][1:] < stops[order][:-1] - 1)
    evidence = ["its events then overlap earlier ones"] if overlaps.sum() > 1 else []
    for name in events:
        if SECTION_NAME.fullmatch(plain_name(str(name))):
            sections = labels_of(events[name])
            # In a table that is sorted by condition, a section has rows in several sequences.
            if len(set(zip(sections, sequence_numbers, strict=True))) == len(set(sections)):
                evidence.append(f"{name} changes from {sections[restarts[0] - 1]} to {sections[restarts[0]]}")
    if evidence:
        raise InputError(
            f"{rows.recording.name}, row {restart_row}: the onsets start again, and {evidence[-1]}, so the table seems "
            "to cover several sounds. Keep only this sound's rows. If all rows are this sound's, sort them by onset."
        )
    rows.notes.append(f"The onsets start again at row {restart_row}. All rows were scored as events of this one sound.")


def check_doubtful_labels(rows: Rows, identity: str | None, uses_negatives: bool) -> None:
    """Ask about a label that may not be a sound, if its rows would change the others' values. Otherwise note it."""
    # In a column called "type", a response could be a button press or a turn in a dialogue.
    other_types = [name for name in rows.recording.events if plain_name(str(name)) == "type"]
    for column in dict.fromkeys([*rows.label_columns(), *other_types]):
        labels = rows.labels(column)
        distinct = dict.fromkeys(labels[rows.kept])
        # A label that every row has sets none of them apart.
        for label in filter(DOUBTFUL.fullmatch, distinct if len(distinct) > 1 else ()):
            skip = f"--skip {shlex.quote(label)}"
            if uses_negatives and not rows.identity:
                rows.refuse(
                    labels == label,
                    f"{column} is '{label}', which may not be a sound. Add {skip}, or say that every row is a sound "
                    f"with --identity {identity}",
                )
            rows.notes.append(f"Rows with '{label}' were scored as sounds. If they aren't, add {skip}.")
