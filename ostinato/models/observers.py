"""Listeners that hear a sequence as symbols rather than as sound: the structure probe's baselines."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from ostinato.errors import InputError
from ostinato.files import digest
from ostinato.models.abilities import HEARS_SYMBOLS
from ostinato.models.base import Activations, Model
from ostinato.models.inference import ElementScores, InferenceOptions
from ostinato.models.stimulus import Stimulus


class Observer(Model):
    """A model whose surprise follows from the order of the symbols alone."""

    abilities = HEARS_SYMBOLS
    settings: ClassVar[dict[str, float]] = {}

    @abstractmethod
    def sequence_surprise(self, sounds: Sequence[int]) -> NDArray[np.float64]:
        """Each sound's surprise in nats, given those before it. Equal numbers stand for the same sound."""

    def surprise(self, stimuli: Iterable[Stimulus], options: InferenceOptions) -> list[ElementScores]:
        return [
            ElementScores(
                np.where(stimulus.wanted, self.sequence_surprise(stimulus.identities.tolist()), np.nan),
                np.where(stimulus.wanted, 0.0, np.nan),
            )
            for stimulus in stimuli
        ]

    @cached_property
    def fingerprint(self) -> str:
        return digest(self.name, self.settings)

    def _compute(self, sounds: Sequence[Path]) -> Activations:
        raise InputError(f"{self.name} hears symbols, so it has no features. Use it for the structure probe alone.")


class Memoryless(Observer):
    """Expects the last sound to go on."""

    settings: ClassVar = {"nats for a change": 5.0}

    def __init__(self) -> None:
        super().__init__("memoryless")

    def sequence_surprise(self, sounds: Sequence[int]) -> NDArray[np.float64]:
        return self.settings["nats for a change"] * (np.diff(sounds, prepend=-1) != 0)


class Unigram(Observer):
    """Counts how often each sound has played, whatever the order, and forgets old sounds: adaptation and no more.

    An observation k sounds back has the weight exp(-k / memory). n(...) is the sum of such weights, and K is the number
    of different sounds in the sequence:

        p(x) = (n(x) + prior / K) / (n(any) + prior).
    """

    settings: ClassVar = {"memory": 16.0, "prior": 1.0}

    def __init__(self) -> None:
        super().__init__("unigram")

    def sequence_surprise(self, sounds: Sequence[int]) -> NDArray[np.float64]:
        return -np.log(_estimate_frequencies(np.asarray(sounds), **self.settings))


class Transitions(Observer):
    """Counts sounds and transitions, and forgets old ones, after Meyniel, Maheu and Dehaene 2016.

    With n(...) and p(x) as for `Unigram`:

        p(x | previous) = (n(previous, x) + prior p(x)) / (n(previous, any) + prior).
    """

    settings: ClassVar = Unigram.settings

    def __init__(self) -> None:
        super().__init__("transitions")

    def sequence_surprise(self, sounds: Sequence[int]) -> NDArray[np.float64]:
        alphabet, symbols = np.unique(sounds, return_inverse=True)
        decay = np.exp(-1 / self.settings["memory"])
        prior = self.settings["prior"]
        previous = np.concatenate([[-1], symbols[:-1]])
        n_previous = _leaky_counts(previous, decay)
        n_transition = _leaky_counts(previous * len(alphabet) + symbols, decay)
        frequency = _estimate_frequencies(symbols, **self.settings)
        return -np.log((n_transition + prior * frequency) / (n_previous + prior))


OBSERVERS: dict[str, Callable[[], Observer]] = {
    "memoryless": Memoryless,
    "unigram": Unigram,
    "transitions": Transitions,
}


def _estimate_frequencies(symbols: NDArray[np.intp], memory: float, prior: float) -> NDArray[np.float64]:
    """Return `Unigram`'s p(x) for each symbol, given those before it."""
    decay = np.exp(-1 / memory)
    n_any = _leaky_counts(np.zeros_like(symbols), decay)
    return (_leaky_counts(symbols, decay) + prior / len(set(symbols.tolist()))) / (n_any + prior)


def _leaky_counts(keys: NDArray[np.intp], decay: float) -> NDArray[np.float64]:
    """At each place, the sum of decay^k over the places k back that have the same key."""
    counts = []
    # For each key: the place where it last occurred, and its count just after that.
    latest: dict[int, tuple[int, float]] = {}
    for place, key in enumerate(keys.tolist()):
        last_place, count = latest.get(key, (place, 0.0))
        counts.append(count * decay ** (place - last_place))
        latest[key] = place, counts[-1] + 1
    return np.array(counts)
