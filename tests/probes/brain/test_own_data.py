"""A lab's own responses: missing repeats and voxels, optional labels, and the manual's recipes."""

import re
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
import scipy.io

from ostinato.errors import InputError
from ostinato.probes.brain import lab
from ostinato.probes.brain.jobs import jobs
from ostinato.probes.brain.settings import BrainSettings

MANUAL = Path(__file__).parents[3] / "docs/brain.md"


def subset(arrays, voxels, repeats=slice(None)):
    by_voxel = {key: arrays[key][voxels] for key in ("participant", "roi")}
    return arrays | by_voxel | {"responses": arrays["responses"][:, voxels][:, :, repeats]}


def test_a_voxel_that_is_nan_throughout_is_left_out_by_name(simulate, lab_job):
    model, arrays = simulate()
    arrays["voxel_name"] = np.array([f"G{number + 1}" for number in range(24)])
    others = np.arange(24) != 4
    expected = lab_job(subset(arrays, others) | {"voxel_name": arrays["voxel_name"][others]}).run(model)
    arrays["responses"][:, 4] = np.nan
    result = lab_job(arrays).run(model)
    assert result.metrics == expected.metrics
    assert result.notes[0] == "Left out 1 of 24 voxels of lab.npz, as they are NaN throughout: 4 (G5)."
    for table in ("voxels", "voxel_stages"):
        assert result.tables[table].loc[4, ["voxel", "voxel_name"]].tolist() == [5, "G6"]


def test_each_participant_is_scored_as_if_alone_on_the_repeats_that_they_have(simulate, lab_job):
    # With little noise no stages tie. The draws that break ties depend on the number of voxels.
    model, arrays = simulate(noise=0.3)
    arrays["participant"] = np.resize(["a", "b", "c"], 24)
    recorded = {"a": [0, 1, 2], "b": [0, 2], "c": [1]}
    alone = {
        who: lab_job(subset(arrays, arrays["participant"] == who, repeats)).run(model).tables
        for who, repeats in recorded.items()
    }
    arrays["responses"][:, 1::3, 1] = arrays["responses"][:, 2::3, ::2] = np.nan
    result = lab_job(arrays).run(model)

    for table in ("voxels", "participants", "participant_stages"):
        for who, expected in alone.items():
            found = result.tables[table].query("participant == @who").reset_index(drop=True)
            shared = found.filter(["r2", "r2_uncorrected", "reliability", "best_stage", "rsa"]).dropna(
                axis=1, how="all"
            )
            assert ("r2" in shared) == (who != "c")
            pd.testing.assert_frame_equal(shared, expected[table][shared.columns])
    assert result.tables["voxels"]["repeats"][:3].tolist() == [3, 2, 1]
    r2 = [alone[who]["rois"]["r2"][0] for who in "ab"]
    assert result.metrics["brain/lab/r2"] == pytest.approx(np.mean(r2))
    assert result.metrics["brain/lab/r2_leave_one_out"] == pytest.approx(result.metrics["brain/lab/stage/s1/r2"])
    assert result.notes[0].endswith("repeats: a on 3, b on 2, c on 1.")
    assert "r2 leaves out 8 voxels of these participants: c." in result.notes[1]


@pytest.mark.parametrize("recorded", [[0, 2], [1]])
def test_a_repeat_that_nobody_has_changes_nothing(simulate, lab_job, recorded):
    _, arrays = simulate()
    expected = lab_job(subset(arrays, slice(None), recorded))
    arrays["responses"][:, :, np.setdiff1d(range(3), recorded)] = np.nan
    job = lab_job(arrays)
    assert (job.settings, job.headline) == (expected.settings, expected.headline)


def test_a_repeat_that_lacks_only_some_sounds_and_an_empty_array_are_refused(simulate, lab_job):
    _, arrays = simulate()
    arrays["responses"][1:, 2, 1] = np.nan
    with pytest.raises(InputError, match=r"39 non-finite.*sound1 in voxel or component 2\..*NaN for every sound"):
        lab_job(arrays)
    with pytest.raises(InputError, match="every voxel is NaN throughout"):
        lab_job(arrays | {"responses": np.full((40, 24, 3), np.nan)})


def test_a_participant_whose_missing_repeat_is_zeros_is_named(simulate, lab_job):
    model, arrays = simulate()
    arrays["responses"][:, 16:, 2] = 0
    assert "In lab.npz, no voxel is left of these participants: 2. Fill a repeat" in lab_job(arrays).run(model).notes[1]


def test_every_note_names_its_data_set(simulate, lab_job):
    model, arrays = simulate()
    model.stages["s0"] = model.stages["s0"][:, :2]
    arrays["responses"][:, 16:] = arrays["responses"][:, 0, 1:] = np.nan
    arrays["roi"] = np.array(["small"] + [""] * 23)
    notes = lab_job(arrays).run(model).notes
    assert len(notes) == 7 and all("lab.npz" in note for note in notes)
    assert "r2 leaves out 1 voxel of" in notes[3] and notes[5].endswith("voxels: 0 in ROI small.")


def test_optional_labels_are_counted_and_a_misnamed_one_is_noted(simulate, lab_job):
    model, arrays = simulate()
    for key, counted in (("voxel_name", "24 voxels"), ("category", "40 sounds")):
        with pytest.raises(InputError, match=f"`{key}` has 2 labels for {counted}"):
            lab_job(arrays | {key: np.array(["a", "b"])})
    categories = np.resize(["speech", "music", "n/a"], 40)
    result = lab_job(arrays | {"category": categories, "electrodes": np.arange(24)}).run(model)
    assert result.tables["sounds"]["category"][:3].tolist() == ["speech", "music", ""]
    assert result.notes[-1] == "Ignored in lab.npz: electrodes. The optional arrays are roi, voxel_name, category."


def test_settings_take_paths_as_well_as_strings(simulate, lab_job, release, tmp_path):
    lab_job(simulate()[1])
    hashes = []
    for form in (str, Path):
        settings = BrainSettings(form(release[0]), ["B2021", form(tmp_path / "lab.npz")], form(tmp_path))
        hashes.append([job.settings for job in jobs(settings, need_audio=False)])
    assert len(hashes[0]) == 2 and hashes[0] == hashes[1]


def run_recipe(heading):
    (code,) = re.findall(rf"^### {heading}\n.*?^```python\n(.*?)^```", MANUAL.read_text(), re.DOTALL | re.MULTILINE)
    exec(code, {})
    return lab.read("mylab.npz")


@pytest.mark.parametrize("electrodes", [["G1", "G2", "G10", "D1"], ["G1"]])
def test_the_manuals_recipe_for_matlab(electrodes, simulate, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    _, arrays = simulate(sounds=9, voxels=len(electrodes))
    over_time = np.array([99, 0.5, 1.5, 99])[None, :, None, None] * arrays["responses"].swapaxes(0, 1)[:, None]
    cells = {"sounds": arrays["sounds"], "categories": ["speech", "music", ""] * 3, "electrodes": electrodes}
    variables = {name: np.array(labels, object) for name, labels in cells.items()} | {"responses": over_time}
    scipy.io.savemat("recordings.mat", variables | {"times": [-1, 0, 1, 2]})
    data = run_recipe("From MATLAB")
    np.testing.assert_allclose(data.responses, arrays["responses"])
    assert [data.sounds, data.categories, list(data.labels["voxel_name"])] == list(map(list, cells.values()))

    scipy.io.savemat("recordings.mat", variables | {"times": [-1000, 0, 1000, 2000]})
    with pytest.raises(ValueError, match="milliseconds"):
        run_recipe("From MATLAB")


def test_the_manuals_recipe_for_nifti(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("sounds.txt").write_text("".join(f"sound {number}.wav\n" for number in range(9)))
    betas = np.random.default_rng(0).normal(size=(2, 3, 4, 3, 2, 9))
    atlas = np.zeros((4, 3, 2), np.int16)
    atlas[0, 2, 1], atlas[3, 1, 0] = 2, 1
    for participant, repeats in enumerate((3, 2)):
        (folder := Path(f"sub-0{participant}")).mkdir()
        volumes = {f"betas_{repeat}": betas[participant, repeat] for repeat in range(repeats)} | {"rois": atlas}
        for name, volume in volumes.items():
            nibabel.Nifti1Image(volume, np.eye(4)).to_filename(folder / f"{name}.nii.gz")
    data = run_recipe("From NIfTI")
    assert data.labels[["participant", "roi", "repeats"]].to_numpy().tolist() == [
        ["sub-00", "Lateral", 3],
        ["sub-00", "Primary", 3],
        ["sub-01", "Lateral", 2],
        ["sub-01", "Primary", 2],
    ]
    np.testing.assert_array_equal(data.responses[:, 0], betas[0, :, 0, 2, 1].T)
    np.testing.assert_array_equal(data.responses[:, 3, :2], betas[1, :2, 3, 1, 0].T)


@pytest.mark.parametrize("name", ["times", "Time_ms", "t", "lags"])
@pytest.mark.parametrize("axis", ["second", "third"])
def test_a_time_axis_is_refused_however_short(simulate, lab_job, name, axis):
    _, arrays = simulate(voxels=12, repeats=15)
    if axis == "second":
        arrays |= {"responses": arrays["responses"].swapaxes(1, 2), "participant": "one", "roi": ["A"] * 15}
    with pytest.raises(InputError, match=f"`{name.lower()}` has 15 values, so the {axis} axis seems to be time"):
        lab_job(arrays | {name: np.arange(15) / 10})


def test_times_that_were_averaged_over_are_only_noted(simulate, lab_job):
    model, arrays = simulate(repeats=3)
    notes = lab_job(arrays | {"times": np.arange(15) / 10, "sessions": [1, 2, 3]}).run(model).notes
    assert any("Ignored in lab.npz: times, sessions" in note for note in notes)
