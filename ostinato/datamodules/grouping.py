"""The split groups of a corpus: clips that share a recording, speaker or artist, and are held out together.

Groups are derived when a corpus is opened, so they change no shard. A clip's key is a hash of its group's name.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ostinato import files
from ostinato.datamodules.index import Corpus, load_arrays, recording_id
from ostinato.datamodules.labels import clip_metadata
from ostinato.datamodules.recordings import infer_recordings, match_recordings, strip_part_number
from ostinato.errors import InputError

GROUPS_FILE = "groups.npz"
PATTERN_KEY = "data.recording_pattern"

Keys = NDArray[np.uint64]


def save_group_keys(corpus: Corpus, group_by_recording: Mapping[str, str]) -> Keys:
    """Store each clip's key beside the shards, and return the keys."""
    by_id = {recording_id(recording): group for recording, group in group_by_recording.items()}
    keys = _hash_names(by_id[recording] for recording in corpus.clips["recording"].tolist())
    with files.atomic(_get_groups_path(corpus)) as staged:
        np.savez(staged, index_digest=files.digest(corpus.clips), keys=keys)
    return keys


def get_recording_keys(corpus: Corpus, pattern: str | None = None) -> Keys:
    """Return each clip's recording. In a corpus from `prepare folder`, numbered parts of one name share a recording."""
    if corpus.layout != "folder":
        return corpus.clips["recording"]
    if not pattern and (stored := _load_group_keys(corpus)) is not None:
        return stored
    stems = [metadata["recording"] for metadata in clip_metadata(corpus)]
    return _hash_names(match_recordings(stems, pattern, PATTERN_KEY) if pattern else map(strip_part_number, stems))


def get_labelled_keys(corpus: Corpus, pattern: str | None) -> tuple[Keys, str]:
    """Return the keys of a corpus whose labels are trained on, and a note on how they were found, if any."""
    if corpus.layout == "fma":
        if (keys := _load_group_keys(corpus)) is None:
            raise InputError(
                f"{corpus.name} has no {GROUPS_FILE}, so one artist's tracks could be both trained on and held out. "
                "Repeat its `ostinato prepare fma` command, which adds the file and rewrites no shard. tracks.csv "
                "must have the column artist/id."
            )
        return keys, f"{corpus.name} has {len(np.unique(keys)):,} artists, each kept on one side of the split."
    if corpus.layout != "folder":
        return corpus.clips["recording"], ""
    sources = [metadata["source"] for metadata in clip_metadata(corpus)]
    in_class = [source for source in dict.fromkeys(sources) if "/" in source]
    if not in_class:
        return get_recording_keys(corpus, pattern), ""
    labels, names = zip(*(source.split("/", 1) for source in in_class), strict=True)
    recordings = infer_recordings(corpus.name, names, labels, pattern, PATTERN_KEY)
    groups = dict(zip(in_class, recordings, strict=True))
    note = (
        f"{corpus.name}: {len(in_class):,} files from {len(set(groups.values())):,} recordings or speakers, each kept "
        f"on one side of the split. {in_class[0]} counts as '{recordings[0]}'; if that is wrong, set {PATTERN_KEY}."
    )
    return _hash_names(groups.get(source, source) for source in sources), note


def assign_group_ids(keys: Keys, recordings: Keys) -> Keys:
    """Return, for each clip, the recording hash of its group's first clip.

    A split takes groups in the order of their ids. So where every group is one file, it is the same for any keys.
    """
    _, first_clips, group_of_clip = np.unique(keys, return_index=True, return_inverse=True)
    return recordings[first_clips][group_of_clip]


def _load_group_keys(corpus: Corpus) -> Keys | None:
    """Return None if the file is missing or damaged, or belongs to other clips."""
    stored = load_arrays(_get_groups_path(corpus)) or {}
    return stored["keys"] if str(stored.get("index_digest")) == files.digest(corpus.clips) else None


def _get_groups_path(corpus: Corpus) -> Path:
    return corpus.shards[0].parent / GROUPS_FILE


def _hash_names(names: Iterable[str]) -> Keys:
    return np.fromiter(map(recording_id, names), np.uint64)
