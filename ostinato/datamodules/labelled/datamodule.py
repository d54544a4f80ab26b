"""The data of a supervised run: opened, checked, split and served."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ostinato import files
from ostinato.audio import SAMPLE_RATE
from ostinato.datamodules.datamodule import TrainingData
from ostinato.datamodules.grouping import PATTERN_KEY, assign_group_ids, get_labelled_keys, get_recording_keys
from ostinato.datamodules.index import SPLIT_VERSION
from ostinato.datamodules.labelled import EVENTS, PAIR_SECONDS, pairs, simulated
from ostinato.datamodules.labelled.examples import Examples, around_words, whole_clips
from ostinato.datamodules.labelled.sources import Source
from ostinato.datamodules.labels import SUBFOLDER
from ostinato.datamodules.opening import open_backgrounds, open_corpora
from ostinato.datamodules.sampler import seeded
from ostinato.datamodules.settings import DataSettings
from ostinato.errors import InputError
from ostinato.runs.identity import get_split_version
from ostinato.wording import counted

if TYPE_CHECKING:
    from ostinato.config.schema import Config


def open_pairs(config: "Config") -> "PairsDataModule":
    tasks, shuffle_labels = config.objective.tasks, config.objective.shuffle_labels
    return PairsDataModule(config.data, config.run.seed, tasks, shuffle_labels, get_split_version(config))


class PairsDataModule(TrainingData):
    """`training` and `held_out` each hold the foregrounds' examples, and then any backgrounds'."""

    def __init__(
        self,
        settings: DataSettings,
        seed: int,
        tasks: list[str],
        shuffle_labels: bool = False,
        split_version: int = SPLIT_VERSION,
    ) -> None:
        super().__init__(settings, seed, split_version)
        # A run that began with split version 1 also keeps its classes, one for each spelling.
        sources = _open_sources(settings, split_version)
        sides = _examples([replace(source, verbatim_labels=split_version == 1) for source in sources], tasks, settings)
        if split_version > 1:
            for side in sides:
                self._group_clips(side)
        self.training, self.held_out = _split(sides, settings.validation_share)
        classes = {task: names for side in sides for task, names in side.classes.items()}
        self.classes = {task: classes[task] for task in tasks}
        self.class_shares: dict[str, NDArray[np.float64]] = {}
        """By task: the share of training pairs that have each class."""
        for number, side in enumerate(sides):
            self._check_classes(side, self.training[number], self.held_out[number])
            absent = (pairs.NO_FOREGROUND_SHARE, pairs.NO_BACKGROUND_SHARE)[number] if len(sides) > 1 else 0.0
            self.class_shares |= {task: _shares(self.training[number], task, absent) for task in side.labels}
        self.fingerprint = files.digest(self.classes, *(part for side in self.training for part in _content(side)))
        if shuffle_labels:
            generator = seeded(seed, pairs.SHUFFLE_STREAM, 0)
            self.training = [side.with_shuffled_labels(generator) for side in self.training]

        self.corpora = [corpus for side in sides for corpus in side.source.corpora]
        self.notes += [corpus.note for corpus in self.corpora if corpus.note]
        self.sampler = pairs.PairSampler(self.training, settings.batch_clips, settings.group_clips, seed)
        self.read = partial(pairs.read_pairs, self.training)
        self.corpus_hours = {name: hours for side in self.training for name, hours in _hours(side).items()}
        self.mean_clip_seconds = PAIR_SECONDS
        self.clip_lengths = (PAIR_SECONDS * SAMPLE_RATE,) * 2
        self.validation_plans = pairs.validation_plans(self.held_out, settings.validation_clips, settings.group_clips)

    def validation_groups(self, rank: int, world_size: int) -> Iterator[pairs.Pairs]:
        return (pairs.read_pairs(self.held_out, plan) for plan in self.validation_plans[rank::world_size])

    def _group_clips(self, side: Examples) -> None:
        """Set the split groups of a side's source. The groups of a side without labels are only its recordings."""
        source, keys = side.source, []
        for corpus in source.corpora:
            if side.labels:
                corpus_keys, note = get_labelled_keys(corpus, self.settings.recording_pattern)
                self.notes += filter(None, [note])
            else:
                corpus_keys = get_recording_keys(corpus)
            keys.append(corpus_keys)
        source.groups = assign_group_ids(np.concatenate(keys), source.clips["recording"])

    def _check_classes(self, side: Examples, training: Examples, held_out: Examples) -> None:
        """Refuse a task that can't be learned or validated, and describe the others."""
        source = side.source
        if not side.labels:
            return
        are_words = side.source.key == "data.shards" and _is_around_words(self.settings, list(self.classes))
        if not are_words and (unlabelled := len(source.clips) - len(side)):
            self.notes.append(f"{unlabelled:,} clips of {source} have no label, and are left out.")
        for task, (_, *names) in side.classes.items():
            if len(names) < 2:
                raise InputError(f"The task '{task}' needs two classes or more, and {source} gives only '{names[0]}'.")
            # LibriSpeech has speakers with one chapter, and AudioSet has rare events. The user can't add to those.
            if task != "word" and source.labels(task).kind == SUBFOLDER:
                _require_two_recordings(side, task, source.groups)
            elif task == "genre":
                _require_two_recordings(side, task, source.clips["recording"])
            unit = "artist" if self.split_version > 1 and source.corpora[0].layout == "fma" else "recording"
            validated = np.count_nonzero(held_out.class_counts(task))
            if validated < 2:
                raise InputError(
                    f"The held-out clips of {source} all have one class of the task '{task}', so their accuracy would "
                    "mean nothing. Raise data.validation_share, or add recordings. A class needs two recordings to be "
                    "validated, which in LibriSpeech are chapters, and in FMA tracks of different artists."
                )
            self.notes.append(
                f"The task '{task}' has {len(names):,} classes, from '{names[0]}' to '{names[-1]}', in "
                f"{len(training):,} training examples. {len(held_out):,} more are held out, from {validated:,} "
                f"of the classes. Validation rests on {counted(len(np.unique(source.groups[held_out.clips])), unit)}."
            )


def _is_around_words(settings: DataSettings, tasks: list[str]) -> bool:
    return settings.around_words or "word" in tasks


def _open_sources(settings: DataSettings, split_version: int) -> list[Source]:
    """The foregrounds, and then any backgrounds."""
    for key in ("hours_per_corpus", "crop_seconds"):
        if getattr(settings, key) is not None:
            raise InputError(
                f"Supervised training takes crops of {PAIR_SECONDS} s from all clips. Set data.{key}=null."
            )
    backgrounds = open_backgrounds(settings, split_version)
    if settings.synthetic and not settings.shards:
        foregrounds, noises = simulated.open_simulated(settings.synthetic)
        backgrounds = backgrounds or noises
    else:
        foregrounds = open_corpora(settings, split_version)
    first, *others = *foregrounds, *backgrounds
    for corpus in others:
        if corpus.sample_rate != first.sample_rate:
            raise InputError(
                f"{corpus.name} is at {corpus.sample_rate} Hz, and {first.name} at {first.sample_rate} Hz. They must "
                f"have one rate: prepare {corpus.name} again into a new folder, with --sample-rate {first.sample_rate}."
            )
    return [Source("data.shards", foregrounds), *([Source("data.background", backgrounds)] if backgrounds else [])]


def _examples(sources: list[Source], tasks: list[str], settings: DataSettings) -> list[Examples]:
    """The events are those of the background, if there is one. Every other label is the foreground's."""
    foreground, *background = sources
    own_tasks = [task for task in tasks if task != EVENTS or not background]
    if _is_around_words(settings, tasks):
        foregrounds = around_words(foreground, own_tasks, settings)
    else:
        foregrounds = whole_clips(foreground, own_tasks)
    return [foregrounds, *(whole_clips(source, [EVENTS] if EVENTS in tasks else []) for source in background)]


def _split(sides: list[Examples], share: float) -> tuple[list[Examples], list[Examples]]:
    """The training and the held-out examples. Neither side trains on a held-out recording, or a copy of a clip."""
    masks = [side.source.held_out(share) for side in sides]
    trained = np.concatenate([side.source.clips[~mask] for side, mask in zip(sides, masks, strict=True)])
    training, held_out = [], []
    for side, mask in zip(sides, masks, strict=True):
        clips = side.source.clips
        unseen = ~np.isin(clips["recording"], trained["recording"]) & ~np.isin(clips["checksum"], trained["checksum"])
        training.append(side[np.flatnonzero(~mask[side.clips])])
        held_out.append(side[np.flatnonzero(unseen[side.clips])])
        if not (len(training[-1]) and len(held_out[-1])):
            raise InputError(
                f"{side.source} has too few recordings to train on some and validate on others. Add recordings, with "
                "names and sounds of their own. If its clips have classes, a class needs two recordings, or in FMA two "
                f"artists. If the file names were misread, set {PATTERN_KEY}."
            )
    return training, held_out


def _require_two_recordings(examples: Examples, task: str, recordings: NDArray[np.uint64]) -> None:
    """`recordings` has an id for each clip of the examples' source."""
    classes = examples.source.clip_classes.astype(np.uint64)
    _, first_examples = np.unique(np.stack([recordings, classes], axis=1)[examples.clips], axis=0, return_index=True)
    counts = examples[first_examples].class_counts(task)[1:]
    if counts.min() < 2:
        raise InputError(
            f"Class '{examples.classes[task][1 + counts.argmin()]}' of {examples.source} has too few clips: they all "
            "come from one recording, and it needs one to train on and another to validate on. Add recordings of it "
            f"or remove it, and prepare the shards again. If the file names were misread, set {PATTERN_KEY}."
        )


def _shares(examples: Examples, task: str, absent: float) -> NDArray[np.float64]:
    shares = (1 - absent) * examples.class_counts(task) / len(examples)
    shares[0] = absent
    # No class is impossible or certain, so that the loss of a guess is finite.
    least = 0.5 / len(examples)
    return shares.clip(least, 1 - least)


def _hours(examples: Examples) -> dict[str, float]:
    """Of the clips that the examples come from, by corpus."""
    source, clips = examples.source, np.unique(examples.clips)
    samples = np.bincount(source.corpus_of_clip[clips], source.clips["samples"][clips], len(source.corpora))
    return {corpus.name: own / corpus.sample_rate / 3600 for corpus, own in zip(source.corpora, samples, strict=True)}


def _content(examples: Examples) -> Iterator[NDArray[np.integer]]:
    """All that decides what is trained on, wherever the files lie."""
    clips = examples.source.clips[examples.clips]
    yield from (clips["checksum"], clips["start"], examples.earliest, examples.latest)
    for task, labels in sorted(examples.labels.items()):
        yield from (part.astype(np.int64) for part in (labels.nonzero() if task == EVENTS else [labels]))
