"""A run resumes with the held-out split that it began with."""

import json
from pathlib import Path

import numpy as np
import soundfile

from ostinato.runs.folder import DATA_HASH, Run

SETTINGS = ["data.shards=shards", "evaluation.during_training=false", "wandb.mode=disabled"]


def test_a_run_without_a_split_version_keeps_its_split(fit, cli, monkeypatch):
    Path("sounds").mkdir()
    for index, noise in enumerate(np.random.default_rng(0).normal(0, 0.1, (12, 32_000))):
        soundfile.write(f"sounds/rec{index // 3}_part{index % 3}.wav", noise, 16_000)
    cli("prepare", "folder", "sounds", "--out", "shards")
    with monkeypatch.context() as patch:
        patch.setattr("ostinato.runs.identity.SPLIT_VERSION", 1)
        fit("old", *SETTINGS, "trainer.max_steps=1")
    old, new = Run(Path("old")), Run(Path("new"))
    record = json.loads(old.record_file.read_text())
    del record["split_version"]
    old.record_file.write_text(json.dumps(record))

    printed = fit("old", *SETTINGS, "trainer.max_steps=2")
    assert "resuming at step 1" in printed and "keeps the held-out clips" in printed
    assert "keeps the held-out clips" not in fit("new", *SETTINGS, "trainer.max_steps=1")
    assert (old.record()["split_version"], new.record()["split_version"]) == (1, 2)
    assert old.record()["identity"][DATA_HASH] != new.record()["identity"][DATA_HASH]
