"""A causal checkpoint as a model to evaluate: one pass gives the surprise of every frame and every element."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from itertools import accumulate, groupby, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ostinato import audio
from ostinato.models.abilities import CAUSAL_SURPRISE, NEXT_FRAME_PREDICTION
from ostinato.models.base import Frames, TrainableModel, full_precision, layer_frames
from ostinato.models.causal.element_frames import ElementFrames
from ostinato.models.causal.front_end import GEOMETRY, Tokens
from ostinato.models.causal.memory import Memory
from ostinato.models.causal.network import Architecture, CausalNetwork, Output, Prediction
from ostinato.models.hub.pretrained import read_config
from ostinato.models.inference import ElementScores, FrameScores, InferenceOptions
from ostinato.models.kernels.linear import fixed_weights
from ostinato.models.own_format import load_network, save_network
from ostinato.models.stimulus import Stimulus

MODEL_TYPE = "ostinato_causal"
# Sounds are heard in pieces, of about this many frames; see `_piece_frames`.
PIECE_FRAMES = 128


class Piece(NamedTuple):
    frames: range
    """Its place in the sounds. `output` has padding after these frames."""
    output: Output


class Causal(TrainableModel):
    kind = "Causal"
    abilities = NEXT_FRAME_PREDICTION
    geometry = GEOMETRY
    shortest = GEOMETRY.width
    longest_seconds = math.inf

    @classmethod
    def load(cls, name: str, folder: Path) -> Self:
        return cls(name, load_network(name, folder, lambda saved: CausalNetwork(Architecture(**saved))))

    def save(self, folder: Path) -> None:
        save_network(folder, MODEL_TYPE, self.settings(), self.network)

    def settings(self) -> Any:
        return asdict(self.network.architecture)

    def permuted(self, seed: int) -> Self:
        control = super().permuted(seed)
        # The filterbank is not learned, so the control keeps it.
        control.network.front_end = self.network.front_end
        return control

    def frames(self, waveforms: Tensor) -> Iterator[Frames]:
        return self._frames([waveforms])

    def file_frames(self, path: Path) -> Iterator[Frames]:
        return self._frames(torch.from_numpy(block)[None] for block in audio.stream_stimulus(path, causal=True))

    def frame_surprise(self, blocks: Iterable[audio.Waveform], options: InferenceOptions) -> FrameScores:
        surprises, entropies = [], []
        with self._inference(options):
            # The first frame has no past, so the prior predicts it.
            carried = self.network.prior[None, None]
            for frames, output in self._pieces(torch.from_numpy(block)[None] for block in blocks):
                following = self.network.logits(output.hidden_states[-1])[:, :, 0]
                prediction = Prediction(torch.cat([carried, following[:, :-1]], dim=1))
                carried = following[:, -1:]
                surprises += prediction.surprise(output.tokens)[0, : len(frames)].tolist()
                entropies += prediction.entropy()[0, : len(frames)].tolist()
        times = GEOMETRY.end_times(len(surprises), self.sample_rate)
        return FrameScores(times, np.array(surprises), np.array(entropies))

    def surprise(self, stimuli: Iterable[Stimulus], options: InferenceOptions) -> list[ElementScores]:
        """Return each element's mean surprise over all the frames that lie wholly inside it.

        `ElementFrames.within` defines the frame from which each of those is predicted.
        """
        with self._inference(options):
            return [scores for batch in self._batches(stimuli, options) for scores in self._score(batch)]

    def element_activity(self, stimuli: Iterable[Stimulus], options: InferenceOptions) -> NDArray[np.float32]:
        with self._inference(options):
            return np.concatenate([self._mean_activity(batch) for batch in self._batches(stimuli, options)])

    def _mean_activity(self, batch: Sequence[Stimulus]) -> NDArray[np.float32]:
        architecture = self.network.architecture
        rows = ElementFrames.within(batch, architecture.horizon_frames)
        wanted = np.concatenate([stimulus.wanted for stimulus in batch])
        place_among_wanted = wanted.cumsum() - 1
        totals = np.zeros((wanted.sum(), architecture.layers + 1, architecture.width), np.float32)
        for frames, output in self._pieces([_waveforms(batch)]):
            own = rows.during(frames)
            by_layer = [hidden[own.sound, own.frame - frames.start] for hidden in output.hidden_states]
            np.add.at(totals, place_among_wanted[own.element], torch.stack(by_layer, dim=1).cpu().numpy())
        counts = np.bincount(rows.element, minlength=len(wanted))[wanted]
        totals /= np.where(counts > 0, counts, np.nan)[:, None, None]
        return totals

    def _score(self, batch: Sequence[Stimulus]) -> list[ElementScores]:
        horizon, memory = self.network.architecture.horizon_frames, Memory()
        rows, sizes = ElementFrames.within(batch, horizon), [len(stimulus.spans) for stimulus in batch]
        totals, levels = np.zeros(sum(sizes)), [bytearray() for _ in range(sum(sizes))]
        for frames, output in self._pieces([_waveforms(batch)]):
            # A frame early in this piece may be predicted from one late in the piece before.
            sources = memory.zero_padded_past("sources", output.hidden_states[-1], horizon)
            own = rows.during(frames)
            if not len(own.frame):
                continue
            head = own.frame - own.source - 1
            logits = self.network.logits(sources)[own.sound, own.source - frames.start + horizon, head].float()
            # Before the first frame has ended, the prior is all there is.
            logits[np.flatnonzero(own.source < 0)] = self.network.prior
            heard = Tokens(*(tokens[own.sound, own.frame - frames.start] for tokens in output.tokens))
            np.add.at(totals, own.element, Prediction(logits).surprise(heard).cpu().numpy())
            for element, level in zip(own.element.tolist(), heard.level.tolist(), strict=True):
                levels[element].append(level)
        counts = np.bincount(rows.element, minlength=len(totals))
        means = totals / np.where(counts > 0, counts, np.nan)
        left_out = np.where(counts > 0, 0.0, np.nan)
        return [
            ElementScores(means[start:stop], left_out[start:stop], list(map(bytes, levels[start:stop])))
            for start, stop in pairwise(accumulate(sizes, initial=0))
        ]

    def _frames(self, blocks: Iterable[Tensor]) -> Iterator[Frames]:
        for frames, output in self._pieces(blocks):
            times = (np.array(frames) * GEOMETRY.hop + GEOMETRY.width) / self.sample_rate
            yield from layer_frames((hidden[:, : len(frames)] for hidden in output.hidden_states), times)

    def _pieces(self, blocks: Iterable[Tensor]) -> Iterator[Piece]:
        """Run the network over consecutive blocks of sounds x samples, of any lengths, in bounded memory."""
        memory, waiting = Memory(), None

        def next_piece_samples(sounds: int) -> int:
            return (_piece_frames(sounds, memory.frames_heard) - 1) * GEOMETRY.hop + GEOMETRY.width

        def run(samples: Tensor) -> Piece:
            frames = range(memory.frames_heard, memory.frames_heard + GEOMETRY.count(samples.shape[1]))
            padded = functional.pad(samples, (0, next_piece_samples(len(samples)) - samples.shape[1])).to(self.device)
            return Piece(frames, self.network(padded.unfold(1, GEOMETRY.width, GEOMETRY.hop), memory))

        for block in blocks:
            waiting = block if waiting is None else torch.cat([waiting, block], dim=1)
            while waiting.shape[1] >= (size := next_piece_samples(len(waiting))):
                piece = run(waiting[:, :size])
                waiting = waiting[:, len(piece.frames) * GEOMETRY.hop :]
                yield piece
        if waiting is not None and GEOMETRY.count(waiting.shape[1]):
            yield run(waiting)

    def _batches(self, stimuli: Iterable[Stimulus], options: InferenceOptions) -> Iterator[list[Stimulus]]:
        """The stimuli in order, with neighbours of one length together as far as `batch_frames` allows."""
        for samples, neighbours in groupby(stimuli, key=lambda stimulus: len(stimulus.waveform)):
            # The waveforms are held in memory whole, so a batch also has at most `batch_frames` seconds of audio.
            size = max(options.frames_at_once(self.device) // max(PIECE_FRAMES, samples // self.sample_rate), 1)
            while batch := list(islice(neighbours, size)):
                yield batch

    @contextmanager
    def _inference(self, options: InferenceOptions) -> Iterator[None]:
        if options.precision == "auto":
            options = replace(options, precision=CAUSAL_SURPRISE.default_precision)
        with torch.no_grad(), full_precision(self.device), fixed_weights(), options.autocast(self.device):
            yield


def _piece_frames(sounds: int, frames_heard: int) -> int:
    """The length of the next piece, for this many sounds side by side.

    It never depends on how long the sounds are, and the last piece is padded. So every product has the same shape
    whatever follows, and later audio changes no earlier value even by rounding.

    Long pieces make faster products, but waste more on padding. So the pieces grow as the sounds go on, and several
    sounds together start with shorter pieces than one alone.
    """
    shortest = math.ceil(PIECE_FRAMES / min(sounds, 4))
    longest = 2 * PIECE_FRAMES if sounds == 1 else PIECE_FRAMES
    # About a quarter of what has been heard, in a few sizes only.
    grown = frames_heard // (4 * shortest) * shortest
    return min(max(grown, shortest), longest)


def is_causal_checkpoint(target: str) -> bool:
    """Tells without loading it."""
    folder = Path(target).expanduser()
    return (folder / "config.json").is_file() and read_config(folder).get("model_type") == MODEL_TYPE


def _waveforms(batch: Sequence[Stimulus]) -> Tensor:
    if len(batch) == 1:
        # A long recording is not copied.
        return torch.as_tensor(batch[0].waveform)[None]
    return torch.from_numpy(np.stack([stimulus.waveform for stimulus in batch]))
