"""Opening the corpora that `data.shards` names. For a missing one, the error says how to get it."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ostinato.datamodules import shards
from ostinato.datamodules.foreign import ARCHIVE_SUFFIXES, find_tars, is_remote, open_foreign
from ostinato.datamodules.index import SPLIT_VERSION, Corpus
from ostinato.datamodules.settings import DataSettings
from ostinato.datamodules.synthetic import open_synthetic
from ostinato.errors import InputError, unknown

CACHE = Path("data")
PREPARED_REMEDY = (
    "Restore it from a copy, or delete it and repeat the `ostinato prepare` command, which rewrites only what is "
    "missing. A run then resumes from its last save."
)
RECIPES = {
    "librispeech": (
        "To get LibriSpeech (960 hours, a 61 GB download):\n"
        "  ostinato download librispeech --out data/librispeech\n"
        "  ostinato prepare librispeech data/librispeech --out {out}"
    ),
    "fma": (
        "To get FMA (fma_large: about 880 hours, a 100 GB download):\n"
        "  ostinato download fma --out data/fma\n"
        "  ostinato prepare fma data/fma --out {out}"
    ),
    "audioset": (
        "To get AudioSet, fetch its labels and supply the audio, which its publisher doesn't distribute:\n"
        "  ostinato download audioset --out data/audioset\n"
        "  ostinato prepare audioset YOUR_AUDIO_FOLDER --metadata data/audioset --out {out}"
    ),
    "librispeech-words": (
        "To get LibriSpeech (a 61 GB download) with its words, unpack librispeech_alignments.zip from "
        "https://zenodo.org/record/2619474 into data/alignments. Then:\n"
        "  ostinato download librispeech --out data/librispeech\n"
        "  ostinato prepare librispeech data/librispeech --alignments data/alignments --sample-rate 20000 --out {out}"
    ),
    "audioset-backgrounds": (
        "To get AudioSet's backgrounds, fetch its labels and supply the audio:\n"
        "  ostinato download audioset --out data/audioset\n"
        "  ostinato prepare audioset YOUR_AUDIO_FOLDER --metadata data/audioset --backgrounds --sample-rate 20000 "
        "--out {out}"
    ),
}
OWN_AUDIO = "To train on your own audio:\n  ostinato prepare folder YOUR_AUDIO_FOLDER --out {out}"


def open_corpora(settings: DataSettings, split_version: int = SPLIT_VERSION) -> list[Corpus]:
    entries, public_names = _as_list("data.shards", settings.shards), _as_list("data.corpora", settings.corpora)
    for name in public_names:
        if name not in RECIPES:
            raise unknown("corpus in data.corpora", name, RECIPES)
    if not entries:
        if settings.synthetic:
            return [open_synthetic(settings.synthetic, CACHE / "synthetic")]
        recipes = [_recipe(name, f"data/shards/{name or 'mine'}") for name in public_names or [""]]
        raise InputError("\n".join(["data.shards is not set.", *recipes, "Then set data.shards to the --out folder."]))
    if len(public_names) != len(entries):
        # data.shards was overridden without data.corpora, so the names no longer describe it.
        public_names = [""] * len(entries)
    missing = [
        f"data.shards: {entry} doesn't exist. {_recipe(name, entry)}"
        for entry, name in zip(entries, public_names, strict=True)
        if _is_missing(entry)
    ]
    if missing:
        raise InputError("\n".join([*missing, "Or set data.shards to shards that you already have."]))
    corpora = [_open(entry, split_version) for entry in entries]
    _refuse_repeated_shards(corpora)
    if settings.recording_pattern and not any(corpus.layout == "folder" for corpus in corpora):
        raise InputError(
            f"data.recording_pattern is {settings.recording_pattern!r}, but it applies only to shards from `prepare "
            "folder`, and data.shards has none. Set it to null."
        )
    return corpora


def open_backgrounds(settings: DataSettings, split_version: int = SPLIT_VERSION) -> list[Corpus]:
    entries = _as_list("data.background", settings.background)
    for entry in filter(_is_missing, entries):
        # The packaged configs name their folders after the recipes.
        raise InputError(
            f"data.background: {entry} doesn't exist. {_recipe(Path(entry).name, entry)}\n"
            "Or set data.background to shards that you already have, or to null to train without backgrounds."
        )
    corpora = [_open(entry, split_version, "data.background") for entry in entries]
    _refuse_repeated_shards(corpora, "data.background")
    return corpora


def are_prepared(settings: DataSettings) -> bool:
    """Whether `data.shards` names only finished folders from `prepare`, which open at once."""
    entries = _as_list("data.shards", settings.shards)
    return bool(entries) and all((Path(entry).expanduser() / shards.INDEX).is_file() for entry in entries)


def _open(entry: str, split_version: int, key: str = "data.shards") -> Corpus:
    """One entry of a list of corpora: a folder from `prepare`, or tars from another tool."""
    path = Path(entry).expanduser()
    if (path / shards.PLAN).is_file() and not (path / shards.MANIFEST).is_file():
        raise InputError(f"`ostinato prepare` has not finished {entry}. Wait for it, or repeat that command.")
    if (path / shards.MANIFEST).is_file() and any((path / name).is_file() for name in (shards.PLAN, shards.INDEX)):
        return shards.open_prepared(path, entry, PREPARED_REMEDY)
    if tars := find_tars(entry):
        return open_foreign(entry, tars, CACHE / "indexes", split_version)
    if found := sorted(str(manifest.parent) for manifest in path.glob(f"*/{shards.MANIFEST}")):
        raise InputError(f"{key}: {entry} holds no shards, but {', '.join(found)} do. Give one, or a list.")
    raise InputError(
        f"{key}: {entry} holds no shards. If it holds sound files, make shards of them, and give that folder:\n"
        f"  ostinato prepare folder {shlex.quote(str(path))} --out data/shards/mine"
    )


def _refuse_repeated_shards(corpora: list[Corpus], key: str = "data.shards") -> None:
    seen: set[Path] = set()
    for corpus in corpora:
        for path in map(Path.resolve, corpus.shards):
            if path in seen:
                raise InputError(f"{key} names {path} twice, so held-out clips could be trained on. Name it once.")
            seen.add(path)


def _is_missing(entry: str) -> bool:
    return not _is_pattern(entry) and not Path(entry).expanduser().exists()


def _is_pattern(entry: str) -> bool:
    return is_remote(entry) or entry.endswith(ARCHIVE_SUFFIXES) or bool(set(entry) & set("{*?"))


def _recipe(name: str, out: str) -> str:
    return RECIPES.get(name, OWN_AUDIO).format(out=shlex.quote(str(Path(out).expanduser())))


def _as_list(key: str, value: Any) -> list[str]:
    """A setting that may be null, one name or a list of names, as a list."""
    if value is None:
        return []
    values = value if isinstance(value, Sequence) and not isinstance(value, str) else [value]
    if not all(isinstance(item, str | Path | int) and item != "" for item in values):
        raise InputError(f"{key} is {value!r}. Give a name or a list of names, in quotes where they hold braces.")
    return [str(item) for item in values]
