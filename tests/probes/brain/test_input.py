import json
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile

from ostinato.errors import InputError
from ostinato.probes.brain.jobs import jobs
from ostinato.probes.brain.settings import BrainSettings


def replaced(array, index, value):
    array = array.astype(object if isinstance(value, str) else float)
    array[index] = value
    return array.astype(type(value))


def write_sounds(folder, names, suffix=".wav"):
    folder.mkdir(exist_ok=True)
    for number, name in enumerate(names):
        soundfile.write(folder / f"{name}{suffix}", np.sin(np.arange(800) * (number + 1)) / 2, 8000)


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("sounds", lambda a: replaced(a, 3, "sound7.WAV"), "sound7 more than once"),
        ("sounds", lambda a: replaced(a, 3, " "), "sound 3 has no name"),
        ("sounds", lambda a: a[:-1], r"call for \(39, 24, repeats\)"),
        ("sounds", lambda a: a[:4], "at least 8"),
        ("sounds", lambda a: a.astype(object), "dtype=str"),
        ("responses", lambda a: a.swapaxes(0, 1), r"shape \(24, 40, 3\).*sounds x voxels x repeats"),
        ("responses", lambda a: a.swapaxes(1, 2), r"shape \(40, 3, 24\)"),
        ("responses", lambda a: a[:, :, :0], "shape"),
        ("responses", lambda a: a.astype(str), "real numbers"),
        ("responses", lambda a: replaced(a, (5, 2, 1), np.inf), "1 non-finite.*sound5 in voxel or component 2"),
        ("responses", lambda a: replaced(a, (..., 2), 0.0), "empty repeats"),
        ("participant", lambda a: replaced(a, 4, np.nan), "voxel 4 has no `participant`"),
        ("roi", lambda a: a[1:], "23 labels for 24 voxels"),
        ("roi", lambda a: replaced(a, 2, "primary"), "both 'Primary' and 'primary'"),
        ("roi", lambda a: replaced(a, 2, "all"), "called 'all'"),
    ],
)
def test_a_bad_array_is_refused_by_name(simulate, lab_job, key, change, message):
    _, arrays = simulate()
    with pytest.raises(InputError, match=message):
        lab_job(arrays | {key: change(arrays[key])})


@pytest.mark.parametrize(("old", "new", "message"), [("roi", "rois", "mean 'roi'"), ("participant", "x", "lacks part")])
def test_a_misnamed_array_is_refused(simulate, lab_job, old, new, message):
    _, arrays = simulate()
    arrays[new] = arrays.pop(old)
    with pytest.raises(InputError, match=message):
        lab_job(arrays)


@pytest.mark.parametrize("kept_bytes", [0, 2000])
def test_a_cut_off_file_is_refused(simulate, lab_job, tmp_path, kept_bytes):
    lab_job(simulate()[1])
    path = tmp_path / "lab.npz"
    path.write_bytes(path.read_bytes()[:kept_bytes])
    with pytest.raises(InputError, match=r"not a whole \.npz"):
        jobs(BrainSettings(datasets=[str(path)]))


def test_too_many_sounds_are_refused_before_the_responses_are_read(simulate, lab_job):
    lab_job(simulate(sounds=2000)[1])
    with pytest.raises(InputError, match="2,001 sounds, and the limit is 2,000"):
        lab_job(simulate(sounds=2001)[1] | {"responses": np.array([{"never": "read"}])})


def test_too_many_matrices_are_refused_until_fewer_rois_are_chosen(simulate, lab_job):
    arrays = simulate(sounds=2000, voxels=240, repeats=1)[1] | {"roi": np.arange(240)}
    with pytest.raises(InputError, match=r"240 ROIs, would take 4\.1 GB.*brain\.rois"):
        lab_job(arrays)
    assert lab_job(arrays, rois=["7"]).settings["rois"] == ["7"]


def test_a_file_saved_another_way_is_the_same_job(simulate, lab_job):
    _, arrays = simulate()
    arrays["roi"][3] = ""
    other = {
        "Sounds": np.char.add(arrays["sounds"], ".WAV  ").astype(bytes)[:, None],
        "responses": np.asfortranarray(arrays["responses"]).astype(">f8"),
        "participant": arrays["participant"].astype(float)[None],
        "ROI": replaced(arrays["roi"], 3, "nan"),
        "scanner": np.array([{"never": "read"}]),
    }
    assert lab_job(other).settings == lab_job(arrays).settings


def test_a_constant_voxel_is_named_and_shifts_no_row(simulate, lab_job):
    model, arrays = simulate()
    expected = lab_job(arrays).run(model).tables["voxel_stages"].drop(index=4).reset_index(drop=True)
    arrays["responses"][:, 4] = 0.1
    result = lab_job(arrays).run(model)
    pd.testing.assert_frame_equal(result.tables["voxel_stages"], expected)
    assert result.tables["voxels"].loc[4, ["voxel", "roi"]].tolist() == [5, "Lateral"]
    assert "Left out 1 of 24 voxels" in result.notes[0]
    assert result.notes[0].endswith(": 4.")


def test_non_finite_activations_are_refused_by_stage_and_sound(simulate, lab_job):
    model, arrays = simulate()
    model.stages["s2"][7, 0] = np.nan
    with pytest.raises(InputError, match=r"Stage s2 of given is not finite for sound7\.wav"):
        lab_job(arrays).run(model)


def test_rois_can_be_chosen_but_not_invented(simulate, lab_job):
    model, arrays = simulate()
    assert lab_job(arrays, rois=["lateral"]).run(model).tables["rois"]["roi"].tolist() == ["all", "Lateral"]
    with pytest.raises(InputError, match="Did you mean 'Primary'"):
        lab_job(arrays, rois=["Primery"])


def test_sounds_are_found_by_name_and_hashed_by_content(simulate, lab_job, tmp_path):
    model, arrays = simulate(sounds=8)
    write_sounds(tmp_path / "sounds", arrays["sounds"], ".FLAC")
    job = lab_job(arrays, need_audio=True)
    assert job.audio_seconds == pytest.approx(0.8)
    assert job.run(model).metrics == lab_job(arrays).run(model).metrics

    moved = (tmp_path / "sounds").rename(tmp_path / "moved")
    assert lab_job(arrays, need_audio=True, sounds=str(moved)).settings == job.settings
    write_sounds(moved, ["sound3"], ".FLAC")
    assert lab_job(arrays, need_audio=True, sounds=str(moved)).settings != job.settings
    assert str(tmp_path) not in json.dumps(job.settings)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda file: file.unlink(), r"lacks 1 of the 8 sounds: sound3\. Set brain\.sounds"),
        (lambda file: shutil.copy(file, file.with_suffix(".flac")), "Keep one"),
        (lambda file: file.write_bytes(b"text"), r"sound3\.wav is unusable \(can't be decoded"),
    ],
)
def test_a_bad_sound_is_refused_before_any_model_runs(simulate, lab_job, tmp_path, spoil, message):
    _, arrays = simulate(sounds=8)
    write_sounds(tmp_path, arrays["sounds"])
    spoil(tmp_path / "sound3.wav")
    with pytest.raises(InputError, match=message):
        lab_job(arrays, need_audio=True)


def test_the_release_is_matched_by_name_and_heard_once(release):
    folder, model = release
    nh2015, b2021, components = (job.run(model) for job in jobs(BrainSettings(str(folder.parent)), need_audio=False))
    assert model.passes == 1
    assert nh2015.metrics["brain/NH2015/r2"] > 0.9
    assert list(b2021.metrics.values()) == list(nh2015.metrics.values())
    assert nh2015.tables["voxels"]["voxel"].tolist() == list(range(1, 13))
    uncorrected = nh2015.tables["voxels"]["r2_uncorrected"]
    assert components.metrics["brain/NH2015comp/r2/music"] == pytest.approx(uncorrected[1])
    assert components.tables["predictions"]["category"].equals(components.tables["predictions"]["sound"])


def test_unset_datasets_take_what_is_there_and_say_so(release):
    folder, model = release
    shutil.rmtree(folder / "neural/NH2015")
    shutil.rmtree(folder / "neural/B2021")
    (job,) = jobs(BrainSettings(str(folder)), need_audio=False)
    assert "holds NH2015comp but not NH2015, B2021" in job.run(model).notes[0]
    with pytest.raises(InputError, match=r"B2021.* is missing.*download fmri --out data/fmri"):
        jobs(BrainSettings(str(folder), ["B2021"]), need_audio=False)


def test_no_data_means_no_jobs():
    assert jobs(BrainSettings()) == jobs(BrainSettings("nowhere", [])) == []


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data": None, "datasets": ["NH2015"]}, "download fmri --out data/fmri"),
        ({"data": "nowhere"}, "brain.data=nowhere.*download fmri"),
        ({"datasets": ["NH2016"]}, "Did you mean 'NH2015'"),
        ({"datasets": ["B2021", "b2021"]}, "B2021 twice"),
        ({"datasets": ["NH2015.npz"]}, "Rename the file"),
        ({"datasets": ["nowhere.npz"]}, "is not a file"),
        ({}, "lacks 165 of the 165 sounds.*download fmri"),
    ],
)
def test_bad_settings_are_refused(release, settings, message):
    with pytest.raises(InputError, match=message):
        jobs(BrainSettings(**{"data": str(release[0])} | settings))


def test_every_cut_off_file_of_the_release_is_refused_by_name(release):
    folder, _ = release
    for file in set(folder.rglob("*.*")) - {folder / "neural/NH2015comp/df_roi_meta.pkl"}:
        whole = file.read_bytes()
        for kept_bytes in (0, 20, len(whole) // 2):
            file.write_bytes(whole[:kept_bytes])
            with pytest.raises(InputError, match=file.name):
                jobs(BrainSettings(str(folder)), need_audio=False)
        file.write_bytes(whole)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame[::-1], "rows are not the voxels"),
        (lambda frame: frame.replace("Primary", "A1"), "ROI 'A1'"),
    ],
)
def test_labels_that_do_not_fit_the_voxels_are_refused(release, change, message):
    path = release[0] / "neural/B2021/df_roi_meta.pkl"
    path.write_bytes(pickle.dumps(change(pd.read_pickle(path))))
    with pytest.raises(InputError, match=message):
        jobs(BrainSettings(str(release[0])), need_audio=False)


def test_a_sound_that_nh2015_lacks_is_refused(release):
    path = release[0] / "neural/NH2015/neural_stim_meta.npy"
    listed = np.load(path)
    listed[0][0] = b"other.wav"
    np.save(path, listed)
    with pytest.raises(InputError, match="differ in the sounds other, sound0"):
        jobs(BrainSettings(str(release[0]), ["NH2015comp"]), need_audio=False)


def test_one_participant_may_be_given_in_a_list(simulate, lab_job):
    _, arrays = simulate()
    assert lab_job(arrays | {"participant": ["a"]}).settings == lab_job(arrays | {"participant": ["a"] * 24}).settings


def test_stated_repeats_must_fit_the_third_axis(simulate, lab_job):
    _, arrays = simulate(repeats=4)
    with pytest.raises(InputError, match="x 4 repeats, but `repeats` holds 3"):
        lab_job(arrays | {"repeats": 3})
    assert lab_job(arrays | {"repeats": [3, 4, 4]}).settings == lab_job(arrays).settings
    averaged = arrays | {"responses": arrays["responses"].mean(axis=2)}
    assert lab_job(averaged | {"repeats": 4}).settings == lab_job(averaged).settings


def test_a_long_third_axis_is_read_as_repeats_only_if_the_file_says_so(simulate, lab_job):
    model, arrays = simulate(repeats=300)
    for stated in ({}, {"repeats": 3}):
        with pytest.raises(InputError, match=r"40 sounds x 24 voxels x 300 repeats.*time.*repeats=300"):
            lab_job(arrays | stated)
    assert lab_job(arrays | {"repeats": 300}).name == "brain/lab"
    assert lab_job(simulate()[1]).run(model).notes == ["lab.npz was read as 40 sounds x 24 voxels x 3 repeats."]
