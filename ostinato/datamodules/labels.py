"""The labels of a prepared folder's clips. They lie beside the shards, whose bytes they don't change."""

import json
import math
import os
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ostinato import files
from ostinato.datamodules.index import Corpus, load_arrays
from ostinato.errors import InputError
from ostinato.label_rules import to_vocabulary_word, unify_spellings

LABELS_VERSION = 1
CLIP_LABELS = "labels.npz"
WORDS = "words.npz"
# Earlier versions stored words with their punctuation, and pauses such as sp. `save_words` keeps such a file here.
VERBATIM_WORDS = "words-verbatim.npz"
# The kind of label that `prepare folder` gives: the first folder in a file's path.
SUBFOLDER = "subfolder"
# The other kinds, by the field of a clip's JSON member that holds them.
KINDS = {"speaker": "speaker", "genre": "genre", "labels": "events"}

LABEL = np.dtype([("clip", "<u4"), ("name", "<u4"), ("start", "<u4"), ("end", "<u4")])
"""A row of the corpus's index, a place in `Labels.names`, and the samples of the clip that the label covers."""


class Labels(NamedTuple):
    kind: str
    names: list[str]
    """In sorted order."""
    rows: NDArray[Any]
    """A LABEL for each label, in the order of the clips. A clip may have none, or several."""


class LabelCollector:
    """Gathers labels in the order of the clips, in little memory."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._rows = bytearray()

    def add(self, clip: int, name: str, start: int, end: int) -> None:
        number = self._numbers.setdefault(name, len(self._numbers))
        self._rows += np.array((clip, number, start, end), LABEL).tobytes()

    def labels(self, kind: str) -> Labels:
        names, sorted_places = np.unique(np.array(list(self._numbers), str), return_inverse=True)
        rows = np.frombuffer(self._rows, LABEL).copy()
        rows["name"] = sorted_places[rows["name"]]
        return Labels(kind, names.tolist(), rows)


def clip_metadata(corpus: Corpus) -> Iterator[dict[str, Any]]:
    """Each clip's JSON member. In our tars it lies between the previous clip's sound and its own."""
    bounds = np.searchsorted(corpus.clips["shard"], range(1, len(corpus.shards)))
    for number, clips in enumerate(np.split(corpus.clips, bounds)):
        with corpus.shards[number].open("rb", buffering=0) as file:
            position = 0
            for offset, size in zip(clips["offset"].tolist(), clips["size"].tolist(), strict=True):
                # The member has a header before it, and the sound's header after it.
                member = os.pread(file.fileno(), offset - position, position)[tarfile.BLOCKSIZE : -tarfile.BLOCKSIZE]
                try:
                    yield json.loads(member.rstrip(b"\0"))
                except ValueError:
                    raise corpus.damaged(number, f"is corrupt: the labels at byte {position} can't be read") from None
                position = offset + math.ceil(size / tarfile.BLOCKSIZE) * tarfile.BLOCKSIZE


def labels_in_shards(corpus: Corpus) -> Labels:
    """The labels of whole clips, from their JSON members."""
    collector, kind = LabelCollector(), SUBFOLDER
    for clip, (metadata, samples) in enumerate(zip(clip_metadata(corpus), corpus.clips["samples"], strict=True)):
        if field := next((field for field in KINDS if field in metadata), None):
            kind, value = KINDS[field], metadata[field]
            names = [value] if isinstance(value, str) else value
        else:
            names = metadata.get("source", "").split("/")[:-1][:1]
        for name in filter(None, names):
            collector.add(clip, name, 0, samples)
    return collector.labels(kind)


def clip_labels(corpus: Corpus) -> Labels:
    """The labels of whole clips. A folder that has no file of them takes longer to open, and gives the same."""
    return load_labels(corpus, CLIP_LABELS) or labels_in_shards(corpus)


def unify_names(labels: Labels) -> Labels:
    """Return the labels with one name for all spellings of a class, and without any pauses among words."""
    unified = list(map(to_vocabulary_word, labels.names)) if labels.kind == "word" else unify_spellings(labels.names)
    names = sorted(filter(None, set(unified)))
    rows = labels.rows[np.array(list(map(bool, unified)), bool)[labels.rows["name"]]]
    rows["name"] = np.searchsorted(np.array(names, str), np.array(unified, str))[rows["name"]]
    return Labels(labels.kind, names, rows)


def save_words(corpus: Corpus, words: Labels) -> None:
    """Write the corpus's words. A run that began on earlier ones with other spellings can still resume."""
    if (earlier := load_labels(corpus, WORDS)) and unify_names(earlier).names != earlier.names:
        save_labels(corpus, VERBATIM_WORDS, earlier)
    save_labels(corpus, WORDS, words)


def load_words(corpus: Corpus, verbatim: bool) -> Labels | None:
    """Return the corpus's words. With `verbatim`, any that `save_words` has replaced take precedence."""
    return (load_labels(corpus, VERBATIM_WORDS) if verbatim else None) or load_labels(corpus, WORDS)


def save_labels(corpus: Corpus, file_name: str, labels: Labels) -> None:
    with files.atomic(_folder(corpus) / file_name) as staged:
        np.savez(
            staged,
            version=LABELS_VERSION,
            index_digest=files.digest(corpus.clips),
            kind=labels.kind,
            names=np.array(labels.names, str),
            rows=labels.rows,
        )


def load_labels(corpus: Corpus, file_name: str) -> Labels | None:
    """None if the file is missing or damaged, or belongs to other clips."""
    path = _folder(corpus) / file_name
    stored = load_arrays(path) or {}
    if stored.get("version", LABELS_VERSION) > LABELS_VERSION:
        raise InputError(f"{path} is in format {stored['version']}, from a newer ostinato. Upgrade ostinato.")
    if str(stored.get("index_digest")) != files.digest(corpus.clips):
        return None
    return Labels(str(stored["kind"]), stored["names"].tolist(), stored["rows"])


def _folder(corpus: Corpus) -> Path:
    return corpus.shards[0].parent
