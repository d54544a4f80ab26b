"""Trials as sequences of numbered sounds, and the measures that are taken on them."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import isnan, nan
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# A stretch of a trial. Each number is the index of a sound in the alphabet.
Block = tuple[int, ...]
# A trial's waveform is held in memory whole. An hour is 230 MB.
MAX_TRIAL_SECONDS = 3600


class Context(NamedTuple):
    """A sound and its recent past. An effect compares only elements whose contexts are equal."""

    sound: int
    previous: int | None
    """The sound just before. It decides whether `sound` is a repeat, and how large the step in pitch is."""
    lag: int | None
    """How many places back the sound was last heard."""
    run: int
    """How many times in a row `previous` has played, and so how long ago any other sound was heard."""
    phase: int
    """0 at even places and 1 at odd ones. A 50 ms tone lasts 2.5 frames, so the two align differently with frames."""


def contexts(sounds: Sequence[int]) -> list[Context]:
    """The context of each sound in a sequence."""
    found = []
    last_heard_at: dict[int, int] = {}
    previous, run = None, 0
    for place, sound in enumerate(sounds):
        lag = place - last_heard_at[sound] if sound in last_heard_at else None
        found.append(Context(sound, previous, lag, run, phase=place % 2))
        run = run + 1 if sound == previous else 1
        previous = sound
        last_heard_at[sound] = place
    return found


@dataclass(frozen=True, eq=False)
class Trial:
    """One sequence of sounds: a random opening, repetitions of a pattern, and an ending.

    A block that is drawn by a rule is a single repetition, with neither opening nor ending.
    """

    variant: str
    """Which of a draw's trials this is, such as random, deviant or continued."""
    opening: Block
    """Every sound of the trial once, in random order."""
    regular: tuple[Block, ...]
    """One block for each repetition of the pattern."""
    closing: Block
    """The ending, which breaks or continues the pattern."""
    roles: tuple[str, ...] = ()
    """For a block that is drawn by a rule: what each element is, such as deviant or standard."""

    @cached_property
    def sounds(self) -> Block:
        return (*self.opening, *(sound for block in self.regular for sound in block), *self.closing)

    @cached_property
    def contexts(self) -> list[Context]:
        return contexts(self.sounds)

    def labels(self) -> list[tuple[str, int, int]]:
        """Each element's block, its repetition from 1 (0 outside the regular block), and its position from 0."""
        blocks = [("regular", number, block) for number, block in enumerate(self.regular, 1)]
        blocks = [("opening", 0, self.opening), *blocks, ("closing", 0, self.closing)]
        return [(name, number, position) for name, number, block in blocks for position in range(len(block))]

    def repetition(self, index: int) -> list["Element"]:
        """The elements of one repetition, counted from 0. -1 is the last."""
        start = len(self.opening) + sum(len(block) for block in self.regular[:index])
        return [Element(self, start + position) for position in range(len(self.regular[index]))]

    def ending(self, positions: Iterable[int] | None = None) -> list["Element"]:
        """The elements at these positions of the ending, by default at all of them."""
        if positions is None:
            positions = range(len(self.closing))
        start = len(self.sounds) - len(self.closing)
        return [Element(self, start + position) for position in positions]

    def with_ending(self, variant: str, closing: Iterable[int]) -> "Trial":
        return replace(self, variant=variant, closing=tuple(closing))

    def recast(self, variant: str, replacements: Mapping[int, int]) -> "Trial":
        """The same trial with sounds replaced everywhere but in the opening."""

        def replaced(block: Block) -> Block:
            return tuple(replacements.get(sound, sound) for sound in block)

        return Trial(variant, self.opening, tuple(map(replaced, self.regular)), replaced(self.closing), self.roles)


class Element(NamedTuple):
    """One sound of one trial."""

    trial: Trial
    place: int
    """Counted from the start of the trial. A "position" is counted from the start of a block."""

    @property
    def sound(self) -> int:
        return self.trial.sounds[self.place]

    @property
    def context(self) -> Context:
        return self.trial.contexts[self.place]


# For each trial, the surprise at each of its elements. NaN stands for no value.
Surprises = Mapping[Trial, NDArray[np.float64]]


@dataclass(frozen=True)
class Measure:
    """The mean surprise at the elements in `plus`, minus that at the elements in `minus` if there are any."""

    name: str
    plus: Sequence[Element]
    minus: Sequence[Element] = ()
    matched: bool = True
    """Subtract within each context that is on both sides, then average. Elements in other contexts are left out."""
    control: bool = False
    """Computed only in the full battery, and not at every checkpoint."""
    by_sound_alone: bool = False
    """Match the sound but not its past. This serves the control that measures the bias of coming later in a trial."""
    by_place: bool = False
    """Match the sound and its place in the trial, but not its past. `plus[i]` is then the partner of `minus[i]`."""

    def elements(self) -> list[Element]:
        """The elements whose surprise enters the value."""
        return [element for plus, minus in self._pairs for element in (*plus, *minus)]

    @property
    def has_pairs(self) -> bool:
        """False if the two sides have no context in common. The measure then has no value."""
        return bool(self._pairs)

    def value(self, surprises: Surprises) -> float:
        differences = []
        for plus, minus in self._pairs:
            subtracted = _mean(known_surprises(minus, surprises)) if minus else 0
            differences.append(_mean(known_surprises(plus, surprises)) - subtracted)
        return _mean(differences)

    @cached_property
    def _pairs(self) -> list[tuple[Sequence[Element], Sequence[Element]]]:
        """The groups of `plus` and `minus` elements to subtract: one pair of groups for each shared context."""
        if not (self.by_place or (self.matched and self.minus)):
            return [(self.plus, self.minus)] if self.plus else []
        plus, minus = self._by_context(self.plus), self._by_context(self.minus)
        return [(plus[context], minus[context]) for context in plus if context in minus]

    def _by_context(self, elements: Sequence[Element]) -> dict[Hashable, list[Element]]:
        groups = defaultdict(list)
        for element in elements:
            groups[self._what_must_match(element)].append(element)
        return groups

    def _what_must_match(self, element: Element) -> Hashable:
        if self.by_place:
            return element.sound, element.place
        return element.sound if self.by_sound_alone else element.context


@dataclass(frozen=True)
class TrialSet:
    """One of a condition's independent draws: a main trial, its twins, and what is measured on them."""

    trials: Sequence[Trial]
    """The main trial comes first."""
    measures: Sequence[Measure]


def known_surprises(elements: Iterable[Element], surprises: Surprises) -> list[float]:
    """The surprise at each element, leaving out the elements that have no value."""
    values = (surprises[element.trial][element.place] for element in elements)
    return [value for value in values if not isnan(value)]


def _mean(values: Iterable[float]) -> float:
    known = [value for value in values if not isnan(value)]
    return fmean(known) if known else nan
