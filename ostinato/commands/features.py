"""The verb that exports a model's activations frame by frame."""

import hashlib
import zipfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ostinato.console import console
from ostinato.errors import InputError
from ostinato.progress import Progress
from ostinato.startup import importing
from ostinato.wording import counted

COMMENT_PREFIX = b"ostinato features "
MAX_PROBLEMS_SHOWN = 20


def features(
    model: str,
    /,
    *audio: Path,
    out: Path,
    stages: str = "",
    weights: str | None = None,
    precision: str = "32",
    device: str = "auto",
) -> None:
    """Write a model's activations for every frame of each sound, with the frames' times, as OUT/NAME.npz.

    All sounds are checked before any file is written. The same command again writes only the missing files.

    Parameters
    ----------
    model
        A checkpoint, a Hugging Face folder or id, or a named model such as cochleagram.
    audio
        Sound files. A causal model takes any length, and the others up to 120 s.
    out
        The folder to write to.
    stages
        Write only these stages, with commas between, such as layer_6,layer_12.
    weights
        The checkpoint file of cochcnn9 or cochresnet50.
    precision
        32, bf16, 16 or auto. Half precision is faster, and exact to two or three digits.
    device
        auto, cpu or gpu.
    """
    if not audio:
        raise InputError("Name at least one sound file after the model.")
    if missing := [sound for sound in audio if not sound.is_file()]:
        raise InputError(f"{missing[0]} is not a file. Check the path; for a folder's sounds, write FOLDER/*.wav.")
    # Some file systems ignore letter case.
    if repeated := [name for name, count in Counter(sound.stem.lower() for sound in audio).items() if count > 1]:
        raise InputError(f"Several sounds are named {repeated[0]}, and would share one file. Give each its own --out.")
    files = {sound: out / f"{sound.stem}.npz" for sound in audio}
    comments = {sound: _read_comment(file) for sound, file in files.items() if file.exists()}
    for sound, comment in comments.items():
        if not comment.startswith(COMMENT_PREFIX):
            raise InputError(f"{files[sound]} exists already. Remove it, leave its sound out, or give another --out.")

    with importing():
        from ostinato.files import digest
        from ostinato.hardware import pick_device, pick_dtype
        from ostinato.models.causal.model import is_causal_checkpoint
        from ostinato.models.features import require_frames, save_features
        from ostinato.models.kernels.linear import fixed_weights
        from ostinato.models.loading import load_model
        from ostinato.models.settings import ComparisonSettings

    dtype = pick_dtype(precision, hardware := pick_device(device))
    settings = ComparisonSettings(weights=weights, stages=stages.replace(",", " ").split())
    # An unusable sound is refused before a large model is loaded.
    durations = _measure_sounds(audio, is_causal_checkpoint(model))
    loaded = require_frames(load_model(model, settings))
    min_seconds = loaded.shortest / loaded.sample_rate
    _refuse_sounds(
        [
            f"{sound} lasts {seconds:.3f} s, shorter than one frame of {loaded.name} ({min_seconds:g} s). Leave it out."
            for sound, seconds in durations.items()
            if seconds < min_seconds
        ]
    )
    # A file's comment identifies all that decides its content.
    expected = {
        sound: COMMENT_PREFIX + digest(loaded.fingerprint, str(dtype), _hash_file(sound)).encode() for sound in audio
    }
    for sound, comment in comments.items():
        if comment != expected[sound]:
            raise InputError(
                f"{files[sound]} exists already, from another sound, model, --stages or --precision. Remove it, or "
                "give another --out."
            )
    pending = [sound for sound in audio if sound not in comments]
    loaded.to(hardware)
    with Progress("Computing features", sum(durations[sound] for sound in pending)) as progress, fixed_weights():
        for sound in pending:
            save_features(loaded, sound, files[sound], precision, expected[sound])
            progress.advance(durations[sound])
    example = f", such as {files[pending[0]]}" if pending else ""
    unchanged = f". Kept {counted(len(comments), 'file')} that an earlier call wrote." if comments else ""
    console.print(f"Wrote {counted(len(pending), 'file')} to {out}{example}{unchanged}")


def _measure_sounds(sounds: Sequence[Path], is_causal: bool) -> dict[Path, float]:
    """Decode every sound and return its duration in seconds. Raises one InputError that names all unusable ones."""
    from ostinato.audio import SAMPLE_RATE, read_stimulus, stream_stimulus

    durations, problems = {}, []
    for sound in sounds:
        try:
            # A causal model's sound may not fit in memory.
            blocks = stream_stimulus(sound, causal=True) if is_causal else [read_stimulus(sound, shortest=0)]
            durations[sound] = sum(map(len, blocks)) / SAMPLE_RATE
        except InputError as error:
            problems.append(str(error))
    _refuse_sounds(problems)
    return durations


def _refuse_sounds(problems: list[str]) -> None:
    if problems:
        summary = f"{counted(len(problems), 'sound')} can't be used, so nothing was written:"
        raise InputError("\n  ".join([summary, *problems[:MAX_PROBLEMS_SHOWN]]))


def _read_comment(file: Path) -> bytes:
    """Return a ZIP archive's comment. Any other file has none."""
    try:
        with zipfile.ZipFile(file) as archive:
            return archive.comment
    except zipfile.BadZipFile:
        return b""


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
