"""Decoding by layer: how well a linear classifier tells a deviant sound from a standard, given a layer's activity.

In the paper's design, a deviant and its standard have different endings, so the last few sounds give the label away.
Each of those sequences therefore has a crossed twin with the same ending and the opposite label: its regular block has
the flipped sound in every repetition. `accuracy` is over all four sequences, and `accuracy_paper` over the paper's two.
"""

from dataclasses import dataclass
from itertools import product
from math import nan

import numpy as np
import pandas as pd
from numpy.random import Generator
from numpy.typing import NDArray

from ostinato.errors import InputError
from ostinato.models.base import Model
from ostinato.probes.jobs import Result
from ostinato.probes.structure.blocks import flip, pick, sample, spell
from ostinato.probes.structure.detection import TRIAL_COUNT_SUFFIX
from ostinato.probes.structure.effects import inference_options
from ostinato.probes.structure.experiments import PATTERNS
from ostinato.probes.structure.protocols import Protocol
from ostinato.probes.structure.trials import Block, Element, Trial

# Sequences come in fours: a standard and a deviant for training, and both with A and B exchanged for testing.
SEQUENCE_MULTIPLE = 4 * len(PATTERNS)
# A pattern has a best layer only if its accuracy is above chance at this level, corrected for the number of layers.
ALPHA = 0.05


@dataclass(frozen=True)
class Example:
    """One element to classify, with its label and whether it is in the test set."""

    pattern: str
    element: Element
    deviant: bool
    test: bool
    crossed: bool
    """Whether it is a crossed twin, which the paper's design lacks."""
    group: int
    """Examples of one pattern and group share their sounds and the flipped position. Groups are independent."""


def examples(rng: Generator, by_register: list[int], repetitions: int, count: int) -> list[Example]:
    """Return `count` examples, half of them for testing, and a crossed twin for each.

    `by_register` lists the low sounds, then the high.
    A test sequence is a training sequence with A and B exchanged, so a sound's identity can't help the classifier.
    """
    half = len(by_register) // 2
    registers = [sample(rng, by_register[:half]), sample(rng, by_register[half:])]
    # In training, half of each register plays A and the other half plays B.
    plays_a = [register[: half // 2] for register in registers]
    plays_b = [register[half // 2 :] for register in registers]
    result = []
    for name, (pattern, positions) in PATTERNS.items():
        a_positions = [position for position in positions if pattern[position] == "A"]
        b_positions = [position for position in positions if pattern[position] == "B"]
        for index in range(count // SEQUENCE_MULTIPLE):
            # A pair serves twice, with an A and then a B replaced, so that each sound is a deviant as often as not.
            replaces_a = index % 2 == 0
            if replaces_a:
                register = index // 2 % 2
                pair = (pick(rng, plays_a[register]), pick(rng, plays_b[1 - register]))
            position = pick(rng, a_positions if replaces_a or not b_positions else b_positions)
            other_sounds = sample(rng, set(by_register) - set(pair), 14)
            opening = sample(rng, (*pair, *other_sounds))
            for test, cast in ((False, pair), (True, pair[::-1])):
                block = spell(pattern, cast)
                repeated_blocks = (block, _make_crossed_block(block, position, cast))
                for repeated, ending in product(repeated_blocks, (block, flip(block, position, cast))):
                    (element,) = Trial("decoding", opening, (repeated,) * repetitions, ending).ending([position])
                    is_deviant = ending[position] != repeated[position]
                    result.append(Example(name, element, is_deviant, test, repeated != block, index))
    return result


def _make_crossed_block(block: Block, position: int, pair: Block) -> Block:
    """Return `block` with the sound at `position` flipped, and with each sound as frequent as before.

    The next other sound, counted cyclically, is flipped too. Otherwise a deviant would always be a rarer sound than
    its standard, which adaptation alone can tell. A block of one sound has no other to flip.
    """
    crossed = flip(block, position, pair)
    later = [*range(position + 1, len(block)), *range(position)]
    other = next((index for index in later if block[index] != block[position]), None)
    return crossed if other is None else flip(crossed, other, pair)


def classify(features: NDArray[np.float32], labelled: list[Example]) -> pd.DataFrame:
    """Fit one classifier per layer, and return whether each test example is classified correctly.

    features: examples x layers x width. The result has the index (pattern, group) and a column for each layer.
    """
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    deviant = np.array([example.deviant for example in labelled])
    test = np.array([example.test for example in labelled])
    correct = {}
    for layer in range(features.shape[1]):
        classifier = make_pipeline(StandardScaler(), LogisticRegression(max_iter=2000))
        classifier.fit(features[~test, layer].astype(np.float64), deviant[~test])
        correct[layer] = classifier.predict(features[test, layer]) == deviant[test]
    groups = [(example.pattern, example.group) for example in labelled if example.test]
    return pd.DataFrame(correct, index=pd.MultiIndex.from_tuples(groups, names=["pattern", "group"]))


def estimate_best_accuracy(correct: pd.DataFrame) -> float:
    """Return one pattern's accuracy, with each group scored at the layer that is best on the other groups.

    The maximum over layers would be above chance for any features.
    """
    by_group = correct.groupby("group").mean().to_numpy()
    best_layers = (by_group.sum(axis=0) - by_group).argmax(axis=1)
    return float(by_group[np.arange(len(by_group)), best_layers].mean())


def find_best_layer(correct: pd.DataFrame) -> float:
    """Return the earliest layer with one pattern's highest accuracy, or NaN if that accuracy may be chance."""
    from scipy.stats import binom

    counts = correct.sum().to_numpy()
    return float(counts.argmax()) if binom.sf(counts.max() - 1, len(correct), 0.5) * len(counts) < ALPHA else nan


def summarize(features: NDArray[np.float32], labelled: list[Example], path: str) -> Result:
    """Return each pattern's metrics under `path`, and the table of accuracies by pattern and layer."""
    in_paper = [index for index, example in enumerate(labelled) if not example.crossed]
    correct = classify(features, labelled)
    correct_paper = classify(features[in_paper], [labelled[index] for index in in_paper])
    metrics, rows = {}, []
    for name in PATTERNS:
        own, paper = correct.xs(name), correct_paper.xs(name).mean()
        metrics[f"{path}/{name}/best_accuracy"] = estimate_best_accuracy(own)
        metrics[f"{path}/{name}/best_accuracy{TRIAL_COUNT_SUFFIX}"] = len(own)
        metrics[f"{path}/{name}/earliest_best_layer"] = find_best_layer(own)
        metrics[f"{path}/{name}/best_accuracy_paper"] = float(paper.max())
        metrics[f"{path}/{name}/earliest_best_layer_paper"] = float(paper.argmax())
        rows += [(name, layer, accuracy, paper[layer]) for layer, accuracy in own.mean().items()]
    return Result(metrics, {"decoding": pd.DataFrame(rows, columns=["pattern", "layer", "accuracy", "accuracy_paper"])})


def evaluate(protocol: Protocol, path: str, model: Model) -> Result:
    """Each pattern's best accuracy and layer. The `algebraic` protocol gives the alphabet, the gap and the switches."""
    rng = np.random.default_rng(protocol.seed(0))
    sounds = range(len(protocol.alphabet.names))
    # Only tones are ordered from low to high. For other sounds, two random halves stand for the registers.
    by_register = list(sample(rng, sounds) if protocol.alphabet.files else sounds)
    labelled = examples(rng, by_register, protocol.repetitions, protocol.settings.decoding_sequences)
    elements = (example.element for example in labelled)
    stimuli = (protocol.stimulus(trial, 0, np.arange(len(trial.sounds)) == place) for trial, place in elements)
    features = model.element_activity(stimuli, inference_options(protocol))
    if not np.isfinite(features).all():
        raise InputError(f"{model.name}'s activity isn't finite. If its weights are, set structure.precision=32.")
    return summarize(features, labelled, path)
