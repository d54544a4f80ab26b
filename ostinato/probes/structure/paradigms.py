"""A user's own paradigm that repeats a pattern, from its settings to an experiment."""

import re
from functools import partial

from ostinato.errors import InputError
from ostinato.probes.structure.by_rule.conditions import PACKAGED
from ostinato.probes.structure.experiments import Design, Experiment, deviant_ending, generalize, repeated_pattern
from ostinato.probes.structure.settings import PATTERN_KEYS, ParadigmSettings, changed_keys

# The sounds in an opening, unless the alphabet has fewer or the paradigm needs more.
OPENING = 16
# Even with the shortest sounds, a trial of more elements is too long. It is refused without being drawn.
MAX_TRIAL_ELEMENTS = 80_000


def experiment(name: str, paradigm: ParadigmSettings, default_repetitions: int, alphabet_size: int) -> Experiment:
    """One condition with a random ending, and one for each deviant."""
    key = f"structure.paradigms.{name}"
    if stray := [each for each in changed_keys(paradigm) if each not in PATTERN_KEYS]:
        hint = f" To change the packaged {name}, add --config {name}.yaml." if name in PACKAGED else ""
        raise InputError(f"{key}.{stray[0]} needs one of probabilities, transitions or roving, and no pattern.{hint}")
    pattern = "".join(paradigm.pattern.upper().split())
    if not re.fullmatch("[A-Z]{2,}", pattern):
        raise InputError(f"{key}.pattern is '{paradigm.pattern}'. Give two or more letters, such as AAB.")
    deviants = [_deviant(key, pattern, "".join(str(deviant).upper().split())) for deviant in paradigm.deviants]
    repetitions = default_repetitions if paradigm.repetitions is None else paradigm.repetitions
    if repetitions < 2:
        raise InputError(f"{key}.repetitions is {repetitions}. A pattern must play at least twice to be one.")
    if (element_count := len(pattern) * (repetitions + 1)) > MAX_TRIAL_ELEMENTS:
        raise InputError(
            f"{key}.pattern has {len(pattern):,} letters, so {repetitions:,} repetitions and an ending are "
            f"{element_count:,} sounds. The limit is {MAX_TRIAL_ELEMENTS:,}. Shorten the pattern, or lower repetitions."
        )

    # The designs expect the letters A, B, C and so on, so XXY becomes AAB.
    letters = "".join(dict.fromkeys(pattern + "".join(deviants)))
    rename = str.maketrans(letters, "".join(chr(ord("A") + index) for index in range(len(letters))))
    pattern = pattern.translate(rename)
    casts = repetitions + 1 if paradigm.generalize else 1
    sounds_needed = max(len(letters), 2) * casts
    opening = max(min(OPENING, alphabet_size), sounds_needed)
    random_design = generalize if paradigm.generalize else repeated_pattern
    conditions: dict[str, Design] = {"random": partial(random_design, pattern, opening)}
    for deviant in deviants:
        ending = deviant.translate(rename)
        conditions[deviant.lower()] = partial(deviant_ending, pattern, ending, opening, paradigm.generalize)
    return Experiment(conditions, opening, paradigm.alphabet, repetitions)


def _deviant(key: str, pattern: str, deviant: str) -> str:
    """A deviant ending as letters, given either as letters or as the position to flip."""
    if deviant.isdecimal():
        position, letters = int(deviant), set(pattern)
        if position >= len(pattern) or len(letters) != 2:
            raise InputError(
                f"{key}.deviants has position {position}. Positions run from 0 to {len(pattern) - 1} and need a "
                "pattern of two different letters; otherwise spell the deviant out."
            )
        (other_letter,) = letters - {pattern[position]}
        return pattern[:position] + other_letter + pattern[position + 1 :]
    if not re.fullmatch("[A-Z]+", deviant) or len(deviant) != len(pattern) or deviant == pattern:
        raise InputError(f"{key}.deviants has '{deviant}'. Give {len(pattern)} letters that differ from {pattern}.")
    return deviant
