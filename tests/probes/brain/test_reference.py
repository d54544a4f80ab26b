"""Against the authors' code, run on simulated voxels, and on the real components."""

import json

import numpy as np
import pytest

from ostinato.probes.brain import ridge
from ostinato.probes.brain.jobs import jobs
from ostinato.probes.brain.settings import BrainSettings
from ostinato.probes.brain.splits import make_splits


@pytest.fixture(scope="module")
def wav2vec2(materials, given_model):
    stages = dict(np.load(materials / "reference/brain/activations.npz"))
    return given_model(stages.pop("sounds"), stages)


@pytest.mark.parametrize("max_sounds_for_forms", [0, 256])
def test_voxels_equal_the_authors(materials, wav2vec2, monkeypatch, max_sounds_for_forms):
    monkeypatch.setattr(ridge, "_MAX_SOUNDS_FOR_FORMS", max_sounds_for_forms)
    folder = materials / "reference/brain"
    expected, summary = (
        np.load(folder / "expected_voxels.npz"),
        json.loads((folder / "expected_summary.json").read_text()),
    )
    (job,) = jobs(BrainSettings(str(folder / "simulated_release"), ["NH2015"], details=True), need_audio=False)
    result = job.run(wav2vec2)

    assert [split.train.tolist() for split in make_splits(165)] == [
        row.nonzero()[0].tolist() for row in expected["is_train"]
    ]
    assert np.array_equal(result.tables["voxels"]["voxel_id"], expected["voxel_id"])
    for ours, theirs in (("r2", "r2_corrected"), ("r2_uncorrected", "r2")):
        values = result.tables["voxel_splits"][ours].to_numpy().reshape(10, 3, -1).transpose(1, 2, 0)
        assert np.abs(values - expected[theirs])[expected["well_posed"]].max() < 1e-6
    assert result.metrics["brain/NH2015/r2_paper"] == pytest.approx(summary["r2"], abs=0.015)
    assert result.metrics["brain/NH2015/rsa"] == pytest.approx(summary["rsa"], abs=1e-4)
    assert result.metrics["brain/NH2015/rsa_ceiling"] == pytest.approx(summary["rsa_ceiling_spearman"], abs=1e-4)


def test_b2021_is_read_from_a_pandas_1_pickle(materials, wav2vec2):
    (job,) = jobs(BrainSettings(str(materials / "reference/brain/simulated_release/data"), ["B2021"]), need_audio=False)
    result = job.run(wav2vec2)
    assert (len(result.tables["voxels"]), len(result.tables["sounds"])) == (60, 165)
    assert result.tables["voxels"]["roi"][:4].tolist() == ["Primary", "Anterior", "Lateral", "Posterior"]
    assert result.metrics["brain/B2021/r2"] > 0.5


def test_the_real_speech_component_is_predicted_as_published(materials, wav2vec2):
    (job,) = jobs(BrainSettings(str(materials / "data/natural_sounds")))
    assert job.audio_seconds == pytest.approx(330)
    assert job.run(wav2vec2).metrics["brain/NH2015comp/r2_paper/speech"] == pytest.approx(0.85, abs=0.06)
