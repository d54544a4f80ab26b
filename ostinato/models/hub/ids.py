"""Tells an id on the Hugging Face Hub from a mistyped local path, which must not be sent to the Hub."""

from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path

from huggingface_hub import errors, utils

from ostinato.models.hub.other_formats import TORCH_SUFFIXES

# The commands write to these directories by default.
DEFAULT_DIRECTORIES = ("runs", "data")
FILE_SUFFIXES = (*TORCH_SUFFIXES, ".npz", ".safetensors", ".bin", ".json", ".yaml")
# The lowest similarity, by difflib's ratio, of a mistyped name. It is that of "rnus" and "runs".
SIMILARITY_CUTOFF = 0.75


def is_hub_id(target: str) -> bool:
    """Whether `target` has the form owner/name[/folder], and nothing marks it as a local path."""
    owner, *names = target.split("/")
    if not names or not owner or owner in DEFAULT_DIRECTORIES or target.lower().endswith(FILE_SUFFIXES):
        return False
    try:
        utils.validate_repo_id(f"{owner}/{names[0]}")
    except errors.HFValidationError:
        return False
    return not Path(owner).exists() and find_similar_path(Path(target)) is None


def find_similar_path(path: Path) -> Path | None:
    """An existing path that differs from `path` by a typo in its first missing component, if there is one."""
    with suppress(OSError, StopIteration):
        missing = next(each for each in (*reversed(path.parents), path) if not each.exists())
        # A name with a suffix, such as "openai-old", is not a typo.
        names = [each.name for each in missing.parent.iterdir() if abs(len(each.name) - len(missing.name)) <= 1]
        for name in get_close_matches(missing.name, names, cutoff=SIMILARITY_CUTOFF):
            if (candidate := missing.with_name(name) / path.relative_to(missing)).exists():
                return candidate
    return None
