"""From a paradigm's settings to one checked condition for each of its contrasts."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from math import floor
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from numpy.random import Generator

from ostinato.audio import SAMPLE_RATE
from ostinato.errors import InputError, unknown
from ostinato.probes.structure.alphabets import Alphabet
from ostinato.probes.structure.by_rule.controls import (
    CONTEXT,
    DEVIANT,
    MATCHES,
    PLACE,
    PREVIOUS,
    STANDARD,
    Control,
    Events,
    FlipFlop,
    ManyStandards,
    Regular,
    Roving,
)
from ostinato.probes.structure.by_rule.orders import MarkovChain, Order, Shuffled, Template, Trains
from ostinato.probes.structure.by_rule.sounds import SILENCE, SoundBank, SoundSet
from ostinato.probes.structure.settings import ContrastSettings, ParadigmSettings, changed_keys, from_keywords
from ostinato.probes.structure.trials import MAX_TRIAL_SECONDS, TrialSet

PACKAGED = ("oddball", "roving", "omission", "markov", "nonadjacent")
CONFIGS = Path(__file__).parents[3] / "configs"
# Each rule, with the further keys that only it reads.
RULE_KEYS = {"probabilities": ("spacing", "first_standards"), "transitions": (), "roving": ("train_lengths",)}
COMMON_KEYS = ("alphabet", "soa_ms", "duration_ms", "length", "sounds", "slots", "contrasts")
CONTROLS = ("flip-flop", "many-standards", "regular")
MAX_LENGTH = 20_000
# Three probabilities of 0.333 pass.
SUM_TOLERANCE = 0.0011
# One step of the causal model's level token.
LARGEST_LEVEL_DIFFERENCE_DB = 3


@dataclass(frozen=True)
class RuleCondition:
    """One contrast of a paradigm. Calling it makes a draw, as with any design."""

    key: str
    """The contrast's place in the config, for messages."""
    order: Order
    control: Control
    sounds: SoundSet
    description: dict[str, Any]
    """The settings that decide its blocks. The sounds are left to their fingerprint, since they may hold paths."""
    unfit_for_negatives: str | None
    """Why a model whose surprise depends on negatives can't score it, if it can't."""

    def __call__(self, rng: Generator, alphabet_size: int, repetitions: int) -> TrialSet:
        return self.control.draw(self.order, rng)

    def unfit_for_relative_level(self, draws: Sequence[TrialSet]) -> str | None:
        """Why a causal model can't score it, if it can't.

        That model hears a sound's level relative to the last seconds. In a louder block, the same sound is another
        token, so a model that knows nothing but how common each token is would show an effect. Silence is one token in
        any block.
        """
        energies = np.array([np.square(waveform, dtype=np.float64).sum() for waveform in self.sounds.waveforms])
        if not any(energies[element.sound] for draw in draws for element in draw.measures[0].plus):
            return None
        main, twin = (sum(energies[list(draw.trials[side].sounds)].sum() for draw in draws) for side in (0, 1))
        if (decibels := abs(10 * np.log10(main / twin))) <= LARGEST_LEVEL_DIFFERENCE_DB:
            return None
        return f"its two blocks differ by {decibels:.1f} dB in mean power, and the model hears levels relative to that"

    def refuse_if_empty(self, draws: Sequence[TrialSet]) -> None:
        if sum(draw.measures[0].has_pairs for draw in draws) >= min(len(draws), 2):
            return
        for role in (DEVIANT, STANDARD):
            if not any(role in draw.trials[0].roles for draw in draws):
                raise InputError(f"{self.key} has an empty side: its {role} never plays. Check it against the rule.")
        if isinstance(self.control, FlipFlop) and self.control.match == CONTEXT:
            raise InputError(
                f"{self.key} has too little to compare: a deviant seldom or never has the previous sound and the lag "
                "that the same sound has as a standard in the control block. Raise length, or set match: place. With "
                "that, a listener who only expects recent sounds can show an effect."
            )
        raise InputError(
            f"{self.key} has too little to compare: a deviant seldom or never meets the same sound as a standard at "
            "its place in the control block. Raise length, or check that exchanging the last sounds of the deviant "
            "and the standard turns one into the other."
        )


@cache
def packaged(name: str) -> ParadigmSettings:
    structure = yaml.safe_load((CONFIGS / f"{name}.yaml").read_text(encoding="utf-8"))["structure"]
    return from_keywords(structure).paradigms[name]


def is_drawn_by_rule(paradigm: ParadigmSettings) -> bool:
    return any(getattr(paradigm, rule) for rule in RULE_KEYS)


def conditions(name: str, paradigm: ParadigmSettings, alphabet: Alphabet) -> dict[str, RuleCondition]:
    key = f"structure.paradigms.{name}"
    rule = next(rule for rule in RULE_KEYS if getattr(paradigm, rule))
    if stray := [each for each in changed_keys(paradigm) if each not in (rule, *RULE_KEYS[rule], *COMMON_KEYS)]:
        raise InputError(f"{key} has both {rule} and {stray[0]}, which belongs to another kind of order. Remove one.")
    if paradigm.length is None or not 2 <= paradigm.length <= MAX_LENGTH:
        given = "missing" if paradigm.length is None else paradigm.length
        raise InputError(f"{key}.length is {given}. Give the sounds in a block, from 2 to {MAX_LENGTH:,}.")
    for each in (*paradigm.sounds, *paradigm.slots):
        if len(each.split()) != 1 or (each in paradigm.sounds and each in paradigm.slots):
            raise InputError(f"{key} can't use the name '{each}'. Give each sound and slot its own, with no spaces.")
    contrasts = paradigm.contrasts or {DEVIANT: ContrastSettings()}
    return {
        label: _Builder(key, f"{key}.contrasts.{label}", paradigm, contrast, alphabet).condition()
        for label, contrast in contrasts.items()
    }


class _Builder:
    """Turns one contrast's names into numbered sounds, and checks its settings on the way.

    Mappings are read in sorted order, since the order of a file's keys doesn't enter a job's hash.
    """

    def __init__(
        self, key: str, contrast_key: str, paradigm: ParadigmSettings, contrast: ContrastSettings, alphabet: Alphabet
    ) -> None:
        self.key, self.contrast_key, self.paradigm, self.contrast = key, contrast_key, paradigm, contrast
        self.length = paradigm.length or 0
        self.bank = SoundBank(key, paradigm, alphabet)

    def condition(self) -> RuleCondition:
        order = self._order()
        control: Control
        if isinstance(order, Trains):
            control, scored, pair = self._roving(), set(order.sounds), None
        else:
            events = Events(self._events(DEVIANT), self._events(STANDARD))
            control, scored = self._control(events, order)
            pair = events.pair
        recorded = [name for name in ("alphabet", *changed_keys(self.paradigm)) if name != "sounds"]
        description = {name: getattr(self.paradigm, name) for name in recorded}
        description["contrasts"] = {name: getattr(self.contrast, name) for name in changed_keys(self.contrast)}
        sounds = self.bank.sound_set(self.contrast_key, scored, pair)
        return RuleCondition(self.contrast_key, order, control, sounds, description, self._unfit(control, scored))

    def _order(self) -> Order:
        if self.paradigm.probabilities:
            return self._shuffled()
        self._refuse_if_too_long(self.length)
        return self._markov_chain() if self.paradigm.transitions else self._trains()

    def _shuffled(self) -> Shuffled:
        paradigm = self.paradigm
        probabilities = _checked(f"{self.key}.probabilities", paradigm.probabilities)
        counts = _whole_counts(probabilities, self.length)
        if never := [name for name, count in counts.items() if probabilities[name] and not count]:
            raise InputError(f"{self.key}: '{never[0]}' would not play once in {self.length}. Raise length.")
        templates = {name: self._template(name) for name in counts}
        self._refuse_if_too_long(sum(count * len(templates[name]) for name, count in counts.items()))
        if min(paradigm.spacing, paradigm.first_standards) < 0:
            raise InputError(f"{self.key}: spacing and first_standards count standards, so they must be 0 or more.")
        standards = [name for name in counts if probabilities[name] == max(probabilities.values())]
        deviants = [name for name in counts if name not in standards]
        if (paradigm.spacing or paradigm.first_standards) and not deviants:
            raise InputError(f"{self.key} has no deviant to space, since all its probabilities are equal.")
        order = Shuffled(
            standards=tuple(templates[name] for name in standards for _ in range(counts[name])),
            deviants=tuple(templates[name] for name in deviants for _ in range(counts[name])),
            spacing=paradigm.spacing,
            first_standards=max(paradigm.first_standards, paradigm.spacing),
        )
        if order.spare_standards < 0:
            raise InputError(
                f"{self.key} can't be drawn: {len(order.deviants)} deviants need "
                f"{len(order.standards) - order.spare_standards} standards ({', '.join(standards)}) before and between "
                f"them, and a block has {len(order.standards)}. Lower spacing, first_standards or the deviants' rate."
            )
        return order

    def _markov_chain(self) -> MarkovChain:
        rows = {
            name: _checked(f"{self.key}.transitions.{name}", row)
            for name, row in sorted(self.paradigm.transitions.items())
        }
        if dead_ends := {name for row in rows.values() for name in row} - set(rows):
            raise InputError(f"{self.key}.transitions leads to {min(dead_ends)}, but has no row for it. Add one.")
        probabilities = tuple(tuple(row.get(name, 0.0) for name in rows) for row in rows.values())
        return MarkovChain(tuple(map(self._sound, rows)), probabilities, self.length)

    def _trains(self) -> Trains:
        lengths = self.paradigm.train_lengths
        if not lengths or not 1 <= min(lengths) <= max(lengths) < self.length:
            raise InputError(f"{self.key}.train_lengths is {lengths}. List lengths from 1 to under the block's length.")
        return Trains(self._different(f"{self.key}.roving", self.paradigm.roving), tuple(lengths), self.length)

    def _refuse_if_too_long(self, sounds: int) -> None:
        if (seconds := sounds * self.bank.soa / SAMPLE_RATE) > MAX_TRIAL_SECONDS:
            raise InputError(
                f"A block of {self.key} would last {seconds:,.0f} s, and the limit is {MAX_TRIAL_SECONDS:,} s. "
                "Lower length or soa_ms, and raise structure.trials for more blocks."
            )

    def _roving(self) -> Roving:
        self._refuse_other_keys("roving", "min_train")
        if self.contrast.min_train < 2:
            raise InputError(f"{self.contrast_key}.min_train is {self.contrast.min_train}. It must be at least 2.")
        return Roving(self.contrast.min_train)

    def _control(self, events: Events, order: Order) -> tuple[Control, set[int]]:
        """The control, and the sounds that it scores."""
        deviant, standard = events.pair
        if deviant == standard:
            raise InputError(f"{self.contrast_key}: the deviant and the standard end on the same sound. Change one.")
        name = re.sub("[ _]", "-", self.contrast.control.lower())
        if name not in CONTROLS:
            raise unknown(f"{self.contrast_key}.control", self.contrast.control, CONTROLS)
        if name == "many-standards":
            self._refuse_other_keys(name, DEVIANT, STANDARD, "control", "match", "standards")
            standards = self._many_standards(events, order)
            return ManyStandards(events, self._match(PLACE, (PLACE, PREVIOUS)), standards), {deviant}
        if name == "regular":
            self._refuse_other_keys(name, DEVIANT, STANDARD, "control")
            return Regular(events, self._period(events, order)), {deviant}
        self._refuse_other_keys(name, DEVIANT, STANDARD, "control", "match")
        self._refuse_unpaired_deviants(events)
        scored = {template[-1][0] for template in (*events.deviants, *events.standards)}
        if self.bank.is_silent(deviant):
            scored = {deviant}
        match = self._match(CONTEXT if isinstance(order, MarkovChain) else PLACE, MATCHES)
        return FlipFlop(events, match, frozenset(scored)), scored

    def _match(self, default: str, known: tuple[str, ...]) -> str:
        match = self.contrast.match or default
        if match not in known:
            raise unknown(f"{self.contrast_key}.match", match, known)
        return match

    def _refuse_unpaired_deviants(self, events: Events) -> None:
        """A flip-flop exchanges two sounds. A deviant that this turns into no standard would drop out unnoticed."""
        deviant, standard = events.pair
        exchanged = {deviant: standard, standard: deviant}
        standards = [template[-1][0] for template in events.standards]
        standards_in_twin = {exchanged.get(sound, sound) for sound in standards}
        for template in events.deviants:
            if (sound := template[-1][0]) not in standards_in_twin:
                names = self.bank.names
                raise InputError(
                    f"{self.contrast_key}: its control block exchanges {names[deviant]} and {names[standard]}, so "
                    f"{names[sound]} is never a standard. Give each deviant a contrast of its own."
                )

    def _counts(self, control: str, events: Events, order: Order) -> tuple[int, int]:
        """How often the deviant and the standard play in a block, for a control that needs them as single sounds."""
        deviant, standard = (((sound,),) for sound in events.pair)
        if not (isinstance(order, Shuffled) and events == Events((deviant,), (standard,))):
            raise InputError(
                f"{self.contrast_key}: {control} needs probabilities, and one sound each as the deviant and the "
                "standard. Use flip-flop."
            )
        played = (*order.standards, *order.deviants)
        return played.count(deviant), played.count(standard)

    def _period(self, events: Events, order: Order) -> int:
        deviants, standards = self._counts("regular", events, order)
        if not (deviants and standards) or deviants + standards != self.length or self.length % deviants:
            raise InputError(
                f"{self.contrast_key}: regular needs a block of the standard and the deviant alone, with a whole "
                f"number of standards for each deviant. It has {standards} and {deviants} in {self.length} sounds."
            )
        return self.length // deviants

    def _many_standards(self, events: Events, order: Order) -> tuple[int, ...]:
        deviant_count, standard_count = self._counts("many-standards", events, order)
        standards = self._different(f"{self.contrast_key}.standards", self.contrast.standards)
        if events.pair[0] in standards:
            raise InputError(f"{self.contrast_key}.standards holds the deviant, which must stay as rare. Remove it.")
        # An empty side is refused later, with its own message.
        if deviant_count and standard_count:
            needed = max(round(standard_count / deviant_count), 2)
            if len(standards) != needed:
                raise InputError(
                    f"{self.contrast_key}.standards has {len(standards)} sounds. Give {needed}, so that each is as "
                    "rare as the deviant."
                )
        return standards

    def _refuse_other_keys(self, control: str, *read: str) -> None:
        if stray := [name for name in changed_keys(self.contrast) if name not in read]:
            raise InputError(f"{self.contrast_key}.{stray[0]} has no use in a {control} contrast. Remove it.")

    def _unfit(self, control: Control, scored: set[int]) -> str | None:
        source_counts = Counter(sound.source for sound in self.bank.definitions)
        if SILENCE in source_counts:
            return "it has silence in place of a sound, which is neither a target nor a fair negative"
        if any(source_counts[self.bank.definitions[number].source] > 1 for number in scored):
            return "its sounds differ only in level or duration, so the negatives would be copies of the target"
        if isinstance(control, ManyStandards):
            return "its two blocks hold different sounds, so the same deviant would get different negatives"
        return None

    def _events(self, side: str) -> tuple[Template, ...]:
        given = getattr(self.contrast, side)
        texts = given if isinstance(given, list) else [given]
        if not texts or not all(isinstance(text, str) and text.strip() for text in texts):
            raise InputError(f"{self.contrast_key} has an empty side. Give its {side} as a name, or a list of names.")
        templates = tuple(map(self._template, texts))
        if any(len(template[-1]) > 1 for template in templates):
            raise InputError(f"{self.contrast_key}.{side} ends on a slot. End it on the one sound that is scored.")
        return templates

    def _template(self, text: str) -> Template:
        if not text.split():
            raise InputError(f"{self.key} has an entry with no name. Name a sound.")
        return tuple(
            self._different(f"{self.key}.slots.{name}", self.paradigm.slots[name])
            if name in self.paradigm.slots
            else (self._sound(name),)
            for name in text.split()
        )

    def _different(self, key: str, names: list[str]) -> tuple[int, ...]:
        sounds = tuple(map(self._sound, names))
        if len(set(sounds)) < max(len(sounds), 2):
            raise InputError(f"{key} is {names}. List at least two sounds, each once.")
        return sounds

    def _sound(self, name: str) -> int:
        """Unless a sound has the name, `deviant` and `standard` stand for those of the contrast."""
        if name in (DEVIANT, STANDARD) and name not in self.paradigm.sounds:
            stands_for = getattr(self.contrast, name)
            if stands_for == name:
                raise InputError(
                    f"{self.key} doesn't say which sound is the {name}. Give a sound that name under sounds, or add "
                    "a contrast, as in contrasts: {pitch: {deviant: 1100Hz, standard: 1000Hz}}."
                )
            if isinstance(stands_for, str) and stands_for.split():
                name = stands_for.split()[-1]
        return self.bank.number(name)


def _checked(key: str, probabilities: Mapping[str, float]) -> dict[str, float]:
    """The probabilities in sorted order, scaled to sum to exactly 1."""
    total = sum(sorted(probabilities.values()))
    if not abs(total - 1) <= SUM_TOLERANCE:
        raise InputError(f"{key} sums to {total:g}. Give probabilities that sum to 1, such as 0.9 and 0.1.")
    if min(probabilities.values()) < 0:
        raise InputError(f"{key} has a negative probability. Give each a value from 0 to 1.")
    return {name: probability / total for name, probability in sorted(probabilities.items())}


def _whole_counts(probabilities: Mapping[str, float], length: int) -> dict[str, int]:
    """Counts that sum to `length`, with the largest remainders rounded up."""
    counts = {name: floor(probability * length) for name, probability in probabilities.items()}
    by_remainder = sorted(counts, key=lambda name: counts[name] - probabilities[name] * length)
    for name in by_remainder[: length - sum(counts.values())]:
        counts[name] += 1
    return counts
