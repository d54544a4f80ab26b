"""The rules that draw a block of sounds."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from ostinato.probes.structure.blocks import pick
from ostinato.probes.structure.trials import Block

# Consecutive places, each with the sounds that may fill it: one for a named sound, several for a slot.
Template = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Shuffled:
    """A fixed number of each template in random order, with standards between the deviants."""

    standards: tuple[Template, ...]
    """One entry for each time that a template plays. So has `deviants`."""
    deviants: tuple[Template, ...]
    spacing: int
    first_standards: int

    @property
    def spare_standards(self) -> int:
        """How many standards are left once the constraints are met. If it is negative, they can't be."""
        return len(self.standards) - self.first_standards - self.spacing * max(len(self.deviants) - 1, 0)

    def draw(self, rng: Generator) -> Block:
        # The deviants are placed among the spare standards, and the required standards are then put back before each.
        # That takes no retries, and makes every order that meets the constraints equally likely.
        count = len(self.deviants)
        among_spare = np.sort(rng.choice(self.spare_standards + count, count, replace=False))
        is_deviant = np.zeros(len(self.standards) + count, bool)
        is_deviant[among_spare + self.first_standards + self.spacing * np.arange(count)] = True
        standards, deviants = (
            iter([templates[index] for index in rng.permutation(len(templates))])
            for templates in (self.standards, self.deviants)
        )
        order = [next(deviants if deviant else standards) for deviant in is_deviant]
        return tuple(pick(rng, choices) if choices[1:] else choices[0] for template in order for choices in template)


@dataclass(frozen=True)
class MarkovChain:
    """Each sound is drawn given the one before it. The first is any of them."""

    sounds: tuple[int, ...]
    probabilities: tuple[tuple[float, ...], ...]
    """A row for each previous sound and a column for each next one, both in the order of `sounds`."""
    length: int

    def draw(self, rng: Generator) -> Block:
        cumulative = np.cumsum(self.probabilities, axis=1)
        states = [int(rng.integers(len(self.sounds)))]
        for chance in rng.random(self.length - 1):
            row = cumulative[states[-1]]
            states.append(int(row.searchsorted(chance * row[-1], side="right")))
        return tuple(self.sounds[state] for state in states)


@dataclass(frozen=True)
class Trains:
    """A sound repeats for a random one of `train_lengths`, and then another takes over. The last train may be cut."""

    sounds: tuple[int, ...]
    train_lengths: tuple[int, ...]
    length: int

    def draw(self, rng: Generator) -> Block:
        block: list[int] = []
        while len(block) < self.length:
            block += [pick_other(rng, self.sounds, block)] * pick(rng, self.train_lengths)
        return tuple(block[: self.length])


Order = Shuffled | MarkovChain | Trains


def pick_other(rng: Generator, sounds: tuple[int, ...], so_far: list[int]) -> int:
    """Any of the sounds but the one that has just played."""
    if not so_far or so_far[-1] not in sounds:
        return pick(rng, sounds)
    index = int(rng.integers(len(sounds) - 1))
    return sounds[index + (index >= sounds.index(so_far[-1]))]
