"""Any folder with one subfolder per class."""

import os
from pathlib import Path

import pandas as pd

from ostinato.datamodules.recordings import infer_recordings
from ostinato.errors import InputError
from ostinato.label_rules import unify_spellings
from ostinato.probes.transfer.clips import ClipSet, assign_folds, find_clips
from ostinato.probes.transfer.settings import TransferSettings

REMEDY = "Add others. If the file names were misread, set transfer.recording_pattern ('.*': each clip is its own)."


def read(folder: Path, settings: TransferSettings) -> ClipSet:
    name = Path(os.path.abspath(folder)).name  # noqa: PTH100 (resolve() would take the name of a link's target)
    contents = find_clips(folder, "folders")
    paths = [path for path in contents.paths if path.parent != folder]
    if not paths:
        raise InputError(f"{folder} has no subfolders of sound files. Put each class's clips in a subfolder.")
    labels = [path.relative_to(folder).parts[0] for path in paths]
    clip_names = [path.relative_to(folder / label).as_posix() for path, label in zip(paths, labels, strict=True)]
    pattern = settings.recording_pattern
    recordings = infer_recordings(str(folder), clip_names, labels, pattern, "transfer.recording_pattern")
    clips = pd.DataFrame({"path": paths, "label": unify_spellings(labels), "recording": recordings})
    notes = [
        f"{name}: {len(clips)} clips from {clips.recording.nunique()} recordings or speakers, each kept on one side "
        f"of a split. {clip_names[0]} counts as '{recordings[0]}'; if that is wrong, set transfer.recording_pattern."
    ]
    empty = [path for path in sorted(folder.glob("[!.]*")) if path.is_dir() and path.name not in labels]
    if ignored := empty + [path for path in contents.paths if path.parent == folder]:
        notes.append(f"{name}: left out {len(ignored)} loose sounds or folders without clips, such as {ignored[0]}.")
    notes += contents.notes()
    return ClipSet(name, assign_folds(str(folder), clips, settings.folds, settings.seed, REMEDY), notes)
