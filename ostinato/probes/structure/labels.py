"""What the labels in a table of events mean, and which column names each event's sound. This needs no torch."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ostinato.errors import InputError
from ostinato.label_rules import unify_spellings
from ostinato.probes.structure.events import IDENTITY_NAMES
from ostinato.spreadsheets import as_typed

Labels = NDArray[np.object_]

# How BIDS, R, MATLAB, pandas and Excel write a missing value. Lower-case na is a syllable.
NOT_APPLICABLE = ("n/a", "N/A", "NA", "NaN", "nan", "<NA>", "#N/A")
# NA could be a syllable, and nan a word, if another label in the column matches this pattern.
SPELLED_ALIKE = {"NA": re.compile("[A-Z][A-Za-z]{1,2}"), "nan": re.compile("[a-z]{2,}")}
WHOLE_NUMBER_WITH_POINT = re.compile(r"([+-]?\d+)\.0+")


def as_label(cell: Any) -> str:
    """A cell in the form in which labels are compared. Spaces and accents that look alike are alike, and 1.0 is 1."""
    if pd.isna(cell):
        return "n/a"
    text = " ".join(unicodedata.normalize("NFC", as_typed(str(cell))).split())
    whole = WHOLE_NUMBER_WITH_POINT.fullmatch(text)
    return whole[1] if whole else text


def labels_of(cells: Iterable[Any]) -> Labels:
    return np.array([as_label(cell) for cell in cells], object)


def missing_spellings(labels: Labels) -> list[str]:
    """The spellings that mean n/a in this column. Among BA and DA, NA is not one of them."""
    others = set(labels) - set(NOT_APPLICABLE)
    may_be_sounds = [spelling for spelling, form in SPELLED_ALIKE.items() if any(map(form.fullmatch, others))]
    return [spelling for spelling in NOT_APPLICABLE if spelling not in may_be_sounds]


def is_not_applicable(labels: Labels) -> NDArray[np.bool_]:
    return np.isin(labels, missing_spellings(labels))


def is_unnamed(labels: Labels) -> NDArray[np.bool_]:
    return is_not_applicable(labels) | (labels == "")


def identity_column(table: pd.DataFrame, source: str) -> str:
    """The column that names each event's sound, provided that the table leaves no doubt about it."""
    groupings = _groupings(table)
    if not groupings:
        raise unclear_identity(source, f"its columns are {', '.join(map(str, table))}")
    if len({tuple(groups) for groups in groupings.values()}) > 1:
        raise unclear_identity(source, f"{' and '.join(groupings)} group its rows differently")
    return next(iter(groupings))


def marking_column(table: pd.DataFrame, source: str) -> str | None:
    """For a model that needs no identity: the column whose n/a marks the rows that aren't sounds, if there is one."""
    groupings = _groupings(table)
    if len({tuple(groups < 0) for groups in groupings.values()}) > 1:
        raise unclear_identity(source, f"{' and '.join(groupings)} are n/a in different rows")
    return next(iter(groupings), None)


def unclear_identity(source: str, doubt: str) -> InputError:
    return InputError(
        f"It is unclear which column of {source} names each event's sound: {doubt}. Choose one with --identity COLUMN."
    )


def _groupings(table: pd.DataFrame) -> dict[str, NDArray[np.intp]]:
    """For each column that may name the sounds, the number of each row's label, or -1 for n/a."""
    groupings: dict[str, NDArray[np.intp]] = {}
    for name in (name for name in IDENTITY_NAMES if name in table):
        labels = labels_of(table[name])
        groups = pd.factorize(np.where(is_not_applicable(labels), np.nan, np.array(unify_spellings(labels), object)))[0]
        # A column with one value, such as the whole sound's stim_file, is no rival to an earlier column.
        if not is_unnamed(labels).all() and (np.ptp(groups) or not groupings):
            groupings[name] = groups
    return groupings
