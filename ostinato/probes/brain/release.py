"""Readers of the fMRI release of Tuckute et al. 2023, as it unpacks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy
from numpy.typing import NDArray

from ostinato import pickles
from ostinato.errors import InputError, unknown
from ostinato.probes.brain.datasets import (
    Components,
    Voxels,
    as_labels,
    checked_finite,
    checked_sound_names,
    first_few,
)
from ostinato.probes.brain.exclusions import checked_voxels

DOWNLOAD = "`ostinato download fmri --out data/fmri`"
STIMULI = "stimuli/165_natural_sounds"
ROIS = ("Primary", "Anterior", "Lateral", "Posterior")
_SOUNDS = 165
_REPEATS = 3
_SOUND_LIST = "neural/NH2015/neural_stim_meta.npy"


def find_root(data: str | Path) -> Path:
    """The folder that holds neural/ and stimuli/: `data` itself, or the data/ that the archive unpacks to."""
    folder = Path(data).expanduser().absolute()
    for root in (folder, folder / "data"):
        if (root / "neural").is_dir() or (root / STIMULI).is_dir():
            return root
    raise InputError(
        f"brain.data={data} is not a folder with neural/ and stimuli/. "
        f"Fetch the release with {DOWNLOAD} and set brain.data=data/fmri, or go without it: brain.data=null."
    )


def datasets_present(root: Path) -> list[str]:
    """The data sets whose folders hold a file. NH2015's list of sounds doesn't count, since all data sets use it."""
    present = []
    for name in READERS:
        files = (root / "neural" / name).glob("[!.]*")
        if any(file != root / _SOUND_LIST for file in files):
            present.append(name)
    return present


def read_nh2015(root: Path) -> Voxels:
    """Norman-Haignere et al. 2015. As in the paper, only the voxels that have all three scans are kept."""
    folder = root / "neural/NH2015"
    sounds, categories = _sound_list(root)
    with _reading(folder / "voxel_features_meta.npy") as path:
        meta = np.load(path)
        kept = np.flatnonzero(meta["n_reps"] == _REPEATS)
        labels = _labels(folder, kept, voxel_id=meta["voxel_id"][kept], subj_idx=meta["subj_idx"][kept])
    with _reading(folder / "voxel_features_array.npy") as path:
        responses = _responses(path, len(sounds), len(meta)).take(kept, axis=1)
    return checked_voxels("NH2015", path, sounds, responses, labels, categories)


def read_b2021(root: Path) -> Voxels:
    """Boebinger et al. 2021. Of its 192 sounds, the first 165 are those of NH2015, and only they are kept."""
    folder = root / "neural/B2021"
    with _reading(folder / "stim_info_v4.mat") as path:
        names = scipy.io.loadmat(path, simplify_cells=True)["stim_info"]["stim_names"]
        sounds, rows, categories = _in_release_order(root, path, checked_sound_names(path, names[:_SOUNDS]))
    with _reading(folder / "voxel_features_array.npy") as path:
        responses = _responses(path, len(names))[rows]
    columns = np.arange(responses.shape[1])
    return checked_voxels("B2021", path, sounds, responses, _labels(folder, columns, voxel_id=columns), categories)


def read_components(root: Path) -> Components:
    with _reading(root / "neural/NH2015comp/components.mat") as path:
        keys = ["R", "stim_names", "category_labels", "component_names"]
        content = scipy.io.loadmat(path, simplify_cells=True, variable_names=keys)
        sounds, rows, _ = _in_release_order(root, path, checked_sound_names(path, content["stim_names"]))
        names = as_labels(content["component_names"])
        if content["R"].shape != (len(sounds), len(names)):
            raise ValueError(f"R is {content['R'].shape}, not {len(sounds)} sounds x {len(names)} components")
        responses = checked_finite(path, content["R"][rows], sounds, names)
        if constant := [name for name, column in zip(names, responses.T, strict=True) if not np.ptp(column)]:
            raise ValueError(f"{first_few(constant)} is the same for all sounds")
        return Components(sounds, responses, names, as_labels(content["category_labels"][rows]))


READERS: dict[str, Callable[[Path], Voxels | Components]] = {
    "NH2015": read_nh2015,
    "B2021": read_b2021,
    "NH2015comp": read_components,
}


@contextmanager
def _reading(path: Path) -> Iterator[Path]:
    """Turns a missing file, or any failure to parse it, into an error that names the file."""
    if not path.is_file():
        raise InputError(f"{path} is missing. Fetch the release with {DOWNLOAD}, or change brain.datasets.")
    try:
        yield path
    except (OSError, ValueError, LookupError, TypeError, EOFError, scipy.io.matlab.MatReadError) as error:
        raise InputError(f"{path} is not as released ({error}). Fetch it again with {DOWNLOAD}.") from None


def _sound_list(root: Path) -> tuple[list[str], list[str]]:
    """NH2015's sounds and their categories, which are fields 0 and 4 of its records."""
    with _reading(root / _SOUND_LIST) as path:
        meta = np.load(path)
        return checked_sound_names(path, (row[0] for row in meta)), as_labels(row[4] for row in meta)


def _in_release_order(root: Path, source: Path, sounds: list[str]) -> tuple[list[str], list[int], list[str] | None]:
    """The sounds in NH2015's order, which decides the splits, with their rows in `source` and their categories."""
    if not (root / _SOUND_LIST).exists():
        return sounds, list(range(len(sounds))), None
    ordered, categories = _sound_list(root)
    if unmatched := sorted(set(ordered) ^ set(sounds)):
        raise InputError(
            f"{source} and {root / _SOUND_LIST} differ in the sounds {first_few(unmatched)}. "
            f"Fetch them again with {DOWNLOAD}."
        )
    return ordered, [sounds.index(sound) for sound in ordered], categories


def _responses(path: Path, sounds: int, voxels: int | None = None) -> NDArray[Any]:
    responses = np.load(path, mmap_mode="r")
    voxels = voxels or responses.shape[1]
    if responses.shape != (sounds, voxels, _REPEATS):
        raise ValueError(f"its shape is {responses.shape}, not {sounds} sounds x {voxels} voxels x {_REPEATS} scans")
    return responses


def _labels(folder: Path, columns: NDArray[np.intp], **expected: NDArray[Any]) -> pd.DataFrame:
    """The labels of the response array's `columns`. The `expected` fields confirm that the rows are those voxels."""
    with _reading(folder / "df_roi_meta.pkl") as path:
        frame = pickles.load(path)
        if not all(np.array_equal(frame[key], values) for key, values in expected.items()):
            raise ValueError("its rows are not the voxels of voxel_features_array.npy, in order")
        rois = as_labels(frame["roi_label_general"])
        if unknown_rois := sorted(set(rois) - {"", *ROIS}):
            raise InputError(f"{path}: {unknown('ROI', unknown_rois[0], ROIS)}")
        return pd.DataFrame(
            {
                "voxel": columns,
                "participant": as_labels(frame["subj_idx"]),
                "roi": [roi or None for roi in rois],
                "voxel_id": frame["voxel_id"],
                "hemi": as_labels(frame["hemi"]),
                "x_ras": frame["x_ras"],
                "y_ras": frame["y_ras"],
            }
        )
