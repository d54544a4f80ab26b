"""A simulated population of sounds, from which whole experiments can be drawn again and again."""

import numpy as np
import pandas as pd
import torch

from ostinato.probes.brain import components, intervals, selection
from ostinato.probes.brain.datasets import Components, Voxels
from ostinato.probes.brain.encoding import predict
from ostinato.probes.brain.splits import Split
from ostinato.probes.brain.voxels import VoxelAnalysis

CAUSES, UNITS = 6, 40
CPU = torch.device("cpu")


def many_stages_and_one(seed, signal, targets, repeats=0, sounds=165):
    """The tables of a model with 13 stages and of a model with one. All the stages are equally good."""
    generator, names = np.random.default_rng(seed), [f"sound{number}" for number in range(sounds)]
    causes = generator.normal(size=(sounds, CAUSES))
    driven = signal * causes @ generator.normal(size=(CAUSES, targets)) / np.sqrt(CAUSES)
    stages = [
        np.c_[causes + generator.normal(0, 0.8, causes.shape), generator.normal(size=(sounds, 20))] for _ in range(14)
    ]
    models = [{f"s{number}": units for number, units in enumerate(own)} for own in (stages[:13], stages[13:])]
    if not repeats:
        data = Components(names, driven + generator.normal(0, 0.7, driven.shape), list(map(str, range(targets))), names)
        return [components.evaluate(data, model, CPU).tables for model in models]
    responses = driven[:, :, None] + generator.normal(0, 1.2, (sounds, targets, repeats))
    labels = pd.DataFrame({"voxel": range(targets), "participant": "one", "roi": None})
    analysis = VoxelAnalysis(Voxels(names, responses, labels, names), [])
    return [analysis.evaluate(model, CPU).tables for model in models]


class Population:
    """Each sound has six hidden causes. Every stage and every target mixes them with noise of its own.

    `shares` gives the share of each target's variance that comes from the causes. With 0, nothing can be predicted.
    `selective` causes are 1 for a fifth of the sounds and 0 for the rest, as a response to speech or music nearly is.
    Each target then follows a single cause.
    """

    def __init__(self, shares, stages=3, selective=False, seed=0):
        self.selective = selective
        self.generator = np.random.default_rng(seed)
        self.shares = np.asarray(shares, float)
        self.mixings = self.generator.normal(size=(stages, CAUSES, UNITS))
        weights = self.generator.normal(size=(CAUSES, len(shares)))
        if selective:
            weights = np.eye(CAUSES)[:, np.arange(len(shares)) % CAUSES]
        self.weights = weights / np.linalg.norm(weights, axis=0) * np.sqrt(self.shares)

    def draw(self, sounds):
        """The stages' activations, and the responses as sounds x targets."""
        normal = self.generator.normal
        causes = normal(size=(sounds, CAUSES))
        if self.selective:
            causes = (self.generator.random(causes.shape) < 0.2) / np.sqrt(0.2 * 0.8)
        stages = {
            f"s{number}": causes @ mixing + normal(0, 1.5 + number / 2, (sounds, UNITS))
            for number, mixing in enumerate(self.mixings)
        }
        return stages, causes @ self.weights + normal(size=(sounds, len(self.shares))) * np.sqrt(1 - self.shares)

    def true_r2(self, sounds, fits=40, new_sounds=600):
        """The median r^2 on new sounds of fits to half an experiment's sounds, at the stage that those choose."""
        train = (sounds + 1) // 2
        split, scores = Split(np.arange(train), train + np.arange(new_sounds)), []
        for _ in range(fits):
            stages, responses = self.draw(train + new_sounds)
            r2, _, choice = predict(list(stages.values()), responses, [split], CPU)
            scores.append(r2[0, choice[0], np.arange(len(self.shares))])
        return np.where(self.shares > 0, selection.capped_median(np.array(scores)), 0)

    def component_intervals(self, sounds):
        """One experiment's intervals, as (low, high) x targets."""
        stages, responses = self.draw(sounds)
        names = [f"sound{number}" for number in range(sounds)]
        data = Components(names, responses, [f"c{number}" for number in range(len(self.shares))], names)
        tables = components.evaluate(data, stages, CPU).tables
        return intervals.of_components(tables).to_numpy().T

    def participant_tables(self, sounds, models=1):
        """One experiment on one participant with three noisy repeats. Each model has its own share of the units."""
        stages, responses = self.draw(sounds)
        repeats = responses[:, :, None] + self.generator.normal(size=(*responses.shape, 3))
        labels = pd.DataFrame({"voxel": range(len(self.shares)), "participant": "one", "roi": None})
        names = [f"sound{number}" for number in range(sounds)]
        analysis = VoxelAnalysis(Voxels(names, repeats, labels, names), [])
        return [
            analysis.evaluate({name: units[:, model::models] for name, units in stages.items()}, CPU).tables
            for model in range(models)
        ]
