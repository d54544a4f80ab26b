"""One side of the pairs: the clips of its corpora with their labels, divided into training and validation."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ostinato.audio import Waveform
from ostinato.datamodules.index import Corpus
from ostinato.datamodules.labelled.vocabulary import place_in_class
from ostinato.datamodules.labels import LABEL, SUBFOLDER, Labels, clip_labels, load_words, unify_names
from ostinato.errors import InputError

NO_LABEL = -1
# Where each task's labels come from.
HOW_TO_LABEL = {
    "speaker": "`ostinato prepare librispeech`, or `prepare folder` with a subfolder for each speaker",
    "genre": "`ostinato prepare fma`, or `prepare folder` with a subfolder for each genre",
    "events": "`ostinato prepare audioset`, or `prepare folder` with a subfolder for each event",
    "class": "`ostinato prepare folder`, with a subfolder for each class",
}


@dataclass
class Source:
    """The corpora of data.shards, or of data.background, as one list of clips."""

    key: str
    corpora: list[Corpus]
    verbatim_labels: bool = False
    """Whether each spelling is its own class, as in the runs of earlier versions."""

    def __post_init__(self) -> None:
        self.clips = np.concatenate([corpus.clips for corpus in self.corpora])
        self.groups = self.clips["recording"]
        """The id of each clip's split group."""
        sizes = [len(corpus.clips) for corpus in self.corpora]
        self._first_rows = np.cumsum([0, *sizes[:-1]])
        self.corpus_of_clip = np.repeat(np.arange(len(sizes), dtype=np.int16), sizes)

    def __str__(self) -> str:
        return f"{self.key} ({', '.join(corpus.name for corpus in self.corpora)})"

    def read(self, clip: int, start: int, out: Waveform) -> None:
        corpus = self.corpus_of_clip[clip]
        self.corpora[corpus].read(clip - self._first_rows[corpus], start, out)

    @cached_property
    def _labels_by_corpus(self) -> list[Labels]:
        unlabelled = Labels("", [], np.empty(0, LABEL))
        return [clip_labels(corpus) if corpus.prepared else unlabelled for corpus in self.corpora]

    def labels(self, task: str) -> Labels:
        """The labels of whole clips, which must be the task's own kind or the names of subfolders."""
        for corpus, labels in zip(self.corpora, self._labels_by_corpus, strict=True):
            if labels.kind not in (task, SUBFOLDER) or not labels.names:
                found = f"only {labels.kind} labels" if labels.names else "no labels"
                raise InputError(
                    f"The task '{task}' needs labels, and {corpus.name} in {self.key} has {found}. Use shards from "
                    f"{HOW_TO_LABEL[task]}. Or change objective.tasks."
                )
        return self._joined(self._labels_by_corpus)

    def words(self) -> Labels:
        found = [load_words(corpus, self.verbatim_labels) if corpus.prepared else None for corpus in self.corpora]
        for corpus, words in zip(self.corpora, found, strict=True):
            if words is None:
                raise InputError(
                    f"{corpus.name} in {self.key} has no word alignments. Repeat its `ostinato prepare` command with "
                    "--alignments FOLDER, which adds them and rewrites no shard. LibriSpeech's are at "
                    "https://zenodo.org/record/2619474. A task other than 'word' can do without: set "
                    "data.around_words=false."
                )
        return self._joined([words for words in found if words])

    @cached_property
    def clip_classes(self) -> NDArray[np.int64]:
        """Each clip's speaker, genre or subfolder, as a place in the names of `labels`, or else NO_LABEL."""
        classes = np.full(len(self.clips), NO_LABEL)
        if all(labels.kind != "events" for labels in self._labels_by_corpus):
            rows = self._joined(self._labels_by_corpus).rows
            classes[rows["clip"]] = rows["name"]
        return classes

    def held_out(self, share: float) -> NDArray[np.bool_]:
        """Which clips are held out. The seed doesn't change that.

        Whole split groups are held out until they hold `share` of the clips, and are at least two. The classes take
        turns, each giving its groups in the order of their ids, and each keeps at least half of its clips for
        training. A group with several classes is given by the smallest.
        """
        _, group_of_clip = np.unique(self.groups, return_inverse=True)
        clip_classes = self.clip_classes - NO_LABEL
        spare = np.bincount(clip_classes) / 2
        # An entry is the clips of one class in one group. Entries are sorted by group.
        entries, sizes = np.unique(group_of_clip * len(spare) + clip_classes, return_counts=True)
        groups, classes = np.divmod(entries, len(spare))
        bounds = np.searchsorted(groups, np.arange(groups[-1] + 2))
        smallest_classes = classes[np.lexsort((spare[classes], groups))][bounds[:-1]]
        candidates = np.flatnonzero(np.logical_and.reduceat(sizes <= spare[classes], bounds[:-1]))
        missing_clips, chosen = share * len(self.clips), list[int]()
        for group in candidates[np.argsort(place_in_class(smallest_classes[candidates]), kind="stable")]:
            if missing_clips <= 0 and len(chosen) >= 2:
                break
            rows = slice(bounds[group], bounds[group + 1])
            if (sizes[rows] <= spare[classes[rows]]).all():
                chosen.append(group)
                spare[classes[rows]] -= sizes[rows]
                missing_clips -= sizes[rows].sum()
        return np.isin(group_of_clip, chosen)

    def _joined(self, by_corpus: list[Labels]) -> Labels:
        """Equal names in different corpora are one class."""
        names = sorted({name for labels in by_corpus for name in labels.names})
        parts: list[NDArray[Any]] = []
        for labels, first_row in zip(by_corpus, self._first_rows.tolist(), strict=True):
            rows = labels.rows.copy()
            rows["clip"] += first_row
            rows["name"] = np.searchsorted(np.array(names, str), np.array(labels.names, str))[rows["name"]]
            parts.append(rows)
        joined = Labels(by_corpus[0].kind, names, np.concatenate(parts))
        return joined if self.verbatim_labels else unify_names(joined)
