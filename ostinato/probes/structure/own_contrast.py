"""A balanced contrast between two kinds of event in a user's own scored recordings. This needs no torch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ostinato.errors import InputError, unknown
from ostinato.label_rules import unify_spellings
from ostinato.probes.structure import events
from ostinato.probes.structure.labels import as_label, identity_column, is_unnamed, labels_of, unclear_identity

# The column that is added to a scored table, if the user chose its identity, or if that isn't trial_type.
IDENTITY_USED = "sound_identity"
# The column that is added to a scored table if some of its rows are responses, silences or the like.
NOT_A_SOUND = "not_a_sound"
# The column that is added to a scored table if the model normalises each recording as a whole: a hash of its samples.
COMPARABLE_WITHIN = "comparable_within"


def contrast(
    table: pd.DataFrame, column: str, plus: Any, minus: Any, same_previous: bool = False, identity: str | None = None
) -> float:
    """Mean surprise where `column` is `plus`, minus that where it is `minus`, within each sound that has both roles.

    `table` is from `surprise`. Sounds differ in surprise without any learning, so a plain difference between a deviant
    and a standard says little. This removes the sounds' identity. With `same_previous` it also removes the sound before
    them: the rows must then be in the order of playing, one recording after the other. `identity` is the column that
    names the sounds. It may be left out if `surprise` recorded one, or if the table leaves no doubt.

    wav2vec2's events are compared only with events of the same recording.
    """
    return float(differences(table, column, plus, minus, same_previous, identity)["difference"].mean())


def differences(
    table: pd.DataFrame, column: str, plus: Any, minus: Any, same_previous: bool = False, identity: str | None = None
) -> pd.DataFrame:
    """For each sound that has both roles: the `difference`, and how many events the `plus` and `minus` sides have."""
    if missing := {"surprise", *(["onset"] if same_previous else [])} - set(table):
        raise InputError(f"The table has no column {min(missing)}. It has: {', '.join(map(str, table))}.")
    column = events.find_column(table, column, "the table")
    plus, minus = as_label(plus), as_label(minus)
    if plus == minus:
        raise InputError(f"Both sides of the contrast are {plus!r}. Name two kinds of event.")
    known = list(dict.fromkeys(labels_of(table[column])))
    for kind in (plus, minus):
        if kind not in known:
            raise unknown(f"kind of event in the column {column}:", kind, known[:20])

    if NOT_A_SOUND in table:
        # A response is nobody's previous sound.
        table = table[[label.lower() != "true" for label in labels_of(table[NOT_A_SOUND])]]
    table = table.reset_index(drop=True)
    kinds, spellings = labels_of(table[column]), _get_sound_labels(table, column, identity)
    sounds = pd.Series(unify_spellings(spellings), name="sound").mask(is_unnamed(spellings))
    if (sounds.isna() & table["surprise"].notna() & np.isin(kinds, [plus, minus])).any():
        raise unclear_identity("the table", "some of the events to compare have no name")
    matched = [sounds]
    if COMPARABLE_WITHIN in table:
        matched.append(table[COMPARABLE_WITHIN].fillna(""))
    if same_previous:
        is_same_recording = table["onset"].diff() >= 0
        # Any other row with no value, such as a very short one, may or may not be a sound. The next is then left out.
        previous = sounds.where(table["surprise"].notna()).shift()
        matched.append(previous.where(is_same_recording).rename("previous"))
    first, second = (table["surprise"].where(kinds == kind).groupby(matched) for kind in (plus, minus))
    found = pd.DataFrame({"difference": first.mean() - second.mean(), "plus": first.count(), "minus": second.count()})
    if found["difference"].isna().all():
        after = " after the same sound" if same_previous else ""
        if COMPARABLE_WITHIN in table:
            raise InputError(
                f"No sound is both {plus!r} and {minus!r}{after} within one recording. wav2vec2 normalises each "
                "recording as a whole, which alone gives nats of difference between recordings. Join a block and one "
                "in which the sounds exchange roles into one sound file, and score that, or use a causal model."
            )
        raise InputError(
            f"No sound is both {plus!r} and {minus!r}{after} in the column {column}, so any difference could be one "
            "between the sounds themselves. Score a second recording in which the sounds exchange roles, and join the "
            "tables."
        )
    plus_spellings, minus_spellings = (set(spellings[kinds == kind]) for kind in (plus, minus))
    if not plus_spellings & minus_spellings:
        raise InputError(
            f"Only labels that are spelled differently are both {plus!r} and {minus!r}, such as "
            f"{min(plus_spellings)!r} and {min(minus_spellings)!r}, so they may be different sounds. If they are one "
            "sound, spell them alike. Otherwise add events in which the sounds exchange roles."
        )
    found = found.dropna()
    if COMPARABLE_WITHIN in table:
        contexts = [name for name in found.index.names if name != COMPARABLE_WITHIN]
        return found.groupby(contexts).agg({"difference": "mean", "plus": "sum", "minus": "sum"})
    return found


def _get_sound_labels(table: pd.DataFrame, column: str, identity: str | None) -> np.ndarray:
    """Return each row's sound, as it is spelled in the table."""
    if identity:
        identity = events.find_column(table, identity, "the table")
        if identity == column:
            raise InputError(
                f"The column {column} names both the kinds of event and the sounds, so no sound can be of both kinds. "
                "Name each event's sound in a column of its own, and give that as --identity."
            )
        names = table[identity]
    else:
        # Of joined tables, some may have recorded their identity and others not.
        names = table.get(IDENTITY_USED, pd.Series(np.nan, table.index)).astype(object)
        if len(unrecorded := table[names.isna() & table["surprise"].notna()]):
            identity = identity_column(unrecorded.drop(columns=column), "the table")
            # Each of the joined recordings starts again at an early onset.
            recording = (unrecorded.reindex(columns=["onset"])["onset"].diff() < 0).cumsum()
            if unrecorded[identity].groupby(recording).nunique().max() <= 1:
                raise unclear_identity("the table", f"{identity} is the same throughout each recording")
            names = names.where(names.notna(), table[identity])
    return labels_of(names)


def read_scored(files: Sequence[Path]) -> pd.DataFrame:
    """Tables that `surprise` wrote, joined."""
    tables = []
    for file in files:
        table = events.read(file).sort_values("onset", kind="stable")
        if "surprise" not in table:
            raise InputError(f"{file} has no column surprise. Give the table that `ostinato surprise` wrote.")
        table["surprise"] = events.numbers(file, table["surprise"], "a number of nats")
        tables.append(table)
    return pd.concat(tables, ignore_index=True)
