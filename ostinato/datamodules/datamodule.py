"""The data of a run: opened, checked, split and served."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from pytorch_lightning import LightningDataModule

from ostinato import files
from ostinato.audio import SAMPLE_RATE
from ostinato.datamodules.batches import Group
from ostinato.datamodules.grouping import assign_group_ids, get_recording_keys
from ostinato.datamodules.index import SPLIT_VERSION, Corpus, hours
from ostinato.datamodules.loader import Loader, read_group
from ostinato.datamodules.opening import open_corpora
from ostinato.datamodules.parallel import cores
from ostinato.datamodules.sampler import HOURS_STREAM, UNCROPPED, GroupPlan, Sampler, crop_length, seeded
from ostinato.datamodules.selection import sample_hours, split, without_copies
from ostinato.datamodules.settings import DataSettings, groups_per_rank
from ostinato.errors import InputError
from ostinato.runs.identity import get_split_version

if TYPE_CHECKING:
    from ostinato.config.schema import Config

MAX_DEFAULT_WORKERS = 6
MIN_COMMON_LENGTH_FRACTION = 0.1


def longest_crop(settings: DataSettings) -> int:
    """`data.crop_seconds` in samples."""
    return UNCROPPED if settings.crop_seconds is None else min(round(settings.crop_seconds * SAMPLE_RATE), UNCROPPED)


def find_common_lengths(lengths: ArrayLike) -> frozenset[int]:
    """Return the values that make up at least MIN_COMMON_LENGTH_FRACTION of `lengths` each."""
    values, counts = np.unique_counts(lengths)
    return frozenset(values[counts >= MIN_COMMON_LENGTH_FRACTION * counts.sum()].tolist())


class TrainingData(LightningDataModule):
    """What a run needs from its data. Ranks build equal modules without communicating."""

    corpora: list[Corpus]
    sampler: Any
    read: Callable[[Any], Any]
    """From one of the sampler's plans to its group."""
    corpus_hours: dict[str, float]
    """The hours to train on, by corpus."""
    mean_clip_seconds: float
    clip_lengths: tuple[int, int]
    """In samples: the shortest clip, and the length that the longest tenth of the training audio reaches."""
    common_lengths: frozenset[int] = frozenset()
    """In samples: the cropped lengths that many training clips share, as in a corpus of excerpts of one duration."""
    fingerprint: str
    """A hash of the training clips' content and order, wherever their files lie."""

    def __init__(self, settings: DataSettings, seed: int, split_version: int = SPLIT_VERSION) -> None:
        super().__init__()
        settings.check()
        if seed < 0:
            raise InputError(f"The seed is {seed}. Set it to 0 or more.")
        self.settings, self.split_version = settings, split_version
        self.first_batch = 0
        """The number of the first global batch to serve: how many a resumed run has already drawn."""
        self.prepare_group: Callable[[Group, int], Any] = lambda group, _: group
        """What the loader's threads do with each training group, given the number of its batch."""
        self.notes: list[str] = []
        """What the user should know about this data, for one rank to print."""
        if split_version < SPLIT_VERSION and settings.shards:
            self.notes.append(
                "This run keeps the held-out clips that it began with. Unlike a new run's, they may share a recording "
                "with training clips from other files or tar samples, or an artist."
            )

    def train_dataloader(self) -> Loader:
        trainer = self.trainer
        return self.loader(trainer.global_rank, trainer.world_size) if trainer else self.loader(0, 1)

    def loader(self, rank: int, world_size: int) -> Loader:
        """A rank's share of every global batch from `first_batch` on."""
        groups_per_rank(self.settings, world_size)  # Refuses more ranks than a batch has groups.
        workers = self.settings.workers
        if workers is None:
            workers = 1 if all(corpus.prepared for corpus in self.corpora) else min(cores(), MAX_DEFAULT_WORKERS)
        return Loader(self.read, self.sampler, self.first_batch, rank, world_size, workers, self.prepare_group)

    @abstractmethod
    def validation_groups(self, rank: int, world_size: int) -> Iterator[Any]:
        """A rank's share of the held-out groups, which are the same at every call, seed and number of ranks."""


def open_shards(config: "Config") -> "ShardsDataModule":
    return ShardsDataModule(config.data, config.run.seed, get_split_version(config))


class ShardsDataModule(TrainingData):
    """Training batches and validation groups of unlabelled clips."""

    def __init__(self, settings: DataSettings, seed: int, split_version: int = SPLIT_VERSION) -> None:
        super().__init__(settings, seed, split_version)
        self.training: list[Corpus] = []
        self.held_out: list[Corpus] = []
        for corpus in open_corpora(settings, split_version):
            self._add_corpus(corpus, seed)
        self.held_out = without_copies(self.held_out, self.training)

        lengths = [corpus.clips["samples"] for corpus in self.training]
        clips = sum(map(len, lengths))
        if clips < settings.batch_clips:
            self.notes.append(f"A batch of {settings.batch_clips} repeats clips: there are {clips} to train on.")
        longest = longest_crop(settings)
        self.sampler = Sampler(lengths, settings.batch_clips, settings.group_clips, seed, longest)
        self.corpus_hours = {corpus.name: hours(corpus.clips["samples"]) for corpus in self.training}
        cropped = np.minimum(np.concatenate(lengths, dtype=np.int64), longest)
        self.mean_clip_seconds = float(cropped.mean()) / SAMPLE_RATE
        self.fingerprint = files.digest(
            *(corpus.clips[column] for corpus in self.training for column in ("checksum", "start", "samples"))
        )
        self.corpora, self.read = self.training, partial(read_group, self.training)
        every_length = np.concatenate([corpus.clips["samples"] for corpus in (*self.training, *self.held_out)])
        long = np.quantile(cropped, 0.9, method="inverted_cdf", weights=cropped)
        self.clip_lengths = int(every_length.min()), int(long)
        self.common_lengths = find_common_lengths(crop_length(cropped[:, None], longest))
        self.validation_plans = self._plan_validation()

    def validation_groups(self, rank: int, world_size: int) -> Iterator[Group]:
        return (read_group(self.held_out, plan) for plan in self.validation_plans[rank::world_size])

    def _add_corpus(self, corpus: Corpus, seed: int) -> None:
        """Split a corpus into training and held-out clips, and limit the training clips to `data.hours_per_corpus`."""
        if corpus.sample_rate != SAMPLE_RATE:
            raise InputError(
                f"data.shards: {corpus.name} is at {corpus.sample_rate} Hz, which only supervised models take. "
                "Prepare it again into a new folder, without --sample-rate."
            )
        recordings = corpus.clips["recording"]
        if self.split_version > 1:
            recordings = assign_group_ids(get_recording_keys(corpus, self.settings.recording_pattern), recordings)
        training, held_out = split(recordings)
        if corpus.note:
            self.notes.append(corpus.note)
        if not len(held_out):
            remedy = " If its files are separate recordings, set data.recording_pattern." * (corpus.layout == "folder")
            self.notes.append(f"{corpus.name} is a single recording, so none of it is held out for validation.{remedy}")
        if wanted := self.settings.hours_per_corpus:
            if (available := hours(corpus.clips["samples"][training])) < wanted:
                self.notes.append(
                    f"{corpus.name} has {available:.2f} hours to train on, fewer than data.hours_per_corpus "
                    f"({wanted:g}). All of it is used."
                )
            corpus_number = len(self.training)
            training = sample_hours(corpus.clips, training, wanted, seeded(seed, HOURS_STREAM, corpus_number))
        self.training.append(replace(corpus, clips=corpus.clips[training]))
        self.held_out.append(replace(corpus, clips=corpus.clips[held_out]))

    def _plan_validation(self) -> list[GroupPlan]:
        """An equal number of clips from each corpus, spread over its held-out recordings, and cropped centrally."""
        plans: list[GroupPlan] = []
        each, extra = divmod(self.settings.validation_clips, len(self.held_out))
        for number, corpus in enumerate(self.held_out):
            lengths = corpus.clips["samples"].astype(np.int64)
            count = min(len(lengths), each + (number < extra))
            evenly_spaced = np.arange(count) * len(lengths) // max(count, 1)
            longest_first = evenly_spaced[np.argsort(-lengths[evenly_spaced], kind="stable")]
            for first in range(0, count, self.settings.group_clips):
                clips = longest_first[first : first + self.settings.group_clips]
                samples = int(crop_length(lengths[clips], self.sampler.longest_crop))
                starts = (lengths[clips] - samples) // 2
                plans.append(GroupPlan(len(plans), number, clips, starts, samples))
        return plans
