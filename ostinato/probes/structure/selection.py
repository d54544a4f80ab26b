"""Which rows of a recording's events a model can score, and the stimulus that those rows make."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ostinato.audio import SAMPLE_RATE, Waveform
from ostinato.errors import InputError
from ostinato.models.abilities import SurpriseMethod
from ostinato.models.frames import FrameGeometry
from ostinato.models.stimulus import Stimulus
from ostinato.probes.structure import event_rows
from ostinato.probes.structure.event_rows import Rows
from ostinato.probes.structure.labels import identity_column, marking_column
from ostinato.probes.structure.recordings import COMPARED_IN, Recording, length_limit, too_long

# An event is silent if it is 60 dB below the loudest one. Dither and resampling leave less than that in a gap.
SILENCE_RATIO = 1e-3


class Selection(NamedTuple):
    stimulus: Stimulus
    rows: NDArray[np.intp]
    """For each element of the stimulus, its row's position in the table of events."""
    identity_column: str | None
    not_a_sound: NDArray[np.bool_]
    """For each row, whether it was left out as a response, a silence or the like. An event that is too short is not."""
    notes: list[str]
    """Which rows have no value, and why."""


def select(recording: Recording, method: SurpriseMethod, geometry: FrameGeometry) -> Selection:
    """Check a recording against what the model's method needs, and leave out the rows that it can't score.

    A row that is left out is no part of the stimulus, so the other rows score as they would in a table without it.
    """
    name, waveform, events = recording.name, recording.waveform, recording.events
    if len(waveform) / SAMPLE_RATE > length_limit(method):
        raise too_long(name)
    if waveform.ndim != 1 or not len(waveform) or not np.isfinite(waveform).all() or not np.ptp(waveform):
        raise InputError(f"{name}: the sound is silent, not finite or not one channel. Check how it was made.")
    if "onset" not in events:
        raise InputError(f"The events of {name} lack onset. Add it.")

    rows = Rows(recording)
    event_rows.leave_out_skipped(rows)
    # An experiment's own trials hold only distinct sounds, even if an alphabet has key_press.wav, or Ba.wav and ba.wav.
    is_user_table = COMPARED_IN not in events
    if is_user_table:
        event_rows.leave_out_responses(rows)
    rows.refuse_if_none_kept()
    column = rows.identity or (identity_column(events[rows.kept], name) if method.uses_negatives else None)
    labels = rows.labels(column) if column else np.full(len(events), "")
    if marking := column or marking_column(events[rows.kept], name):
        event_rows.leave_out_not_applicable(rows, marking)
    if is_user_table:
        event_rows.leave_out_pauses(rows, column, marking)
    if is_user_table and method.uses_negatives:
        labels = event_rows.unify_labels(rows, labels)
    starts, stops = _sample_spans(rows, geometry)

    _leave_out_short(rows, starts, stops, geometry)
    if method.uses_negatives:
        # Silence would be a trivial negative for every sound. A causal model scores it, as it does an omission.
        rows.leave_out(_is_silent(waveform, starts, stops, rows.kept), "the sound is silent there")
    event_rows.check_single_sound(rows, starts, stops)
    if method.uses_negatives or method.passes == "one for each element":
        _remove_overlaps(rows, starts, stops)
        # The sample that an overlap took may have cost an event its only frame.
        _leave_out_short(rows, starts, stops, geometry)
    rows.refuse_if_none_kept()
    if method.uses_negatives:
        rows.refuse(labels == "", f"{column} is missing. Name the sound, or write n/a if the row isn't a sound")
        if (kinds := len(set(labels[rows.kept]))) < 2:
            raise InputError(
                f"{name} has {kinds} different {column} to score. Negatives come from sounds of another identity, so "
                "at least two are needed. Choose another column with --identity, or open the stimulus with a few other "
                f"sounds. {' '.join(rows.notes)}".strip()
            )
    if is_user_table:
        event_rows.check_doubtful_labels(rows, column, method.uses_negatives)

    order = _in_order_of_onset(rows.kept, starts)
    spans = tuple(zip(starts[order].tolist(), stops[order].tolist(), strict=True))
    identities = pd.factorize(labels[order])[0]
    samples = waveform.astype(np.float32, copy=False)
    stimulus = Stimulus(samples, spans, identities, np.ones(len(spans), bool), recording.seed)
    return Selection(stimulus, order, column, rows.not_a_sound, rows.notes)


def _sample_spans(rows: Rows, geometry: FrameGeometry) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each row's first sample, and the sample after its last. Rows with unknown times are left out."""
    recording = rows.recording
    try:
        times = recording.events.reindex(columns=["onset", "duration"]).astype(float)
    except (TypeError, ValueError):
        raise InputError(f"{recording.name}: onset and duration must be numbers of seconds, or NaN.") from None
    onsets, durations = times.to_numpy().T
    rows.leave_out(np.isnan(onsets), "the onset is missing")
    no_duration = np.isnan(durations) | (durations == 0)
    too_short = (durations > 0) & (durations < geometry.width / SAMPLE_RATE)
    if (no_duration | too_short)[rows.kept].all():
        # Such durations are those of triggers, which MNE writes as one sample of the EEG.
        no_duration |= too_short
    if recording.duration is not None:
        if not no_duration[rows.kept].any():
            rows.notes.append("--duration changes nothing, since every event has its own duration.")
        durations = np.where(no_duration, recording.duration, durations)
    elif rows.kept.any() and no_duration[rows.kept].all():
        raise InputError(
            f"{recording.name} gives no durations, or none as long as a frame. Say how long the sounds last with "
            "--duration SECONDS."
        )
    else:
        rows.leave_out(no_duration, "the duration is 0 or n/a; for sounds, give it with --duration SECONDS")

    ends, seconds = onsets + durations, len(recording.waveform) / SAMPLE_RATE
    if rows.kept.any():
        last_end, usual_duration = ends[rows.kept].max(), np.median(durations[rows.kept])
        if seconds < last_end <= 1001 * seconds and usual_duration >= 1000 * geometry.width / SAMPLE_RATE:
            raise InputError(
                f"{recording.name}: the times look like milliseconds, as they reach {last_end:g} in a sound of "
                f"{seconds:g} s. Give onset and duration in seconds."
            )
    rows.refuse(durations < 0, "the event ends before it starts. Check its times")
    remedy = "Check the times and the file, or use --skip if the row isn't a sound"
    rows.refuse(onsets < 0, f"the onset is negative, so the event starts before the sound. {remedy}")
    # Rounded times may be out by a sample.
    too_late = ends > seconds + 1.5 / SAMPLE_RATE
    rows.refuse(too_late, f"the event runs past the sound, which lasts {seconds:g} s. {remedy}")
    starts, stops = np.where(rows.kept, np.rint(np.array([onsets, ends]) * SAMPLE_RATE), 0).astype(np.int64)
    return starts, np.minimum(stops, len(recording.waveform))


def _leave_out_short(rows: Rows, starts: NDArray[np.int64], stops: NDArray[np.int64], geometry: FrameGeometry) -> None:
    has_frame = np.array([bool(geometry.inside(*span)) for span in zip(starts, stops, strict=True)], bool)
    enough = (geometry.width + geometry.hop) / SAMPLE_RATE
    rows.leave_out(~has_frame, f"too short to hold a whole frame, which takes up to {enough:g} s", are_sounds=True)


def _is_silent(
    waveform: Waveform, starts: NDArray[np.int64], stops: NDArray[np.int64], kept: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    levels = np.zeros(len(kept))
    levels[kept] = [waveform[start:stop].std() for start, stop in zip(starts[kept], stops[kept], strict=True)]
    return levels <= SILENCE_RATIO * levels.max(initial=0)


def _remove_overlaps(rows: Rows, starts: NDArray[np.int64], stops: NDArray[np.int64]) -> None:
    """Refuse events that overlap. An overlap of one sample comes from rounding, and is taken off the later event."""
    numbers = rows.recording.events.index
    for earlier, later in pairwise(_in_order_of_onset(rows.kept, starts)):
        if starts[later] < stops[earlier] - 1:
            raise InputError(
                f"{rows.recording.name}, row {numbers[later]}: the event overlaps row {numbers[earlier]}. "
                "Shorten one of them, or use --skip if one isn't a sound."
            )
        starts[later] = max(starts[later], stops[earlier])


def _in_order_of_onset(kept: NDArray[np.bool_], starts: NDArray[np.int64]) -> NDArray[np.intp]:
    positions = np.flatnonzero(kept)
    return positions[np.argsort(starts[positions], kind="stable")]
