"""The `brain` section of the config."""

from dataclasses import dataclass

# Raise it whenever the same settings would give other values.
METHOD_VERSION = 1


@dataclass
class BrainSettings:
    data: str | None = None
    """The folder that holds the release's neural/ and stimuli/, or the folder that the release was unpacked in."""
    datasets: list[str] | None = None
    """NH2015, B2021, NH2015comp or paths of .npz files. Unset: every data set of the release that is in `data`."""
    sounds: str | None = None
    """The folder of the sounds that .npz files name. Unset: sounds/ beside the file, its folder, or the release's."""
    rois: list[str] | None = None
    """The regions of interest to report. Unset: all that the data label."""
    details: bool = False
    """Also store every voxel's value on every split, and every stage's dissimilarity matrix."""
