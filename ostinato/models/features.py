"""A model's activations frame by frame, with the frames' times."""

import shutil
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from ostinato.audio.arrays import from_array
from ostinato.errors import InputError
from ostinato.files import atomic
from ostinato.models.base import Frames, Model, TorchModel, full_precision, require_model
from ostinato.models.inference import InferenceOptions
from ostinato.models.kernels.linear import fixed_weights

TIMES = "times"


class _Stretch(NamedTuple):
    """Some consecutive frames of one stage."""

    stage: str
    values: NDArray[np.float32]
    """Frames x units."""
    times: NDArray[np.float64]


def features(
    model: Model, sound: str | Path | ArrayLike, sample_rate: int | None = None, precision: str = "32"
) -> dict[str, NDArray[np.floating]]:
    """`times` in seconds, and a frames x units array for each stage. A stage on another grid has `times/STAGE`.

    sound: a file, or an array of mono samples together with its `sample_rate`.
    """
    require_model(model)
    values: dict[str, list[NDArray[np.float32]]] = defaultdict(list)
    times: dict[str, list[NDArray[np.float64]]] = defaultdict(list)
    for stretch in _stretches(model, sound, sample_rate, precision):
        values[stretch.stage].append(stretch.values)
        times[stretch.stage].append(stretch.times)
    return _time_arrays(times) | {stage: np.concatenate(values.pop(stage)) for stage in list(values)}


def require_frames(model: Model) -> TorchModel:
    if not isinstance(model, TorchModel):
        raise InputError(f"{model.name} doesn't run on sound, so it has no frames. Give a checkpoint or a network.")
    return model


def save_features(model: Model, sound: Path, out: Path, precision: str = "32", comment: bytes = b"") -> None:
    """Write what `features` returns as an .npz file. The arrays are gathered on disk, so they may exceed the memory.

    comment: the ZIP archive's comment, which NumPy ignores.
    """
    times: dict[str, list[NDArray[np.float64]]] = defaultdict(list)
    spooled: dict[str, tuple[IO[bytes], int]] = {}
    with atomic(out) as staged, ExitStack() as stack:
        for stage, values, frame_times in _stretches(model, sound, None, precision):
            if stage not in spooled:
                spooled[stage] = stack.enter_context(tempfile.TemporaryFile(dir=out.parent)), values.shape[1]
            spooled[stage][0].write(values.data)
            times[stage].append(frame_times)
        with zipfile.ZipFile(staged, "w") as archive:
            archive.comment = comment
            for name, seconds in _time_arrays(times).items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    np.lib.format.write_array(entry, seconds)
            for stage, (spool, units) in spooled.items():
                header = {"descr": "<f4", "fortran_order": False, "shape": (sum(map(len, times[stage])), units)}
                with spool, archive.open(f"{stage}.npy", "w", force_zip64=True) as entry:
                    np.lib.format.write_array_header_1_0(entry, header)
                    spool.seek(0)
                    shutil.copyfileobj(spool, entry, 2**22)


def _stretches(
    model: Model, sound: str | Path | ArrayLike, sample_rate: int | None, precision: str
) -> Iterator[_Stretch]:
    model = require_frames(model)
    reached: dict[str, float] = {}
    has_frames = False
    autocast = InferenceOptions(str(precision)).autocast(model.device)
    # Laying the weights out for the processor pays only if they are used again, as for each piece of a causal pass.
    weights = fixed_weights() if model.abilities.is_causal else nullcontext()
    with torch.no_grad(), full_precision(model.device), weights, autocast:
        for stage, values, times in _frames(model, sound, sample_rate):
            has_frames = True
            if times is None or (model.selected and stage not in model.selected):
                continue
            if stage.partition("/")[0] == TIMES:
                raise InputError(f"The stage '{stage}' of {model.name} would hide the frames' times. Rename it.")
            # Where a network hears a long sound in overlapping windows, the earlier window's frames are kept.
            first = int(np.searchsorted(times, reached.get(stage, -1.0), side="right"))
            reached[stage] = times[-1]
            yield _Stretch(stage, values[0, first:].float().contiguous().cpu().numpy(), times[first:])
    if not has_frames:
        name = sound if isinstance(sound, str | Path) else "The sound"
        raise InputError(f"{name} is shorter than one frame of {model.name}. Leave it out.")
    if not reached:
        raise InputError(
            f"{model.name} has no stage with an axis of time, only averages over the sound. Choose another model."
        )


def _frames(model: TorchModel, sound: str | Path | ArrayLike, sample_rate: int | None) -> Iterable[Frames]:
    if isinstance(sound, str | Path):
        return model.file_frames(Path(sound).expanduser())
    waveform = from_array(sound, sample_rate, model.sample_rate, model.abilities.is_causal)
    seconds, shortest = len(waveform) / model.sample_rate, model.shortest / model.sample_rate
    if not shortest <= seconds <= model.longest_seconds:
        raise InputError(
            f"The sound lasts {seconds:.3f} s, and {model.name} takes {shortest:g} to {model.longest_seconds:g} s. "
            "Check its sample_rate, or cut it."
        )
    return model.frames(torch.from_numpy(waveform)[None].to(model.device))


def _time_arrays(times: dict[str, list[NDArray[np.float64]]]) -> dict[str, NDArray[np.floating]]:
    """`times` is the first stage's grid."""
    joined = {stage: np.concatenate(parts) for stage, parts in times.items()}
    main = next(iter(joined.values()))
    return {TIMES: main} | {f"{TIMES}/{stage}": own for stage, own in joined.items() if not np.array_equal(own, main)}
