"""How often the 95% interval over sounds covers the true value, on simulated data: python -m benchmarks.intervals"""

import argparse

import numpy as np

from ostinato.probes.brain import intervals, statistics
from tests.probes.brain.simulated_sounds import Population, many_stages_and_one

SHARES = (0, 0.15, 0.3, 0.6, 0.9)
TARGETS_PER_SHARE = 4


def components(experiments: int, sounds: int, stages: int, selective: bool) -> None:
    """The true value is the score on thousands of new sounds, at the stage that the training sounds choose."""
    population = Population(np.repeat(SHARES, TARGETS_PER_SHARE), stages, selective)
    truth = population.true_r2(sounds)
    low, high = np.stack([population.component_intervals(sounds) for _ in range(experiments)], axis=1)
    for share in SHARES:
        own = population.shares == share
        _print_coverage(f"components with a true R2 of {truth[own].mean():.2f}", low[:, own], high[:, own], truth[own])
    _print_coverage("all components", low, high, truth)


def one_participant(experiments: int, sounds: int, stages: int, selective: bool) -> None:
    """The true value is the mean score over all experiments. Two equally good models give the tests a null."""
    population = Population(np.linspace(0.3, 0.9, 30), stages, selective)
    # The two models' units mix the causes alike, and differ only in their noise.
    population.mixings[:, :, 1::2] = population.mixings[:, :, ::2]
    pairs = [population.participant_tables(sounds, models=2) for _ in range(experiments)]
    results = [tables for pair in pairs for tables in pair]
    for score in ("r2", "rsa"):
        truth = np.mean([tables["rois"][score].iloc[0] for tables in results])
        low, high = np.transpose([intervals.of_voxels(tables, score) for tables in results])
        _print_coverage(f"one participant with a true {score} of {truth:.2f}", low, high, truth)
        p = np.array([statistics.compare_one_participant(*pair, score).p for pair in pairs])
        print(f"  p < 0.05 in {np.mean(p < 0.05):.1%} of {p.size} tests between equally good models")
    r2, low, high = np.stack([tables["voxels"][["r2", "r2_low", "r2_high"]].T for tables in results], axis=1)
    _print_coverage("single voxels", low, high, r2.mean(axis=0))


def unequal_stages(experiments: int, sounds: int, *_: object) -> None:
    """How often 13 stages seem to beat one that is as good. Half of the experiments have responses that are noise."""
    pairs = (many_stages_and_one(seed, seed % 2, 12, sounds=sounds) for seed in range(experiments))
    p = np.concatenate([statistics.compare_components(*pair, 1000)["p"] for pair in pairs])
    print(f"13 stages against one, components: p < 0.05 in {np.mean(p < 0.05):.1%} of {p.size} tests")
    pairs = (many_stages_and_one(seed, seed % 2, 30, 3, sounds) for seed in range(experiments))
    p = np.array([statistics.compare_one_participant(*pair).p for pair in pairs])
    print(f"13 stages against one, one participant: p < 0.05 in {np.mean(p < 0.05):.1%} of {p.size} tests")


def _print_coverage(label: str, low: np.ndarray, high: np.ndarray, truth: np.ndarray) -> None:
    too_high, too_low = np.mean(low > truth), np.mean(high < truth)
    print(f"{label}: {1 - too_high - too_low:.1%} of {low.size} cover ({too_high:.1%} lie above, {too_low:.1%} below)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experiments", type=int, default=100)
    parser.add_argument("--sounds", type=int, default=165)
    parser.add_argument("--stages", type=int, default=3)
    parser.add_argument("--selective", action="store_true", help="each target responds to a fifth of the sounds")
    parser.add_argument("--only", choices=["components", "one_participant", "unequal_stages"])
    arguments = parser.parse_args()
    for part in (components, one_participant, unequal_stages):
        if arguments.only in (None, part.__name__):
            part(arguments.experiments, arguments.sounds, arguments.stages, arguments.selective)


if __name__ == "__main__":
    main()
