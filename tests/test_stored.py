"""What a release stored must open whole in every later one."""

import shutil
from pathlib import Path

import pandas as pd
import pytest


@pytest.mark.parametrize("stored", sorted((Path(__file__).parent / "stored").iterdir()), ids=lambda path: path.name)
def test_stored_shards_and_runs_still_work(stored, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(stored, tmp_path / "copy"))
    before = pd.read_csv("run/metrics.csv")

    assert "older method" in cli("report", "run", "--out", "report") + Path("report/report.html").read_text()
    assert len(pd.read_csv("report/surprise_curves.csv"))

    # In a cycle, format 1's effect was the paper's measure.
    cli("eval", "run", "--out", "again")
    old = before[before["metric"].str.startswith("structure/")]
    paper = old[old["metric"].str.contains("/effect")].replace({"metric": {"/effect": "/effect_paper"}}, regex=True)
    both = pd.read_csv("again/metrics.csv").merge(paper, on=["step", "metric"])
    assert len(both) == len(paper) > 0
    assert both["value_x"].tolist() == pytest.approx(both["value_y"].tolist(), abs=1e-3)

    assert "resuming at step 1" in cli("fit", "--config", "run/config.yaml", "trainer.max_steps=2")
    after = pd.read_csv("run/metrics.csv")
    assert set(after.query("metric == 'structure/repeated_tones/cycle5/effect'")["step"]) == {0, 1, 2}
    kept = after[(after["step"] <= 1) & ~after["metric"].str.match("structure/|baseline/")]
    kept = kept.replace({"metric": {r"^variant/\w+/": ""}}, regex=True).sort_values(
        ["step", "metric"], ignore_index=True
    )
    pd.testing.assert_frame_equal(kept, before)
    assert not Path("run/set-aside").exists()
