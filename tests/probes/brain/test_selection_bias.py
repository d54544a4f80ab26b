"""A model whose stages are noise scores 0, however many stages it has to choose from."""

import numpy as np
import pandas as pd
import pytest

from ostinato.probes.brain import components
from ostinato.probes.brain.datasets import Components, Voxels
from ostinato.probes.brain.voxels import VoxelAnalysis
from tests.probes.brain.simulated_sounds import CPU

SOUNDS = [f"sound{index}" for index in range(165)]


def make_noise_stages(stage_count, generator):
    return {f"s{index}": generator.normal(size=(len(SOUNDS), 96)) for index in range(stage_count)}


def evaluate_voxels(responses, stages):
    voxels = np.arange(responses.shape[1])
    labels = pd.DataFrame({"voxel": voxels, "participant": voxels * 4 // len(voxels), "roi": "Primary"})
    return VoxelAnalysis(Voxels(SOUNDS, responses, labels), ["Primary"]).evaluate(stages, CPU).metrics


@pytest.mark.parametrize("stage_count", [1, 13, 50])
def test_voxel_scores_on_noise_are_zero(stage_count):
    generator = np.random.default_rng(0)
    metrics = evaluate_voxels(generator.normal(size=(len(SOUNDS), 120, 3)), make_noise_stages(stage_count, generator))
    for name in ("r2", "roi/Primary/r2", "r2_uncorrected", "r2_leave_one_out", "rsa"):
        assert abs(metrics[name]) < 0.02, name
    assert (metrics["r2_paper"] > 0.1) == (stage_count > 1)


@pytest.mark.parametrize("stage_count", [1, 13, 50])
def test_component_scores_on_noise_are_zero(stage_count):
    generator = np.random.default_rng(0)
    data = Components(SOUNDS, generator.normal(size=(len(SOUNDS), 6)), list("abcdef"), SOUNDS)
    metrics = components.evaluate(data, make_noise_stages(stage_count, generator), CPU).metrics
    assert metrics["r2"] < 0.02 and metrics["r2"] <= metrics["r2_paper"]


def test_a_response_that_all_participants_share_gives_noise_stages_no_advantage():
    """Other participants hear the same test sounds, so the paper's choice of stage is not independent of them."""
    generator, rows = np.random.default_rng(0), []
    for _ in range(4):
        responses = generator.normal(size=(len(SOUNDS), 1, 1)) + generator.normal(size=(len(SOUNDS), 12, 2))
        rows.append(evaluate_voxels(responses, make_noise_stages(13, generator)))
    means = pd.DataFrame(rows).mean()
    assert means["r2_leave_one_out"] < means["r2_leave_one_out_paper"] / 2
