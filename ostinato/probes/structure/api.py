"""The structure probe from Python: surprise at a recording's events, and an experiment's effects, as tables."""

import warnings
from collections.abc import Iterable
from itertools import count
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ostinato.errors import InputError
from ostinato.files import digest
from ostinato.models.abilities import MASKED_PREDICTION
from ostinato.models.base import Model, require_model
from ostinato.models.inference import InferenceOptions
from ostinato.probes.structure.detection import DETAIL_SUFFIXES, describe_goes_beyond
from ostinato.probes.structure.effects import missing_notes
from ostinato.probes.structure.jobs import jobs
from ostinato.probes.structure.own_contrast import COMPARABLE_WITHIN, IDENTITY_USED, NOT_A_SOUND
from ostinato.probes.structure.recordings import Recording
from ostinato.probes.structure.selection import Selection, select
from ostinato.probes.structure.settings import from_keywords


def surprise(
    model: Model,
    trials: Recording | Iterable[Recording],
    negatives: int | str = 100,
    precision: str = "auto",
    standardize: bool = True,
    future_visible: bool = False,
    batch_frames: int | None = None,
) -> pd.DataFrame:
    """Return the trials' events as one table, with `surprise`, `surprise_sum` and the share of `negatives_left_out`.

    `surprise` is the mean over the frames wholly inside an event, and `surprise_sum` their sum, both in nats.
    Rows that can't be scored stay in the table with NaN, and a warning says why.
    """
    require_model(model)
    options = InferenceOptions(str(precision), standardize, future_visible, batch_frames, negatives)
    recordings = list(trials) if isinstance(trials, Iterable) else [trials]
    if not all(isinstance(recording, Recording) for recording in recordings):
        raise InputError(
            'The trials must be a Recording, or several. Make one with ostinato.Recording.read("sound.wav", '
            '"events.tsv"), or use ostinato.build_trials.'
        )
    table, notes = score(model, recordings, options)
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return table


def score(model: Model, recordings: list[Recording], options: InferenceOptions) -> tuple[pd.DataFrame, list[str]]:
    """The table of `surprise`, and notes on the rows that have no value."""
    method = model.abilities.surprise
    if not method:
        raise model.no_surprise()
    if not model.abilities.reads_audio:
        raise InputError(
            f"{model.name} hears the symbols of an experiment, not sound. Use `ostinato eval {model.name}`."
        )
    if not recordings:
        raise InputError("There are no trials to score. Give at least one.")
    selections = [select(recording, method, model.geometry) for recording in recordings]
    all_scores = model.surprise((selection.stimulus for selection in selections), options)

    tables, notes = [], []
    for recording, selection, scores in zip(recordings, selections, all_scores, strict=True):
        frame_counts = [len(model.geometry.inside(*span)) for span in selection.stimulus.spans]
        values = {
            "surprise": scores.surprise,
            "surprise_sum": scores.surprise * frame_counts,
            "negatives_left_out": scores.left_out,
        }
        table, renamed = _scored_table(recording, selection, values)
        if not model.abilities.is_causal:
            table[COMPARABLE_WITHIN] = f"sound-{digest(selection.stimulus.waveform)[:8]}"
        tables.append(table)
        notes += [f"{recording.name}: {note}" if len(recordings) > 1 else note for note in selection.notes + renamed]
    notes += missing_notes(
        np.concatenate([scores.surprise for scores in all_scores]),
        np.concatenate([scores.left_out for scores in all_scores]),
    )
    return pd.concat(tables, ignore_index=True), notes


def _scored_table(
    recording: Recording, selection: Selection, values: dict[str, NDArray[Any]]
) -> tuple[pd.DataFrame, list[str]]:
    """The events with a column for each of `values`, and a note for each of the user's columns that had to make way."""
    # A table that was scored before has these columns from that time.
    table = recording.events.drop(columns=[IDENTITY_USED, NOT_A_SOUND, COMPARABLE_WITHIN], errors="ignore")
    if recording.identity or selection.identity_column not in (None, "trial_type"):
        table[IDENTITY_USED] = recording.events[selection.identity_column]
    if selection.not_a_sound.any():
        table[NOT_A_SOUND] = selection.not_a_sound
    notes = []
    for column, scored in values.items():
        if column in table:
            new_name = next(name for number in count(1) if (name := f"{column}_{number}") not in table)
            table = table.rename(columns={column: new_name})
            notes.append(f"The events already have a column {column}, which is kept as {new_name}.")
        by_row = np.full(len(table), np.nan)
        by_row[selection.rows] = scored
        table[column] = by_row
    return table, notes


def effects(model: Model, *experiments: str, **settings: Any) -> pd.DataFrame:
    """Return the experiments' metrics, one per row. Add /controls to a name for its controls.

    The columns are `metric`, `value`, `low`, `high`, the number of `trials`, each observer's effect on those trials,
    and for a detected effect the observers that it `goes_beyond`. Notes come as warnings.
    """
    require_model(model)
    keywords: dict[str, Any] = {"battery": []} | settings
    if experiments:
        keywords["experiments"] = list(experiments)
    abilities = model.abilities
    if not abilities.surprise:
        # Decoding needs no surprise. If any other job is among them, the model itself says why it can't be run.
        abilities = MASKED_PREDICTION
    structure = from_keywords(keywords)
    results = [job.run(model) for job in jobs(structure, full=True, abilities=abilities)]
    for note in dict.fromkeys(note for result in results for note in result.notes):
        warnings.warn(note, stacklevel=2)
    metrics = {name: value for result in results for name, value in result.metrics.items()}
    rows = [
        (name, value, *(metrics.get(name + suffix, np.nan) for suffix in DETAIL_SUFFIXES))
        for name, value in metrics.items()
        if not name.endswith(DETAIL_SUFFIXES)
    ]
    table = pd.DataFrame(rows, columns=["metric", "value", *(suffix.removeprefix("_") for suffix in DETAIL_SUFFIXES)])
    return table.assign(
        goes_beyond=[describe_goes_beyond(metrics, name, structure.emergence_nats) for name in table["metric"]]
    )
