"""From names such as repeated_tones/syllables/cycle5 to the stimuli that they stand for."""

import re
import zlib
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ostinato.audio import SAMPLE_RATE
from ostinato.errors import InputError, unknown
from ostinato.models.abilities import SurpriseMethod
from ostinato.models.stimulus import MAX_SECONDS, Stimulus
from ostinato.probes.structure import alphabets, paradigms
from ostinato.probes.structure.alphabets import Alphabet
from ostinato.probes.structure.by_rule import conditions as by_rule
from ostinato.probes.structure.experiments import EXPERIMENTS, Design
from ostinato.probes.structure.settings import PATTERN_KEYS, ParadigmSettings, StructureSettings
from ostinato.probes.structure.trials import MAX_TRIAL_SECONDS, Trial, TrialSet

GAP = re.compile(r"gap([1-9]\d*)ms")
SWITCHES = ("unstandardized", "future_visible")
# The shortest sound that holds a whole wav2vec2 frame wherever it starts.
MIN_EXCERPT_SECONDS = 0.045
# Half the step from one wav2vec2 frame to the next, in samples.
HALF_HOP = 160
# All of a condition's draws are held in memory.
MAX_TRIALS = 10_000


@dataclass(frozen=True)
class Protocol:
    """One condition of one experiment, with its alphabet, its gap between sounds and its switches."""

    name: str
    """Its path in metric names, without `structure/`."""
    experiment: str
    condition: str
    design: Design
    alphabet: Alphabet
    gap_samples: int
    standardize: bool
    future_visible: bool
    repetitions: int
    settings: StructureSettings
    observer_values: dict[Hashable, list[float]] = field(default_factory=dict, compare=False)
    """A cache of the observers' values by measure and draw, so that later checkpoints don't recompute them."""

    @property
    def rule(self) -> by_rule.RuleCondition | None:
        """The design, if it draws its blocks by a rule."""
        return self.design if isinstance(self.design, by_rule.RuleCondition) else None

    @cached_property
    def draws(self) -> list[TrialSet]:
        return [self.draw(number) for number in range(self.settings.trials)]

    def draw(self, number: int) -> TrialSet:
        return self.design(np.random.default_rng(self.seed(number)), len(self.alphabet.names), self.repetitions)

    def seed(self, number: int) -> int:
        """A draw's seed. It ignores gaps and switches, so that those controls play the same sequences."""
        return zlib.crc32(f"{self.settings.seed}/{self.experiment}/{self.condition}/{number}".encode())

    def trial_length(self) -> int:
        """The number of elements in a main trial."""
        return len(self.draw(0).trials[0].sounds)

    def seconds(self, elements: int) -> float:
        """How long this many elements last, with their gaps."""
        return elements * (self.alphabet.samples + self.gap_samples) / SAMPLE_RATE

    def obstacle(self, method: SurpriseMethod) -> str | None:
        """Why a model with this method can't score the protocol, if it can't."""
        if method.uses_negatives and self.rule and self.rule.unfit_for_negatives:
            return f"{self.name} can't be scored by wav2vec2: {self.rule.unfit_for_negatives}. Use a causal model."
        if method.uses_negatives and self.rule and self.future_visible:
            return (
                f"{self.name} can't be scored by wav2vec2: each block is followed by its control block, which would "
                "become visible. Leave future_visible out."
            )
        if method.passes == "one" and self.rule and (reason := self.rule.unfit_for_relative_level(self.draws)):
            return (
                f"{self.name} can't be scored by a causal model: {reason}. Use the many-standards control, with "
                "standards whose mean power is the standard's, as the contrast level in oddball.yaml does."
            )
        return self.too_long(MAX_SECONDS) if method.passes == "one for each element" else None

    def too_long(self, limit: int) -> str | None:
        seconds = self.seconds(self.trial_length())
        if seconds <= limit:
            return None
        remedy = "Lower its length or soa_ms" if self.rule else "Use fewer repetitions, or shorter gaps or sounds"
        causal = f" A causal model takes up to {MAX_TRIAL_SECONDS} s." if seconds <= MAX_TRIAL_SECONDS else ""
        return f"A trial of {self.name} would last {seconds:g} s, and the limit is {limit} s. {remedy}.{causal}"

    def onsets(self, trial: Trial, number: int) -> NDArray[np.int64]:
        """The sample at which each element of a trial of draw `number` begins."""
        return self.delay(number) + np.arange(len(trial.sounds)) * (self.alphabet.samples + self.gap_samples)

    def delay(self, number: int) -> int:
        """Samples of silence before a draw's trials.

        Elements at even and odd places align differently with the model's frames, and blocks of odd length differ in
        how many elements they have of each kind. With gaps, that alone can give an effect of 0.75 nats. So every
        second draw starts half a frame late, which exchanges the two kinds.
        """
        return HALF_HOP if self.gap_samples and number % 2 else 0

    def stimulus(
        self, trial: Trial, number: int, wanted: NDArray[np.bool_] | None = None, with_sound: bool = True
    ) -> Stimulus:
        """A trial of draw `number` as a model's input. `wanted` masks the elements to score, by default all."""
        sounds, period = np.array(trial.sounds), self.alphabet.samples + self.gap_samples
        delay = self.delay(number)
        waveform = np.zeros(delay + len(sounds) * period if with_sound else 0, np.float32)
        if with_sound:
            for slot, sound in zip(waveform[delay:].reshape(-1, period), trial.sounds, strict=True):
                samples = self.alphabet.get_waveform(sound)
                slot[: len(samples)] = samples
        windows = zip(self.onsets(trial, number).tolist(), map(self.alphabet.window, trial.sounds), strict=True)
        spans = tuple((onset + start, onset + stop) for onset, (start, stop) in windows)
        # Twins share an opening, so numbering sounds by it gives them the same negatives as far as can be.
        identities = (sounds[:, None] == trial.opening).argmax(axis=1) if trial.opening else sounds
        wanted = np.ones(len(sounds), bool) if wanted is None else wanted
        return Stimulus(waveform, spans, identities, wanted, self.seed(number))

    def peak(self) -> float:
        """The largest sample of any trial."""
        played = {sound for draw in self.draws for trial in draw.trials for sound in trial.sounds}
        return max(float(abs(self.alphabet.get_waveform(sound)).max(initial=0)) for sound in played)

    def description(self) -> dict[str, Any]:
        """What decides the stimuli, besides the name and the number of trials."""
        paradigm = self.settings.paradigms.get(self.experiment)
        pattern = paradigm and {key: getattr(paradigm, key) for key in PATTERN_KEYS}
        return {
            "alphabet": self.alphabet.fingerprint,
            "repetitions": self.repetitions,
            "seed": self.settings.seed,
            "paradigm": self.rule.description if self.rule else pattern,
        }


class Catalogue:
    """The packaged experiments and alphabets, together with those that the settings define."""

    def __init__(self, settings: StructureSettings) -> None:
        for key, least in (("trials", 1), ("repetitions", 2), ("excerpt_seconds", MIN_EXCERPT_SECONDS)):
            if not getattr(settings, key) >= least:
                raise InputError(f"structure.{key} is {getattr(settings, key)}. It must be at least {least}.")
        if settings.trials > MAX_TRIALS:
            raise InputError(f"structure.trials is {settings.trials:,}. It must be at most {MAX_TRIALS:,}.")
        self.settings = settings
        self.experiments = dict(EXPERIMENTS)
        self.alphabets = {"tones": alphabets.tones(), "syllables": alphabets.syllables()}
        conditions = [condition for experiment in self.experiments.values() for condition in experiment.conditions]
        for name, folder in settings.alphabets.items():
            _check_name("alphabets", name, [*self.alphabets, *conditions, *SWITCHES, "controls", "effects"])
            samples = round(min(settings.excerpt_seconds, MAX_SECONDS) * SAMPLE_RATE)
            self.alphabets[name] = alphabets.from_folder(Path(folder).expanduser(), samples)
        self.by_rule: dict[str, dict[str, by_rule.RuleCondition]] = {}
        for name, paradigm in settings.paradigms.items():
            _check_name("paradigms", name, [*self.experiments, "all", "decoding"])
            if paradigm.alphabet not in self.alphabets:
                raise unknown(f"structure.paradigms.{name}.alphabet", paradigm.alphabet, self.alphabets)
            if by_rule.is_drawn_by_rule(paradigm):
                self._add_rule(name, paradigm)
            else:
                size = len(self.alphabets[paradigm.alphabet].names)
                self.experiments[name] = paradigms.experiment(name, paradigm, settings.repetitions, size)

    def _add_rule(self, name: str, paradigm: ParadigmSettings) -> None:
        for contrast in paradigm.contrasts:
            _check_name(f"paradigms.{name}.contrasts", contrast, [*SWITCHES, "controls", "effects", "continued"])
        self.by_rule[name] = by_rule.conditions(name, paradigm, self.alphabets[paradigm.alphabet])

    def protocols(self, entry: str) -> list[Protocol]:
        """One protocol for each condition that an entry such as repeated_tones/syllables/gap50ms selects.

        An entry is an experiment's name followed, in any order, by an alphabet, a gap, switches and conditions.
        """
        name, *parts = entry.strip("/").split("/")
        # A user's paradigm takes the place of a packaged one of its name.
        if name in by_rule.PACKAGED and name not in (*self.experiments, *self.by_rule):
            self._add_rule(name, by_rule.packaged(name))
        if name in self.by_rule:
            return self._rule_protocols(name, parts)
        if name not in self.experiments:
            raise unknown("experiment", name, dict.fromkeys([*self.experiments, *self.by_rule, *by_rule.PACKAGED]))
        experiment = self.experiments[name]
        known = [*experiment.conditions, *self.alphabets, *SWITCHES]
        for part in parts:
            if part not in known and not GAP.fullmatch(part):
                raise unknown(f"part of {entry}:", part, [*known, "gap100ms"])
        alphabet_names = [part for part in parts if part in self.alphabets] or [experiment.alphabet]
        gaps = [part for part in parts if GAP.fullmatch(part)]
        if len(alphabet_names) > 1 or len(gaps) > 1:
            raise InputError(f"{entry} names two alphabets or two gaps. Give each its own entry.")
        alphabet_name = alphabet_names[0]
        alphabet = self.alphabets[alphabet_name]
        repetitions = experiment.repetitions or self.settings.repetitions
        if len(alphabet.names) < experiment.opening:
            raise InputError(
                f"{entry} needs {experiment.opening} different sounds, and {alphabet_name} has {len(alphabet.names)}. "
                "Use a larger alphabet, or leave it out of structure.experiments and structure.battery."
            )
        # The second bound spares us from drawing a trial that is certain to be too long.
        most = experiment.max_repetitions or 10 * MAX_SECONDS
        if repetitions > most:
            raise InputError(f"{entry} has room for {most} repetitions, not {repetitions}. Ask for fewer.")

        other_alphabet = [] if alphabet_name == experiment.alphabet else [alphabet_name]
        path = [name, *other_alphabet, *gaps, *(switch for switch in SWITCHES if switch in parts)]
        gap_ms = int(gaps[0].removeprefix("gap").removesuffix("ms")) if gaps else 0
        conditions = [part for part in parts if part in experiment.conditions] or list(experiment.conditions)
        protocols = [
            Protocol(
                name="/".join([*path, condition]),
                experiment=name,
                condition=condition,
                design=experiment.conditions[condition],
                alphabet=alphabet,
                gap_samples=gap_ms * SAMPLE_RATE // 1000,
                standardize="unstandardized" not in parts,
                future_visible="future_visible" in parts,
                repetitions=repetitions,
                settings=self.settings,
            )
            for condition in conditions
        ]
        for protocol in protocols:
            if problem := protocol.too_long(MAX_TRIAL_SECONDS):
                raise InputError(problem)
        return protocols

    def _rule_protocols(self, name: str, parts: list[str]) -> list[Protocol]:
        """A paradigm that is drawn by a rule has its own sounds and timing, so it takes no alphabet and no gap."""
        conditions = self.by_rule[name]
        for part in parts:
            if part not in (*conditions, *SWITCHES):
                raise unknown(f"part of {name}:", part, [*conditions, *SWITCHES])
        protocols = []
        for condition in [part for part in parts if part in conditions] or conditions:
            rule = conditions[condition]
            protocol = Protocol(
                name="/".join([name, *(switch for switch in SWITCHES if switch in parts), condition]),
                experiment=name,
                condition=condition,
                design=rule,
                alphabet=rule.sounds,
                gap_samples=0,
                standardize="unstandardized" not in parts,
                future_visible="future_visible" in parts,
                repetitions=1,
                settings=self.settings,
            )
            rule.refuse_if_empty(protocol.draws)
            protocols.append(protocol)
        return protocols


def _check_name(section: str, name: str, taken: Iterable[str]) -> None:
    if not re.fullmatch(r"[A-Za-z0-9_-]+", name) or name in taken or GAP.fullmatch(name):
        raise InputError(f"structure.{section} can't use the name '{name}'. Choose a new one of letters, digits and _.")
