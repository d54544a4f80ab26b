import gc
import re
import subprocess
import sys
import weakref
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import soundfile

from ostinato.cli import VERBS
from ostinato.startup import importing

CLI = Path(__file__).parents[1] / "cli.py"


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.mark.parametrize("enabled", [False, True])
def test_importing_leaves_the_collector_as_it_was_and_its_garbage_collectable(enabled):
    (gc.enable if enabled else gc.disable)()
    try:
        with pytest.raises(ImportError), importing():
            garbage = weakref.ref(Cycle())
            raise ImportError
        assert gc.isenabled() == enabled
    finally:
        gc.enable()
    gc.collect()
    assert garbage() is None


def imported(folder, *arguments):
    command = [sys.executable, "-X", "importtime", CLI, *arguments]
    lines = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip().split(".")[0] for line in lines}


@pytest.mark.parametrize("arguments", [["--help"], []])
def test_help_describes_every_command_without_importing_torch(arguments, tmp_path):
    output = subprocess.run([sys.executable, CLI, *arguments], capture_output=True, text=True, check=True).stdout
    assert [verb for verb in VERBS if not re.search(rf"^\W+{verb} +[A-Z]\S+ \w", output, re.MULTILINE)] == []
    assert "torch" not in imported(tmp_path, *arguments)


@pytest.mark.skipif(not find_spec("triton"), reason="torch has Triton only on Linux")
def test_a_command_that_imported_triton_exits_without_a_report_of_leaks():
    command = [sys.executable, "-c", "import triton.language, ostinato.cli; ostinato.cli.main()", "--version"]
    assert subprocess.run(command, cwd=CLI.parent, capture_output=True, text=True, check=True).stderr == ""


def test_stimuli_needs_no_network_library(tmp_path):
    libraries = imported(tmp_path, "stimuli", "local_global", "--out", "out", "structure.trials=2")
    assert libraries & {"soundfile", "torch", "librosa"} == {"soundfile"}


def test_an_evaluation_that_is_done_loads_no_model_library(tmp_path, cli):
    small = ["trainer.max_steps=1", "structure.trials=2", "data.validation_clips=0", "wandb.mode=disabled"]
    cli("fit", "--config", "demo.yaml", f"run.dir={tmp_path}/run", *small)
    libraries = imported(tmp_path, "eval", "run")
    assert libraries & {"pandas", "transformers", "pytorch_lightning", "sklearn", "librosa"} == {"pandas"}


def test_prepare_needs_no_network_library(tmp_path):
    soundfile.write(tmp_path / "noise.wav", np.random.default_rng(0).uniform(-0.5, 0.5, 48_000), 16_000)
    assert imported(tmp_path, "prepare", "folder", ".", "--out", "shards") & {"av", "torch"} == {"av"}
