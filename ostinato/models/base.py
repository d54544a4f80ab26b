"""The interface of every model: from sounds to the activity of named stages, or to the surprise at elements."""

import copy
import math
import threading
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ostinato import audio
from ostinato.errors import InputError, unknown
from ostinato.files import digest
from ostinato.models.abilities import Abilities
from ostinato.models.frames import FrameGeometry
from ostinato.models.inference import ElementScores, FrameScores, InferenceOptions
from ostinato.models.stimulus import Stimulus

# One sounds x units array per stage, in depth order.
Activations = dict[str, NDArray[np.floating]]


class Frames(NamedTuple):
    """One stage's activity over a stretch of time."""

    stage: str
    values: Tensor
    """Sounds x frames x units."""
    times: NDArray[np.float64] | None
    """The end of the analysis window on which each frame is centred, in seconds from the start of the sound.

    None for a stage that has no axis of time. Such a stage has one frame.
    """


class Model(ABC):
    """A model with fixed weights. The latest activations are cached, so probes on the same sounds share one pass."""

    abilities = Abilities()
    geometry: FrameGeometry
    """Set by the models that give surprise for sound."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.device = torch.device("cpu")
        self.selected: tuple[str, ...] = ()
        self._cached_activations: dict[tuple[Path, ...], Activations] = {}

    @cached_property
    @abstractmethod
    def fingerprint(self) -> str:
        """A hash of everything in the model that decides its output."""

    @abstractmethod
    def _compute(self, sounds: Sequence[Path]) -> Activations:
        """Row i of each stage is the response to sounds[i]."""

    def stage_names(self) -> list[str]:
        """Every stage, selected or not, in depth order."""
        raise InputError(f"{self.name} can't list its stages. Leave comparison.stages empty.")

    def select(self, stages: Sequence[str]) -> Self:
        """Give only these stages from now on, still in depth order. An empty list selects every stage."""
        known = self.stage_names() if stages else []
        for stage in stages:
            if stage not in known:
                raise unknown(f"stage of {self.name}", stage, known)
        self.selected = tuple(stage for stage in known if stage in stages)
        self._forget_fingerprint()
        return self

    def _forget_fingerprint(self) -> None:
        self.__dict__.pop("fingerprint", None)

    def activations(self, sounds: Iterable[str | Path]) -> Activations:
        """Every stage's time-averaged response to the sounds, in the order given."""
        if isinstance(sounds, str | Path):
            raise InputError(f"activations takes a list of sounds. For one sound, give [{str(sounds)!r}].")
        paths = [Path(sound).expanduser() for sound in sounds]
        distinct = tuple(sorted(set(paths)))
        if distinct not in self._cached_activations:
            self._cached_activations = {distinct: self._compute(distinct)}
        row_of = {sound: row for row, sound in enumerate(distinct)}
        rows = [row_of[path] for path in paths]
        stages = self._cached_activations[distinct]
        return {stage: stages[stage][rows] for stage in self.selected or stages}

    def surprise(self, stimuli: Iterable[Stimulus], options: InferenceOptions) -> list[ElementScores]:
        """The surprise at each stimulus's wanted elements. `abilities.surprise` says how it is computed."""
        raise self.no_surprise()

    def frame_surprise(self, blocks: Iterable[audio.Waveform], options: InferenceOptions) -> FrameScores:
        """A causal model's surprise at every frame of one sound, which is given as consecutive blocks."""
        if not self.abilities.surprise:
            raise self.no_surprise()
        raise InputError(
            f"{self.name} gives surprise only for events: each is masked and scored in a pass of its own, and its "
            "value depends on later audio. Give events, or for surprise at every frame train a model with "
            "model.kind=causal."
        )

    def element_activity(self, stimuli: Iterable[Stimulus], options: InferenceOptions) -> NDArray[np.float32]:
        """Wanted elements x layers x width: the mean over each element's own frames, with later audio hidden."""
        raise InputError(f"{self.name} has no layers to decode deviants from. Use a model from pretraining.")

    def no_surprise(self) -> InputError:
        """The error to raise when this model is asked for surprise that it cannot give."""
        return InputError(f"{self.name} gives features but no surprise. Use a checkpoint from pretraining.")

    def to(self, device: torch.device | str) -> Self:
        """Move to this device. Probes do their own arithmetic there too."""
        self.device = torch.device(device)
        return self

    def permuted(self, seed: int) -> "Model":
        """The control in which every tensor of weights is shuffled by its own permutation."""
        raise self._no_weights()

    def _no_weights(self) -> InputError:
        return InputError(f"{self.name} has no weights to permute. Evaluate it without the permuted control.")


class TorchModel(Model):
    """A torch network, run on batches of equally long sounds so that nothing is padded."""

    kind = "TorchModel"
    """Tells apart classes that compute different stages from equal weights. Never change it: fingerprints hash it."""
    sample_rate = audio.SAMPLE_RATE
    batch_seconds = 16.0
    """How much audio is read before it goes through the network."""
    shortest = 1
    """The fewest samples that give one frame."""
    longest_seconds: float = audio.LONGEST_SECONDS
    """The longest sound that `frames` may be given."""
    padded_to = 0
    """The samples to which the network pads a shorter sound. 0 if it pads nothing."""

    def __init__(self, name: str, network: nn.Module) -> None:
        super().__init__(name)
        self.network: Any = network.eval()

    @abstractmethod
    def frames(self, waveforms: Tensor) -> Iterable[Frames]:
        """Each stage over time, in depth order, for sounds x samples as read from the files.

        A network that hears a long sound in pieces gives all the stages of one piece, and then those of the next.
        The pieces may overlap in time.
        """

    def file_frames(self, path: Path) -> Iterable[Frames]:
        """As `frames`, for one file. A model that can hear a sound of any length reads the file in pieces."""
        waveform = audio.read_stimulus(path, self.shortest / self.sample_rate, sample_rate=self.sample_rate)
        return self.frames(torch.from_numpy(waveform)[None].to(self.device))

    def settings(self) -> Any:
        """What decides the output besides the weights, as JSON-like values."""
        return self.sample_rate

    @cached_property
    def fingerprint(self) -> str:
        weights = sorted(self.network.state_dict().items())
        hashes = [digest(name, tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy()) for name, tensor in weights]
        return digest(self.kind, self.settings(), hashes, self.selected)

    def stage_names(self) -> list[str]:
        return list(self._activations_for_noise())

    def to(self, device: torch.device | str) -> Self:
        self.network.to(device)
        return super().to(device)

    def permuted(self, seed: int) -> Self:
        if not self.network.state_dict():
            raise self._no_weights()
        control = copy.copy(self)
        control._forget_fingerprint()
        control.name = f"{self.name}, permuted"
        control.network = copy.deepcopy(self.network)
        control._cached_activations = {}
        generator = torch.Generator().manual_seed(seed)
        for tensor in control.network.state_dict().values():
            order = torch.randperm(tensor.numel(), generator=generator).to(tensor.device)
            tensor.copy_(tensor.flatten()[order].view(tensor.shape))
        return control

    @torch.no_grad()
    def time_averages(self, waveforms: audio.Waveform) -> Activations:
        """Each stage's mean over its frames, for sounds x samples."""
        sums: dict[str, Tensor] = {}
        counts: Counter[str] = Counter()
        with full_precision(self.device):
            for stage, values, _ in self.frames(torch.from_numpy(waveforms).to(self.device)):
                sums[stage] = sums.get(stage, 0) + values.float().mean(dim=1).double() * values.shape[1]
                counts[stage] += values.shape[1]
        return {stage: (total / counts[stage]).float().cpu().numpy() for stage, total in sums.items()}

    def _activations_for_noise(self) -> Activations:
        """The response to two fixed noises, which shows the network's stages and what they compute."""
        noise = np.random.default_rng(0).standard_normal((2, 2 * self.sample_rate), np.float32)
        return self.time_averages(0.1 * noise)

    def _compute(self, sounds: Sequence[Path]) -> Activations:
        result: Activations = {}
        # The sounds that have been read but not yet run: by their length, and then by their row of the result.
        waiting: dict[int, dict[int, audio.Waveform]] = defaultdict(dict)

        def run_batch(length: int) -> None:
            batch = waiting.pop(length)
            for stage, units in self.time_averages(np.stack(list(batch.values()))).items():
                if stage not in result:
                    result[stage] = np.empty((len(sounds), units.shape[1]), np.float32)
                if units.shape[1] != result[stage].shape[1]:
                    raise InputError(f"The size of stage '{stage}' depends on the sound's length. Check its time axis.")
                result[stage][list(batch)] = units

        held_samples, batch_samples = 0, self.batch_seconds * self.sample_rate
        for row, sound in enumerate(sounds):
            waveform = audio.read_within(sound, self.shortest / self.sample_rate, sample_rate=self.sample_rate)
            waiting[len(waveform)][row] = waveform
            held_samples += max(len(waveform), self.padded_to)
            if held_samples >= batch_samples or row == len(sounds) - 1:
                held_samples = 0
                for length in list(waiting):
                    run_batch(length)
        return result


class TrainableModel(TorchModel):
    """A model whose network `fit` can train."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write a folder with a config.json, whose `model_type` names its loader in `loading.FOLDER_LOADERS`."""


def require_model(model: object) -> None:
    """The commands take a model's path, but the Python functions need a loaded model."""
    if isinstance(model, str | Path):
        raise InputError(f"Give a loaded model, not its name: ostinato.load_model({str(model)!r}).")


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Compute in IEEE float32, even inside a trainer's autocast, and restore the caller's settings afterwards.

    By default cuDNN rounds convolutions to TF32, which is enough to change the codes that a quantiser picks.
    """
    with torch.autocast(device.type, enabled=False), _SHARED_IEEE_FLAGS:
        yield


class _SharedIeeeFlags:
    """torch's flags are global, and threads or generators may leave in any order, so the last one restores them."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._stack = ExitStack()
        self._user_count = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._user_count:
                self._stack.enter_context(_set_ieee_flags())
            self._user_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._user_count -= 1
            if not self._user_count:
                self._stack.close()


_SHARED_IEEE_FLAGS = _SharedIeeeFlags()


@contextmanager
def _set_ieee_flags() -> Iterator[None]:
    """Turn off TF32 and bf16 in float32 operations.

    torch has two sets of flags, and reading an old one (`allow_tf32`, the matmul precision) raises if the new ones
    (`fp32_precision`) contradict it. Both sets are therefore changed.
    """
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    operations = (backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn)
    with ExitStack() as stack:
        for operation in operations:
            stack.callback(_restore_fp32_precision, operation, operation.fp32_precision)
        # Autotuning would run again for every length of sound.
        stack.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
        cudnn.benchmark = False
        # This raises, and changes nothing, if the caller's new flags already contradict the old one.
        with suppress(RuntimeError):
            stack.enter_context(cudnn.flags(enabled=True, allow_tf32=False))
        for operation in operations:
            operation.fp32_precision = "ieee"
        # With the new flags at "ieee", the old one can always be read.
        if (matmul_precision := torch.get_float32_matmul_precision()) != "highest":
            stack.callback(torch.set_float32_matmul_precision, matmul_precision)
            torch.set_float32_matmul_precision("highest")
        yield


def _restore_fp32_precision(operation: Any, precision: str) -> None:
    """Prefer "none", which inherits the backend's flag: torch reports an inherited value as if it had been set."""
    if operation.fp32_precision != precision:
        operation.fp32_precision = "none"
    if operation.fp32_precision != precision:
        operation.fp32_precision = precision


def layer_frames(hidden_states: Iterable[Tensor], times: NDArray[np.float64] | None) -> list[Frames]:
    """A transformer's stages: the input of its first layer, then the output of each."""
    return [
        Frames(f"layer_{depth}" if depth else "embedding", hidden, times) for depth, hidden in enumerate(hidden_states)
    ]


def in_windows(
    frames: Callable[[Tensor], Iterable[Frames]], waveforms: Tensor, size: int, sample_rate: int
) -> Iterator[Frames]:
    """The frames of evenly spaced windows that cover the sounds, for a network that hears at most `size` samples."""
    length = waveforms.shape[1]
    count = max(math.ceil(length / size - 0.01), 1)  # The last 1% of a window isn't worth another pass.
    starts = np.linspace(0, max(length - size, 0), count).astype(int)
    for start in starts:
        for stage, values, times in frames(waveforms[:, start : start + size]):
            yield Frames(stage, values, None if times is None else times + start / sample_rate)
