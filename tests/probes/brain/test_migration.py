"""Brain results that an earlier version stored, when `r2` was the paper's score.

result-format-1/ holds simulated inputs, and in run/ what commit b0c8405 wrote for them. Never regenerate it.
"""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ostinato.probes.brain import migration, statistics
from ostinato.reports import caveats, findings
from ostinato.reports.figures.brain import components, estimates, named_voxels, scores
from ostinato.reports.study import Study
from ostinato.runs.folder import Run
from ostinato.runs.metrics import MetricsFile
from ostinato.runs.results import StoredTables

DATASETS = ["brain.data=fmri", "brain.datasets=[NH2015comp,group.npz,single.npz]", "wandb.mode=disabled"]
EVAL = ["eval", "activations.npz", "--only", "brain", *DATASETS, "--out"]
RESULTS = Path("run/results/step-000000")


@pytest.fixture(autouse=True)
def stored_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("result-format-1"), tmp_path / "copy"))
    # Drawing is slow, and the figures are checked without it.
    monkeypatch.setattr("ostinato.reports.closing.write_report", lambda *_: None)


def read_metrics(directory):
    return MetricsFile(Run(Path(directory))).table().set_index("metric")["value"]


def read_result_files():
    return {path: path.read_bytes() for path in RESULTS.rglob("*") if path.is_file()}


def remove_nested_scores():
    """Reduce the results to what version 0.1.0 stored: no nested score, interval or resample."""
    (RESULTS / "brain.single/sound_resamples.parquet").unlink()
    for path in RESULTS.glob("*/*.parquet"):
        pd.read_parquet(path).filter(regex="(?<!_low)(?<!_high)(?<!_nested)$").to_parquet(path)
    for path in RESULTS.glob("*/result.json"):
        record = json.loads(path.read_text())
        metrics = {name: value for name, value in record["metrics"].items() if not re.search("_(low|high|nest)", name)}
        path.write_text(json.dumps(record | {"metrics": metrics}))


def test_every_stored_value_is_shown_under_its_new_name():
    before, after = pd.read_csv("run/metrics.csv", index_col="metric")["value"], read_metrics("run")
    renamed = {
        "group/r2": "group/r2_paper",
        "group/r2_nested": "group/r2",
        "group/r2_low": "group/r2_paper_low",
        "group/roi/Primary/r2": "group/roi/Primary/r2_paper",
        "group/r2_uncorrected": "group/r2_uncorrected_paper",
        "group/r2_leave_one_out": "group/r2_leave_one_out_paper",
        "group/stage/layer_1/r2": "group/stage/layer_1/r2",
        "single/r2_uncorrected_nested": "single/r2_uncorrected",
        "NH2015comp/r2/music": "NH2015comp/r2_paper/music",
        "NH2015comp/r2_high/music": "NH2015comp/r2_paper_high/music",
    }
    for old, new in renamed.items():
        assert after[f"brain/{new}"] == pytest.approx(before[f"brain/{old}"], abs=1e-12)
    assert all(np.isclose(after, value, rtol=0, atol=1e-12).any() for value in before.dropna())
    assert "brain/group/r2_uncorrected" not in after


def test_migrated_results_equal_a_new_evaluation(cli):
    cli(*EVAL, "new")
    migrated, new = read_metrics("run"), read_metrics("new")
    pd.testing.assert_series_equal(migrated, new[migrated.index], atol=1e-6, rtol=0)
    assert set(new.index) - set(migrated.index) == {
        "brain/group/r2_uncorrected",
        "brain/group/r2_leave_one_out",
        "brain/single/r2_uncorrected_leave_one_out",
    }
    migrated_run, new_run = (Study.read([Path(name)]).runs[0] for name in ("run", "new"))
    for job, by_step in migrated_run.jobs.items():
        for name, table in by_step[0].tables.items():
            expected = new_run.jobs[job][0].tables[name][table.columns]
            if name == "voxels" and job == "brain/single":
                # The stored lower end is reused. It is lower than today's only where the paper's score is.
                is_gain = table["r2_uncorrected_paper"] >= table["r2_uncorrected"]
                assert (table["r2_uncorrected_low"] <= expected["r2_uncorrected_low"] + 1e-6).all() and is_gain.any()
                table, expected = table[is_gain], expected[is_gain]
            pd.testing.assert_frame_equal(table, expected, atol=1e-6, rtol=0, obj=f"{job} {name}")


def test_stored_results_count_as_done_and_stay_unchanged(cli):
    files, nested = read_result_files(), pd.read_csv("run/metrics.csv", index_col="metric")["value"]
    output = cli(*EVAL, "run")
    assert read_result_files() == files and "older method" not in output and "Already stored: 3 results" in output
    assert re.search(rf"brain/group/r2 +{nested['brain/group/r2_nested']:.3f}", output)


def test_results_without_a_nested_score_are_the_older_method_until_evaluated_again(cli):
    remove_nested_scores()
    study, old = Study.read([Path("run")]), read_metrics("run")
    assert "older method (method 0)" in caveats.warnings(study)[0]
    assert not old.filter(regex=r"^brain/\w+/(roi/\w+/)?r2(_uncorrected)?(/\w+)?$").size
    assert "On group, the paper's R² is 0.59" in " ".join(*findings.by_model(study).values())
    assert estimates.final_scores(study)["value"].notna().all()
    for make in (scores.brain_by_stage, components.component_predictions, named_voxels.named_voxels):
        assert len(make(study).data)
    files = read_result_files()
    cli(*EVAL, "run")
    new = read_metrics("run")
    assert new["brain/group/r2"] < new["brain/group/r2_paper"] == pytest.approx(old["brain/group/r2_paper"])
    assert files.items() < read_result_files().items() and not Path("run/set-aside").exists()


def test_a_result_whose_tables_were_deleted_keeps_the_papers_score():
    for path in RESULTS.glob("brain.NH2015comp/*.parquet"):
        path.unlink()
    assert read_metrics("run").filter(regex="r2_paper/music").item() == pytest.approx(0.708, abs=0.001)


def test_comparisons_of_tables_read_from_disk_use_the_nested_score():
    table = pd.read_parquet(RESULTS / "brain.group/participants.parquet")
    other = table.assign(r2=table["r2"] - 0.3, r2_nested=table["r2_nested"] - 0.1)
    assert statistics.compare_participants(table, other).difference == pytest.approx(0.1)

    stored = StoredTables(RESULTS / "brain.NH2015comp")
    three_tables = {name: stored[name] for name in ("draws", "predictions", "split_predictions")}
    assert statistics.compare_components(three_tables, stored, 100)["difference"].abs().max() < 1e-6


def test_resamples_that_were_capped_give_no_interval():
    stored = dict(StoredTables(RESULTS / "brain.single"))
    stored["rois"] = stored["rois"].assign(r2_uncorrected=1.0, r2_uncorrected_nested=0.8)
    stored["sound_resamples"] = stored["sound_resamples"].assign(r2_uncorrected=np.linspace(0.8, 1.2, 400).clip(max=1))
    assert migration.migrate_tables(stored)["sound_resamples"]["r2_uncorrected"].isna().all()
