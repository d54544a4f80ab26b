"""The console, the report and W&B say which observers each effect goes beyond."""

import re
from html import unescape
from unittest.mock import MagicMock

import pandas as pd
import wandb

ADAPTATION = "none (adaptation: unigram passes too)"
EXPERIMENTS = "structure.experiments=[oddball/frequency,repeated_tones/cycle5,local_global/local_deviant]"


def test_an_oddball_that_unigram_passes_is_reported_as_adaptation(cli, tmp_path, monkeypatch):
    client = MagicMock(summary={}, tags=(), resumed=False)
    monkeypatch.setattr(wandb, "init", lambda **_: client)
    printed = cli(
        "eval", "transitions", EXPERIMENTS, "structure.battery=[]", "structure.trials=4", "--out", tmp_path / "run"
    )

    assert re.search(r"oddball/frequency/effect .*\] +4 +detected, not timed; adaptation suffices", printed)
    assert re.search(rf"oddball/frequency +5\.00 +2\.\d\d +2\.\d\d +{re.escape(ADAPTATION)}", printed)

    table = pd.read_csv(tmp_path / "run/report/emergence_times.csv", index_col="ability", keep_default_na=False)
    expected = {
        "oddball/frequency": ADAPTATION,
        "repeated_tones/cycle5": "memoryless, unigram",
        "local_global/local_deviant": "",
    }
    assert table["goes_beyond"].to_dict() == expected
    assert (table["trials"] == 4).all()
    page = unescape((tmp_path / "run/report/report.html").read_text())
    assert "(oddball/frequency), adaptation suffices: the unigram observer" in page

    for path, text in expected.items():
        assert client.summary[f"structure/{path}/effect_goes_beyond"] == (text or "not detected")
