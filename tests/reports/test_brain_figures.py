"""The brain figures' numbers, on simulated voxels whose best stages are planted."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
import torch
from nilearn import datasets

from ostinato.config.schema import Config
from ostinato.errors import InputError
from ostinato.probes.brain.datasets import Voxels
from ostinato.probes.brain.fsaverage import MAPPING_FILE, VERTICES
from ostinato.probes.brain.voxels import VoxelAnalysis
from ostinato.probes.jobs import Job
from ostinato.reports.figures import drawing, sections
from ostinato.reports.figures.brain import dimensionality, maps, named_voxels, rdms, relations, scores, surfaces
from ostinato.reports.figures.brain.lateral_view import LateralView
from ostinato.reports.figures.brain.scatter import Axis, Panel, scatter
from ostinato.reports.study import MODEL, Study
from ostinato.runs.folder import Run
from ostinato.runs.results import ResultStore
from tests.reports.layout import layout_faults
from tests.simulated_mapping import write_mapping

JOB = "brain/NH2015"
PLACES = [(0, 0), (0, 2), (2, 0), (2, 2)]
# The stage, of five, that drives each of PLACES.
PLANTED = {"lh": [0, 1, 2, 4], "rh": [4, 4, 3, 0]}
# In the simulated mapping each hemisphere has five vertices: one near each of PLACES, and one off the grid.
FIRST_VERTEX = {"lh": 100, "rh": 50_000}
RUNS = [("clean", 0), ("clean", 1), ("noise", 0), ("noise", 1), ("reversed/$1", 0)]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder, generator = tmp_path_factory.mktemp("planted"), np.random.default_rng(0)
    stages = generator.normal(size=(5, 40, 4))
    rows = [
        (str(who), "Primary" if hemi == "lh" else "Lateral", hemi, x, y, stage)
        for who in range(3)
        for hemi in PLANTED
        for (x, y), stage in zip(PLACES, PLANTED[hemi], strict=True)
    ]
    labels = pd.DataFrame(rows, columns=["participant", "roi", "hemi", "x_ras", "y_ras", "stage"])
    labels = labels.assign(voxel=labels.index, voxel_name=[f"G{number}" for number in labels.index])
    signal = np.column_stack([stages[stage] @ generator.normal(size=4) for stage in labels.pop("stage")])
    responses = signal[:, :, None] + generator.normal(0, 0.2, (*signal.shape, 2))
    data = Voxels([f"s{number}" for number in range(40)], responses, labels, ["speech", "music"] * 20)
    analysis = VoxelAnalysis(data, ["Lateral", "Primary"])

    positions = np.array([[0.3, 0.3], [0.3, 1.7], [1.7, 0.3], [1.7, 1.7], [9, 9]])
    patches = [(positions, FIRST_VERTEX[hemi] + np.arange(5)) for hemi in ("rh", "lh")]
    write_mapping(folder / "fmri/voxel_matrix_for_alex" / MAPPING_FILE, *patches)
    for number, (name, seed) in enumerate(RUNS):
        config, run = Config(), Run(folder / f"runs/run{number}")
        config.run.seed, config.brain.data = seed, str(folder / "fmri")
        run.describe(name, {"run.seed": seed}, config)
        trained = stages[:: -1 if "reversed" in name else 1] + generator.normal(0, 0.1 + number / 20, stages.shape)
        for job, units in ((JOB, trained), (f"permuted/{JOB}", generator.normal(size=stages.shape))):
            result = analysis.evaluate({f"s{index}": each for index, each in enumerate(units)}, torch.device("cpu"))
            result = replace(result, metrics={f"{job}/{key}": value for key, value in result.metrics.items()})
            ResultStore(run, 1, Job(job, {}, None, 0, (f"{job}/r2", f"{job}/rsa"))).write(result, "simulated", 1)
    return [folder / f"runs/run{number}" for number in range(len(RUNS))]


@pytest.fixture(scope="module")
def study(runs):
    return Study.read(runs)


def stored_values(study, metric):
    return np.array([stored.value(metric) for stored in study.final("permuted/" * ("permuted" in metric) + JOB)])


def test_a_planted_map_lands_on_its_vertices_and_hemisphere_without_importing_torch(runs, tmp_path):
    program = "import sys; from ostinato.cli import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", program, "report", runs[4], "--out", tmp_path], check=True)
    listing = pd.read_csv(tmp_path / "best_stage_surface.csv")
    assert set(listing["file"]) == {path.name for path in tmp_path.glob("*.mgh")} and len(listing) == 4
    for hemi, planted in PLANTED.items():
        expected = np.full((VERTICES, 1, 1), np.nan)
        expected[FIRST_VERTEX[hemi] + np.arange(4), 0, 0] = 1 - np.array(planted) / 4  # This run's stages are reversed.
        content = (tmp_path / f"best_stage_surface.1-reversed-1.trained.NH2015.{hemi}.mgh").read_bytes()
        np.testing.assert_array_equal(nibabel.MGHImage.from_bytes(content).get_fdata(), expected)


def test_the_median_over_models_gives_each_group_one_vote(study):
    data = maps.best_stage_by_place(study).query("weights == 'trained' and hemi == 'lh'")
    by_group = data.pivot(index=MODEL, columns=["x_ras", "y_ras"], values="best_stage_position")[PLACES]
    assert by_group.loc["reversed/$1"].tolist() == [1, 0.75, 0.5, 0]
    assert by_group.loc[maps.MEDIAN].tolist() == [0, 0.25, 0.5, 1]


@pytest.mark.parametrize(("hemi", "side", "outwards"), [("lh", "left", -1), ("rh", "right", 1)])
def test_the_picture_shows_the_outer_face_upright_and_facing_the_right_way(hemi, side, outwards):
    rightwards, forwards, upwards = datasets.load_fsaverage("fsaverage5")["inflated"].parts[side].coordinates.T
    view = LateralView(hemi)
    rows, columns = np.nonzero(view.vertex_at >= 0)
    shown = view.vertex_at[rows, columns]
    assert np.corrcoef(columns, outwards * forwards[shown])[0, 1] > 0.99
    assert np.corrcoef(rows, upwards[shown])[0, 1] < -0.99
    most_lateral, most_medial = (outwards * rightwards).argmax(), (outwards * rightwards).argmin()
    overlay = np.full(VERTICES, np.nan, np.float32)
    overlay[[most_lateral, most_medial]] = 1, 0
    picture = view.paint(overlay, maps.COLOUR_SCALE)
    coloured = picture[np.ptp(picture, axis=2) > 0]
    assert len(coloured) and np.allclose(coloured, maps.COLOUR_SCALE.to_rgba(1.0)[:3])


def test_without_the_libraries_the_report_says_what_to_install(study, monkeypatch):
    monkeypatch.setitem(sys.modules, "nilearn", None)
    assert "pip install nibabel nilearn" in surfaces.best_stage_surface(study).data["problem"][0]


def test_the_standard_scatters_pair_the_stored_values(study):
    r2, rsa, permuted = (stored_values(study, name) for name in (f"{JOB}/r2", f"{JOB}/rsa", f"permuted/{JOB}/r2"))
    data = relations.score_against_score(study).data.query("weights == 'trained'").set_index("y_axis")
    np.testing.assert_allclose(data.loc["NH2015: similarity", ["x", "y"]], np.c_[r2, rsa])
    np.testing.assert_allclose(data.loc["NH2015: similarity", "pearson_r"], np.corrcoef(r2, rsa)[0, 1])
    np.testing.assert_allclose(data.loc["NH2015: R², permuted", ["x", "y"]], np.c_[r2, permuted])
    np.testing.assert_allclose(data.loc["NH2015: R², seed 1", ["x", "y"]], r2[:4].reshape(2, 2))

    regions = relations.best_stage_against_primary(study).data
    assert regions.loc[0, ["weights", "x", "y"]].tolist() == ["trained", 0.375, 0.875]
    assert (regions["weights"] == "permuted").sum() == 2 * len(RUNS)
    by_stage = relations.scores_against_dimensionality(study).data.query("weights == 'trained' and stage == 's3'")
    names = ["dimensionality", "r2", "dimensionality_z_scored", "rsa"]
    expected = [stored_values(study, f"{JOB}/stage/s3/{name}") for name in names]
    np.testing.assert_allclose(by_stage[["x", "y"]], np.r_[np.transpose(expected[:2]), np.transpose(expected[2:])])


def test_twin_groups_are_paired_by_seed_and_stage(study):
    metric = f"{JOB}/stage/*/r2"
    exhibit = scatter(study, [Panel(Axis(metric, model="clean"), Axis(metric, model="noise"))])
    points = exhibit.data.query("weights == 'trained' and stage == 's4'")
    np.testing.assert_allclose(points[["x", "y"]], stored_values(study, f"{JOB}/stage/s4/r2")[:4].reshape(2, 2).T)


@pytest.mark.parametrize(
    ("axis", "message"),
    [
        (Axis(f"{JOB}/r2", model="claen"), "Did you mean 'clean'"),
        (Axis(f"{JOB}/R2"), f"No run has the metric {JOB}/R2. The nearest are {JOB}/r2"),
        (Axis(f"{JOB}/r2", seed=7), "fewer than two points"),
    ],
)
def test_a_users_panel_that_cannot_be_drawn_is_refused(study, axis, message):
    with pytest.raises(InputError, match=message):
        scatter(study, [Panel(axis, Axis(f"{JOB}/rsa"))])


def test_the_manuals_scatter(runs, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/brain.md").read_text()
    (code,) = re.findall(r"^### Any metric.*?^```python\n(.*?)^```", manual, re.DOTALL | re.MULTILINE)
    monkeypatch.chdir(runs[0].parents[1])
    exec(code, names := {})
    assert names["exhibit"].data.query("weights == 'trained'").value_counts("x_axis").tolist() == [10, 5]
    assert Path("scatter.pdf").exists()


def test_two_runs_within_participant_errors_give_that_of_their_paired_difference(runs):
    two = Study.read(runs[::4])
    first, second = (stored.table("participants").query("roi == 'all'")["rsa"] for stored in two.final(JOB))
    rows = scores.brain_scores(two).data.query("score == 'NH2015: similarity' and weights == 'trained'")
    np.testing.assert_allclose(rows["sem"], [first.sem(), second.sem()])
    np.testing.assert_allclose(np.hypot(*rows["sem_within"]), (first - second).sem())


def test_names_and_categories_reach_clean_figures(study):
    texts, faults = {}, []
    for make in (named_voxels.named_voxels, rdms.dissimilarity_by_region, surfaces.best_stage_surface):
        with drawing.style():
            figure = make(study).figure
            figure.canvas.mpl_connect("draw_event", lambda e, f=figure: faults.extend(layout_faults(f, e.renderer)))
            texts[make.__name__] = drawing.render(figure, "svg").decode()
    assert not faults
    assert re.search(r">2: G\d+<", texts["named_voxels"])
    assert all(f">{text}<" in texts["dissimilarity_by_region"] for text in ("speech", "music", "Primary", "Lateral"))
    assert ">median over models" in texts["best_stage_surface"]


def test_results_without_dimensionality_are_reported_alone_and_beside_newer_ones(runs, tmp_path):
    old = shutil.copytree(runs[0], tmp_path / "old")
    for path in old.glob("results/*/*/result.json"):
        record = json.loads(path.read_text())
        record["metrics"] = {name: value for name, value in record["metrics"].items() if "dimensionality" not in name}
        path.write_text(json.dumps(record))
    alone = Study.read([old])
    drawn = {make.__name__ for make in sections.BRAIN if make(alone)}
    assert "brain_by_stage" in drawn and not [name for name in drawn if "dimensionality" in name]
    for make in (dimensionality.dimensionality_by_stage, relations.scores_against_dimensionality):
        assert set(make(Study.read([old, runs[1]])).data["run"]) == {"run1"}
