"""The `data` section of the config."""

import math
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from ostinato.errors import InputError
from ostinato.validation import Validator

MIN_CROP_SECONDS = 0.1


@dataclass
class DataSettings:
    shards: Any = None
    """A folder from `prepare`, a brace pattern of WebDataset tars, or a list of these: one per corpus."""
    corpora: Any = None
    """Which public corpus each entry of `shards` is (librispeech, fma or audioset), to say how to get a missing one."""
    synthetic: str | None = None
    """Without `shards`, generate melodies: "looping", or the non-repeating "control".

    For a supervised model, generate "classes" with backgrounds, or "clean-classes".
    """
    hours_per_corpus: float | None = None
    """Train on a seeded sample of this many hours of each corpus."""
    batch_clips: int = 256
    """Clips in one update, over all devices and accumulation."""
    group_clips: int = 4
    """Clips of similar length that are cropped to one length, and share their layerdrop and diversity loss."""
    crop_seconds: float | None = None
    """Train on random crops of at most this length."""
    validation_clips: int = 256
    """At most this many held-out clips give the validation loss."""
    recording_pattern: str | None = None
    """For shards from `prepare folder`: a regular expression that finds the recording or speaker in a file's path."""
    workers: int | None = None
    """Threads per rank that read ahead, or 0 for none. By default 1, or up to 6 for shards that need decoding."""
    background: Any = None
    """For a supervised model: the shards, given like `shards`, that are mixed into every clip. null trains clean."""
    validation_share: float = 0.15
    """The share of a supervised run's clips to hold out, as whole recordings."""
    around_words: bool = False
    """Crop around aligned words, as the word task always does. The keys below choose those words."""
    min_class_clips: int = 200
    """A word or speaker with fewer clips is left out."""
    max_class_clips: int = 2000
    """A word or speaker with more clips keeps a sample of this many."""
    min_class_partners: int = 50
    """A word needs this many speakers, and a speaker this many words."""
    max_partner_share: float = 0.25
    """The largest share of a word's clips from one speaker, and of a speaker's clips from one word."""

    def check(self) -> None:
        """Refuse values that no corpus could satisfy."""
        validate = Validator("data", self)
        validate.positive("batch_clips", "group_clips", "hours_per_corpus")
        validate.not_negative("validation_clips", "workers")
        validate.positive("min_class_clips", "min_class_partners")
        validate.require("validation_share", 0 < self.validation_share <= 0.5, "above 0 and at most 0.5")
        validate.require(
            "max_class_clips", self.max_class_clips >= self.min_class_clips, "at least data.min_class_clips"
        )
        validate.require("max_partner_share", 0 < self.max_partner_share <= 1, "above 0 and at most 1")
        validate.multiple("batch_clips", "group_clips")
        validate.require(
            "crop_seconds",
            self.crop_seconds is None or MIN_CROP_SECONDS <= self.crop_seconds < math.inf,
            f"{MIN_CROP_SECONDS} or more, or null for whole clips",
        )


def comparable(settings: DataSettings, key: str) -> Any:
    """A key's value in a form that can be compared between runs. For `shards`, a, a/, ./a and [a] are all equal."""
    value = getattr(settings, key)
    if key not in ("shards", "background") or not value:
        return value
    paths = [str(PurePath(str(entry))) for entry in (value if isinstance(value, list) else [value])]
    return paths if len(paths) > 1 else paths[0]


def groups_per_rank(settings: DataSettings, world_size: int) -> tuple[int, int]:
    """The fewest and the most groups of a global batch that one of `world_size` ranks takes."""
    settings.check()
    groups = settings.batch_clips // settings.group_clips
    if world_size > groups:
        raise InputError(
            f"{world_size} devices can't share a batch of {settings.batch_clips} clips (data.batch_clips) in groups of "
            f"{settings.group_clips} (data.group_clips). Use at most {groups} devices, as trainer.devices x "
            "trainer.num_nodes."
        )
    return groups // world_size, math.ceil(groups / world_size)
