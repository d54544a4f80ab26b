"""From an array of responses to `Voxels`: which repeats were recorded, and which voxels are left out."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ostinato.errors import InputError
from ostinato.probes.brain.datasets import Array, Voxels, checked_finite, first_few
from ostinato.wording import counted


def checked_voxels(
    dataset: str,
    source: Path,
    sounds: list[str],
    responses: NDArray[Any],
    labels: pd.DataFrame,
    categories: list[str] | None,
) -> Voxels:
    """Leaves out, with a note, the voxels that have no responses or no variance to explain.

    A voxel's repeat that is NaN for every sound was not recorded. Any other non-finite response is refused.
    Every note names the `dataset`, because a report shows equal notes only once.
    """
    names = _voxel_names(labels)
    is_missing = np.zeros(responses.shape[1:], bool)
    if responses.dtype.kind == "f":
        is_missing = np.isnan(responses).all(axis=0)
    responses = checked_finite(source, responses, sounds, names.tolist(), may_be_nan=is_missing)

    is_empty = is_missing.all(axis=1)
    is_constant = (responses == responses[0]).all(axis=0).any(axis=1)
    is_kept = ~(is_empty | is_constant)
    if not is_kept.any():
        raise InputError(
            f"{source}: every voxel is NaN throughout, or has a repeat that is the same for all sounds. "
            "Remove empty repeats, or fill them with NaN."
        )
    reasons = {"NaN throughout": is_empty, "the same for all sounds in at least one repeat": is_constant}
    notes = [
        f"Left out {is_left_out.sum()} of {len(labels)} voxels of {dataset}, as they are {reason}: "
        f"{first_few(names[is_left_out])}."
        for reason, is_left_out in reasons.items()
        if is_left_out.any()
    ]
    if not is_kept.all():
        notes += _lost_participants_note(dataset, labels["participant"], is_kept)
        responses, labels, is_missing = responses.compress(is_kept, axis=1), labels[is_kept], is_missing[is_kept]
    labels = labels.reset_index(drop=True)
    if is_missing.any():
        responses = _missing_repeats_last(responses, is_missing)
        repeats = (~is_missing).sum(axis=1)
        if repeats.min() < repeats.max():
            labels = labels.assign(repeats=repeats)
        notes += _repeats_notes(dataset, labels["participant"], repeats)
    return Voxels(sounds, responses, labels, categories, notes, dataset)


def _voxel_names(labels: pd.DataFrame) -> pd.Series:
    """For messages: each voxel's column in the source, and its name if it has one."""
    numbers = labels["voxel"].astype(str)
    if "voxel_name" not in labels:
        return numbers
    return numbers.where(labels["voxel_name"].isna(), numbers + " (" + labels["voxel_name"].fillna("") + ")")


def _lost_participants_note(dataset: str, participants: pd.Series, is_kept: NDArray[np.bool_]) -> list[str]:
    lost = participants[~participants.isin(participants[is_kept])].unique()
    if not len(lost):
        return []
    return [
        f"In {dataset}, no voxel is left of these participants: {first_few(lost)}. "
        "Fill a repeat that wasn't recorded with NaN."
    ]


def _missing_repeats_last(responses: Array, is_missing: NDArray[np.bool_]) -> Array:
    """Move each voxel's recorded repeats to the front, and drop the repeats that no voxel then needs."""
    most_repeats = (~is_missing).sum(axis=1).max()
    order = np.argsort(is_missing, axis=1, kind="stable")[:, :most_repeats]
    moved = np.ascontiguousarray(np.take_along_axis(responses, order[None], axis=2))
    # MATLAB's NaN has other bits than NumPy's, which would change the job's hash.
    moved[np.isnan(moved)] = np.nan
    return moved


def _repeats_notes(dataset: str, participants: pd.Series, repeats: NDArray[np.intp]) -> list[str]:
    counts = []
    for participant, own in pd.Series(repeats).groupby(participants, sort=False):
        fewest, most = own.min(), own.max()
        counts.append(f"{participant} on {most}" if fewest == most else f"{participant} on {fewest} to {most}")
    notes = [
        f"In {dataset}, repeats that are NaN for every sound count as not recorded. "
        f"Participants are scored on these numbers of repeats: {', '.join(counts)}."
    ]
    has_one_repeat = repeats == 1
    if has_one_repeat.any() and not has_one_repeat.all():
        voxels = counted(int(has_one_repeat.sum()), "voxel")
        notes.append(
            f"The noise correction needs two repeats, so in {dataset} r2 leaves out {voxels} of these participants: "
            f"{first_few(participants[has_one_repeat].unique())}. r2_uncorrected and RSA include such voxels."
        )
    return notes
