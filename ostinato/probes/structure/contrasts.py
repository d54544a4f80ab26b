"""The comparisons that measure an effect, each with the trials that it needs.

An effect compares sounds in equal contexts (see `trials.Context`). Where a trial has no such pairs, a contrast adds a
twin: a trial in which the sounds that broke the pattern are the expected ones.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

from numpy.random import Generator

from ostinato.probes.structure.blocks import random_block, random_ending, sample
from ostinato.probes.structure.trials import Block, Element, Measure, Trial, TrialSet

ENDING_ATTEMPTS = 30
# A random ending shares enough contexts with the pattern only if that has two sounds and at least this many items.
LONG_PATTERN = 8
# The positions in BAAA... that are compared. By then, mere adaptation to A is about the same after any past.
RESUMED_RUN = range(8, 16)


def join(*draws: TrialSet) -> TrialSet:
    """All the trials and measures, with each trial once."""
    trials = dict.fromkeys(trial for draw in draws for trial in draw.trials)
    return TrialSet(list(trials), [measure for draw in draws for measure in draw.measures])


def compare(name: str, plus: Sequence[Element], minus: Sequence[Element]) -> TrialSet:
    """Surprise at `plus` minus surprise at `minus`, in equal contexts. Any name but `effect` makes it a control."""
    trials = dict.fromkeys(element.trial for element in (*plus, *minus))
    return TrialSet(list(trials), [Measure(name, plus, minus, control=name != "effect")])


def paper_and_continued(main: Trial, continuation: Block) -> TrialSet:
    """The ending minus the last repetition: `effect_paper`, and `continued/effect` if the pattern goes on instead."""
    twin = main.with_ending("continued", continuation)
    measures = [
        Measure("effect_paper", main.ending(), main.repetition(-1), matched=False),
        Measure("continued/effect", twin.ending(), twin.repetition(-1), control=True, by_sound_alone=True),
    ]
    return TrialSet([main, twin], measures)


def paper_deviant(standard: Trial, deviant: Trial, positions: Sequence[int]) -> TrialSet:
    """Surprise at the deviant minus surprise at the standard that it replaces. These are different sounds."""
    name = f"{deviant.variant}/effect_paper"
    contrast = Measure(name, deviant.ending(positions), standard.ending(positions), matched=False, control=True)
    return TrialSet([standard, deviant], [contrast])


def against_own_block(name: str, broken: Trial, positions: Sequence[int]) -> TrialSet:
    """An ending that breaks the pattern, against the same ending after repetitions of itself."""
    return compare(name, broken.ending(positions), _after_own_block(broken).ending(positions))


def against_random(name: str, rng: Generator, main: Trial, cast: Block) -> TrialSet:
    """Random sounds of the pattern's cast, against the same sounds within the pattern."""
    # A child generator takes no numbers from `rng`, so the trials that are drawn after this don't depend on it.
    (own_rng,) = rng.spawn(1)
    return _first_with_pairs(_random_contrasts(name, own_rng, main, cast))


def against_expected(name: str, deviant: Trial, expected: Trial, positions: Sequence[int]) -> TrialSet:
    """A deviant ending against the same ending where it is expected, with the deviant sound as recent in both."""
    return _first_with_pairs(_deviant_contrasts(name, deviant, expected, positions))


def swapped_neighbours(name: str, main: Trial, positions: Sequence[int], variant: str) -> TrialSet:
    """Swap the tone at each position with the next, which then comes a place early: ABCDE becomes BADCE.

    An early tone's lag is one less than the cycle's length. So the twin repeats a cycle that is one tone shorter, BADE,
    in which that tone is expected at that lag.
    """
    ending = list(main.regular[-1])
    for position in positions:
        ending[position : position + 2] = ending[position + 1], ending[position]
    early = main.with_ending(variant, ending)
    twin = _looping(early, (*ending[:-2], ending[-1]), start=0)
    return compare(name, early.ending(positions), twin.ending(positions))


def recombined_words(rng: Generator, main: Trial, lexicon: list[Block]) -> TrialSet:
    """An ending of four non-words, each made of syllables from three different words. In two twins these are the words.

    One twin keeps every second syllable at its place in the stream, so that its lag matches. The other keeps every
    third syllable.
    """
    order = sample(rng, range(4))
    non_words = [tuple(lexicon[order[(index + place) % 4]][place] for place in range(3)) for index in range(4)]
    # A twin never plays a word twice running, so the ending must not start on either twin's last word.
    while set(non_words[0][1:]) & set(main.regular[-1][-2:]):
        non_words = [*non_words[1:], non_words[0]]
    broken = main.with_ending("recombined", sum(non_words, ()))
    plus, minus = [], []
    for place in (1, 2):
        # In the twin, each word gives way to the non-word that has the same syllable at this place.
        replacements: dict[int, int] = {}
        for word in lexicon:
            non_word = next(each for each in non_words if each[place] == word[place])
            replacements.update(zip(word, non_word, strict=True))
        twin = replace(main.recast(f"recombined_expected{place + 1}", replacements), closing=broken.closing)
        plus += broken.ending(range(place, 12, 3))
        minus += twin.ending(range(place, 12, 3))
    # Each twin adds four elements, one for each non-word, so every fourth belongs to the first non-word.
    return join(compare("effect", plus, minus), compare("non_word/effect", plus[::4], minus[::4]))


def word_boundaries(main: Trial, lexicon: list[Block]) -> TrialSet:
    """The stream goes on across four word boundaries, against a twin in which each of those lies inside a word."""
    last = lexicon.index(main.regular[-1][-3:])
    following = [lexicon[(last - count) % 4] for count in range(1, 5)]
    # The ending starts on the last syllable of the stream's last word, so that it holds the first boundary too.
    ending = (lexicon[last][2], *sum(following, ())[:-1])
    across = Trial("boundary", main.opening, (*main.regular[:-1], main.regular[-1][:-1]), ending)
    # The twin's words are cut one syllable earlier. Its first syllable is dropped, so that both trials are as long.
    part_words = [(lexicon[(index + 1) % 4][2], *word[:2]) for index, word in enumerate(lexicon)]
    replacements = dict(zip(sum(lexicon, ()), sum(part_words, ()), strict=True))
    first, *rest = main.recast("", replacements).regular
    within = Trial("boundary_expected", main.opening, (first[1:], *rest), ending)
    after_boundary = range(1, len(ending), 3)
    return compare("part_word/effect", across.ending(after_boundary), within.ending(after_boundary))


def _first_with_pairs(contrasts: Iterator[TrialSet]) -> TrialSet:
    """The first candidate whose sides share a context. Failing that, the very first, which then has no value."""
    first = next(contrasts)
    return next((each for each in chain([first], contrasts) if each.measures[0].has_pairs), first)


def _random_contrasts(name: str, rng: Generator, main: Trial, cast: Block) -> Iterator[TrialSet]:
    """Candidates for `against_random`, best first."""
    block = main.regular[-1]
    is_one_long_run = len(set(sum(main.regular, ()))) == 1
    if is_one_long_run:
        # Within one long run of A, B is far less recent than it is in a random ending. So both trials end on BAAA...,
        # one after the run and one after random sounds.
        resumed = main.with_ending("resumed", (cast[1], *[cast[0]] * (RESUMED_RUN.stop - 1)))
        noise = tuple((*random_block(rng, block, cast)[:-2], cast[1], cast[0]) for _ in main.regular)
        after_noise = replace(resumed, variant="resumed_unprimed", regular=noise)
        yield compare(name, after_noise.ending(RESUMED_RUN), resumed.ending(RESUMED_RUN))
        return
    endings = (random_ending(rng, block, cast) for _ in range(ENDING_ATTEMPTS))
    trials = [main, *(main.with_ending("random_matched", ending) for ending in endings)]
    on_new_sounds = len(set(main.regular)) > 1
    is_long = len(cast) == 2 and len(block) >= LONG_PATTERN
    if is_long and not on_new_sounds:
        # Only about a third of a random ending's sounds have a context that the pattern has too, so three are pooled.
        further = [replace(trials[number], variant=f"random{number + 1}") for number in (1, 2)]
        yield compare(name, [element for trial in (main, *further) for element in trial.ending()], main.repetition(-1))
    if is_long or on_new_sounds:
        yield from (compare(name, trial.ending(), trial.repetition(-1)) for trial in trials)
        return
    for trial in trials:
        broken = [position for position, sound in enumerate(trial.closing) if sound != block[position]]
        yield from _deviant_contrasts(name, trial, _after_own_block(trial), broken)


def _deviant_contrasts(name: str, deviant: Trial, expected: Trial, positions: Sequence[int]) -> Iterator[TrialSet]:
    """Candidates for `against_expected`, best first."""

    def contrast(broken: Trial, twin: Trial, at: Sequence[int] = positions) -> TrialSet:
        return compare(name, broken.ending(at), twin.ending(at))

    yield contrast(deviant, expected)
    # After XXXXX alone, Y is rarer and less recent than after XXXXY. So XXXXXY is repeated in place of XXXXX.
    if len(set(deviant.regular[-1])) == 1:
        yield contrast(_lengthen_runs(deviant, expected.regular[-1]), expected)
    if len(set(expected.regular[-1])) == 1:
        yield contrast(deviant, _lengthen_runs(expected, deviant.regular[-1]))
    heard = set(sum(deviant.regular, ()))
    spare = [sound for sound in deviant.opening if sound not in heard.union(deviant.closing)]
    for position, element in zip(positions, deviant.ending(positions), strict=True):
        if element.sound in heard:
            # One of the pattern's sounds is out of place. The twin loops all that came since it was last heard.
            loop = deviant.sounds[element.place - (element.context.lag or 0) : element.place]
            yield contrast(deviant, _looping(deviant, loop, position), [position])
        elif len(spare) >= len(expected.regular):
            # The deviant is a new sound. The twin has another new sound in its place on every repetition.
            blocks = tuple(
                tuple(new if sound == element.sound else sound for sound in block)
                for block, new in zip(expected.regular, spare, strict=False)
            )
            yield contrast(deviant, replace(expected, variant=f"{expected.variant}_new", regular=blocks), [position])


def _after_own_block(trial: Trial) -> Trial:
    """A twin in which every repetition equals the ending, so that the ending is expected."""
    return replace(trial, variant=f"{trial.variant}_expected", regular=(trial.closing,) * len(trial.regular))


def _lengthen_runs(trial: Trial, block: Block) -> Trial:
    """Return a trial of one repeated sound X with its regular block replaced by repetitions of X and then `block`.

    For the block XXXXY, that is XXY XXXXXY XXXXXY. The fifth sound after Y is then X, as the trial's pattern has it,
    but both sounds are as frequent and as recent as after repetitions of XXXXY.
    """
    length, repetitions = len(block), len(trial.regular)
    sounds = ((trial.regular[-1][0], *block) * repetitions)[repetitions:]
    regular = tuple(sounds[start : start + length] for start in range(0, len(sounds), length))
    return replace(trial, variant=f"{trial.variant}_balanced", regular=regular)


def _looping(trial: Trial, loop: Block, start: int) -> Trial:
    """A twin that repeats `loop` from its opening to its end, and begins the loop at position `start` of its ending."""
    length = len(trial.closing)

    def block(offset: int) -> Block:
        """The block that starts `offset` places after the start of the ending."""
        return tuple(loop[(place - start) % len(loop)] for place in range(offset, offset + length))

    regular = tuple(block(offset) for offset in range(-length * len(trial.regular), 0, length))
    return Trial(f"{trial.variant}_expected", trial.opening, regular, block(0))
