"""Which observers a detected effect goes beyond: one rule for the console, the report, W&B and `ostinato.effects`."""

from collections.abc import Mapping
from math import isnan, nan
from typing import NamedTuple

# The observers that are scored on every effect's own trials, as the metric MEASURE_OBSERVER.
OBSERVER_NAMES = ("memoryless", "unigram", "transitions")
# These two need no knowledge of the order of sounds beyond the last one.
ADAPTATION_OBSERVERS = ("memoryless", "unigram")
TRIAL_COUNT_SUFFIX = "_trials"
# The metrics with these suffixes describe the measure whose name they extend.
DETAIL_SUFFIXES = ("_low", "_high", TRIAL_COUNT_SUFFIX, *(f"_{name}" for name in OBSERVER_NAMES))


class ObserverComparison(NamedTuple):
    """The observers that a detected effect goes `beyond`, and those `passing` the threshold themselves."""

    beyond: tuple[str, ...]
    passing: tuple[str, ...]

    @property
    def is_adaptation(self) -> bool:
        """Whether adaptation to the last sound, or to frequent sounds, suffices for the effect."""
        return any(name in self.passing for name in ADAPTATION_OBSERVERS)

    def describe(self) -> str:
        """Return the observers that the effect goes beyond, and any that shows that adaptation suffices."""
        if not (self.beyond or self.passing):
            return ""
        text = "all three" if len(self.beyond) == len(OBSERVER_NAMES) else ", ".join(self.beyond) or "none"
        if not self.is_adaptation:
            return text
        return f"{text} (adaptation: {'unigram' if 'unigram' in self.passing else 'memoryless'} passes too)"


def compare_with_observers(observer_effects: Mapping[str, float], minimum: float) -> ObserverComparison:
    """Classify the observers by their effects on a measure's trials, given the threshold `minimum` in nats.

    An observer passes if its mean effect is above `minimum`. Its interval is not used, since few trials would then
    make a model go beyond every observer. An observer whose effect is NaN was not scored, and is in neither group.
    """
    scored = [name for name in OBSERVER_NAMES if not isnan(observer_effects[name])]
    passing = tuple(name for name in scored if observer_effects[name] > minimum)
    return ObserverComparison(tuple(name for name in scored if name not in passing), passing)


def describe_goes_beyond(metrics: Mapping[str, float], name: str, minimum: float) -> str:
    """Return the observers that the measure `name` goes beyond, or nothing unless it is detected.

    metrics: one checkpoint's values by their full names.
    """
    if not metrics.get(f"{name}_low", nan) > minimum:
        return ""
    observer_effects = {observer: metrics.get(f"{name}_{observer}", nan) for observer in OBSERVER_NAMES}
    return compare_with_observers(observer_effects, minimum).describe()
