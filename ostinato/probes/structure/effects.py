"""A protocol's measures on one model, with their intervals over trials."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from itertools import chain
from math import nan
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ostinato.models.abilities import Abilities
from ostinato.models.base import Model
from ostinato.models.inference import ElementScores, InferenceOptions
from ostinato.models.observers import OBSERVERS
from ostinato.models.stimulus import Stimulus
from ostinato.probes.jobs import InParts, Result
from ostinato.probes.structure.detection import TRIAL_COUNT_SUFFIX
from ostinato.probes.structure.protocols import Protocol
from ostinato.probes.structure.statistics import d_prime, interval
from ostinato.probes.structure.trials import Element, Measure, Trial, TrialSet


class _Request(NamedTuple):
    """A trial to score, the number of its draw, and a mask of the elements to score in it."""

    trial: Trial
    number: int
    wanted: NDArray[np.bool_]


def inference_options(protocol: Protocol) -> InferenceOptions:
    settings = protocol.settings
    return InferenceOptions(
        settings.precision, protocol.standardize, protocol.future_visible, settings.batch_frames, settings.negatives
    )


def elements_to_score(draw: TrialSet, controls: bool) -> dict[Trial, NDArray[np.bool_]]:
    """For each trial, a mask of the elements that the effects need, or that the controls need if `controls`."""
    masks = {trial: np.zeros(len(trial.sounds), bool) for trial in draw.trials}
    if controls:
        # The figures show the main trial's whole curve.
        masks[draw.trials[0]][:] = True
    for measure in draw.measures:
        if measure.control == controls:
            for trial, place in measure.elements():
                masks[trial][place] = True
    return {trial: mask for trial, mask in masks.items() if mask.any()}


def in_parts(protocol: Protocol, controls: bool, count: int) -> InParts:
    """The work of measuring a protocol's effects or its controls, split into `count` parts that ranks can share."""
    draws_by_part = [numbers.tolist() for numbers in np.array_split(range(protocol.settings.trials), count)]
    parts = [partial(_score_draws, protocol, controls, numbers) for numbers in draws_by_part]
    return InParts(parts, partial(_summarize, protocol, controls, draws_by_part))


def _requests(protocol: Protocol, controls: bool, numbers: list[int]) -> list[_Request]:
    requests = [
        _Request(trial, number, wanted)
        for number in numbers
        for trial, wanted in elements_to_score(protocol.draws[number], controls).items()
    ]
    # Trials of one variant and delay have the same timing and want much the same elements, so they batch well.
    return sorted(requests, key=lambda request: (request.trial.variant, protocol.delay(request.number)))


def _score_draws(protocol: Protocol, controls: bool, numbers: list[int], model: Model) -> list[ElementScores]:
    stimuli = (_stimulus(protocol, request, model.abilities) for request in _requests(protocol, controls, numbers))
    return model.surprise(stimuli, inference_options(protocol))


def _stimulus(protocol: Protocol, request: _Request, abilities: Abilities) -> Stimulus:
    """A trial as this model hears it.

    wav2vec2 normalises its encoder's channels over the whole sound. A tone would therefore be another target in the
    block where it is rare, which gave an untrained model 1.9 nats in an oddball. So a block that is drawn by a rule is
    followed by its control block, and the other way round. That tail is hidden from the transformer and gives no
    negatives. It only makes the normalisation the same for both blocks.
    """
    trial, number, wanted = request
    stimulus = protocol.stimulus(trial, number, wanted, with_sound=abilities.reads_audio)
    if not protocol.rule or abilities.is_causal or not abilities.reads_audio:
        return stimulus
    (other,) = (each for each in protocol.draws[number].trials if each is not trial)
    return replace(stimulus, waveform=np.concatenate([stimulus.waveform, protocol.stimulus(other, number).waveform]))


def _summarize(
    protocol: Protocol, controls: bool, draws_by_part: list[list[int]], scores_by_part: list[list[ElementScores]]
) -> Result:
    """Join the parts' scores into metrics, tables and notes."""
    requests = [request for numbers in draws_by_part for request in _requests(protocol, controls, numbers)]
    scores = dict(zip((request.trial for request in requests), chain(*scores_by_part), strict=True))
    surprises = {trial: scores[trial].surprise for trial in scores}

    designed = _measures_by_name(protocol, controls)
    by_name = {name: [_with_equal_levels(each, scores) for each in measures] for name, measures in designed.items()}
    values = {name: [measure.value(surprises) for measure in measures] for name, measures in by_name.items()}
    metrics: dict[str, float] = {}
    for name, per_draw in values.items():
        metrics[name], metrics[f"{name}_low"], metrics[f"{name}_high"] = interval(per_draw)
        metrics[f"{name}{TRIAL_COUNT_SUFFIX}"] = int(np.count_nonzero(~np.isnan(per_draw)))
        if name.endswith("effect"):
            scored = [measure for measure, value in zip(by_name[name], per_draw, strict=True) if not np.isnan(value)]
            metrics |= {f"{name}_{observer}": value for observer, value in _score_observers(protocol, scored).items()}
    for suffix in ("", "_paper"):
        if deviants := by_name.get(f"deviant/effect{suffix}"):
            metrics[f"deviant/d_prime{suffix}"] = d_prime(deviants, surprises)
    if protocol.rule:
        metrics["d_prime"] = d_prime(by_name["effect"], surprises)

    surprise = np.concatenate([scores[trial].surprise[wanted] for trial, _, wanted in requests])
    left_out = np.concatenate([scores[trial].left_out[wanted] for trial, _, wanted in requests])
    if not controls:
        metrics["negatives_left_out"] = float(left_out.mean())
    rows = [(name, number, value) for name, per_draw in values.items() for number, value in enumerate(per_draw)]
    notes = []
    for name, measures in designed.items():
        trial_count = metrics[f"{name}{TRIAL_COUNT_SUFFIX}"]
        if sum(measure.has_pairs for measure in measures) < 2:
            notes.append(
                f"{name} has no value: its two sides have no sound in common after the same sound and at the same "
                f"{'place' if protocol.rule else 'lag'}."
            )
        elif trial_count < len(measures):
            notes.append(
                f"{name} {'has no value' if trial_count < 2 else 'rests on fewer trials'}: only {trial_count} of the "
                f"{len(measures)} trials had a pair to compare."
            )
    if protocol.rule:
        kept, every = (sum(len(measure.plus) for measure in each["effect"]) for each in (by_name, designed))
        if kept < every:
            notes.append(
                f"effect leaves out {every - kept} of {every} pairs. The model hears a level relative to the last "
                "seconds, and their sound had another level for it in each block."
            )
    return Result(
        {f"structure/{protocol.name}/{name}": value for name, value in metrics.items()},
        {"curves": _curves(scores), "trials": pd.DataFrame(rows, columns=["measure", "trial", "value"])},
        [*protocol.alphabet.notes, *(f"{protocol.name}: {note}" for note in notes + missing_notes(surprise, left_out))],
    )


def _score_observers(protocol: Protocol, measures: list[Measure]) -> dict[str, float]:
    """Return each observer's mean over `measures`, which are those that the model's effect comes from."""
    rows = []
    for measure in measures:
        # `plus` identifies the draw, and the pairs that `_with_equal_levels` has kept.
        key = (measure.name, *measure.plus)
        if key not in protocol.observer_values:
            trials = {element.trial for element in measure.elements()}
            protocol.observer_values[key] = [
                measure.value({trial: observer().sequence_surprise(trial.sounds) for trial in trials})
                for observer in OBSERVERS.values()
            ]
        rows.append(protocol.observer_values[key])
    if len(rows) < 2:
        return dict.fromkeys(OBSERVERS, nan)
    return dict(zip(OBSERVERS, np.mean(rows, axis=0).tolist(), strict=True))


def _measures_by_name(protocol: Protocol, controls: bool) -> dict[str, list[Measure]]:
    """The effects or the controls, each as a list with one measure for each draw."""
    by_name = defaultdict(list)
    for draw in protocol.draws:
        for measure in draw.measures:
            if measure.control == controls:
                by_name[measure.name].append(measure)
    return by_name


def _with_equal_levels(measure: Measure, scores: dict[Trial, ElementScores]) -> Measure:
    """A measure that pairs elements by place, without the pairs whose sound the model heard at two different levels.

    Such a pair has two different targets. Their surprise differs by nats for a model that has learned no structure.
    """
    if not measure.by_place:
        return measure

    def levels(element: Element) -> bytes | None:
        heard = scores[element.trial].levels
        return None if heard is None else heard[element.place]

    pairs = [pair for pair in zip(measure.plus, measure.minus, strict=True) if levels(pair[0]) == levels(pair[1])]
    if len(pairs) == len(measure.plus):
        return measure
    return replace(measure, plus=[plus for plus, _ in pairs], minus=[minus for _, minus in pairs])


def missing_notes(surprise: NDArray[np.float64], left_out: NDArray[np.float64]) -> list[str]:
    """Why elements that were scored have no value."""
    no_negative = (left_out >= 1) | np.isnan(left_out)
    causes = {
        "no negative differs from their target, as when the codebook has collapsed": no_negative,
        "the model's output isn't finite; if its weights are, use precision 32": np.isnan(surprise) & ~no_negative,
    }
    return [f"{hit.sum()} of {len(hit)} elements have no value: {cause}." for cause, hit in causes.items() if hit.any()]


def _curves(scores: dict[Trial, ElementScores]) -> pd.DataFrame:
    """Surprise by variant and element, over the trials in which the element was scored."""
    by_variant: dict[str, list[Trial]] = defaultdict(list)
    for trial in scores:
        by_variant[trial.variant].append(trial)
    curves = []
    for variant, trials in by_variant.items():
        values = pd.DataFrame(np.stack([scores[trial].surprise for trial in trials]))
        curve = pd.DataFrame(trials[0].labels(), columns=["block", "repetition", "position"])
        curve.insert(0, "element", curve.index)
        curve.insert(0, "variant", variant)
        curves.append(curve.assign(surprise=values.mean(), sd=values.std(), trials=values.count()))
    return pd.concat(curves).query("trials > 0").reset_index(drop=True)
