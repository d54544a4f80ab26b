"""Work that was meant for a GPU never moves to the CPU without a word."""

from pathlib import Path

import pytest
import torch

from ostinato.errors import InputError
from ostinato.hardware import pick_device


@pytest.fixture(autouse=True)
def _no_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for variable in ("CUDA_VISIBLE_DEVICES", "SLURM_GPUS_ON_NODE", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS"):
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture
def gpu_run(fit):
    """A run whose config.yaml says that it was trained on a GPU."""
    fit("run", "trainer.accelerator=cpu", "trainer.max_steps=1", "evaluation.during_training=false")
    config = Path("run/config.yaml")
    assert "accelerator: cpu" in config.read_text()
    config.write_text(config.read_text().replace("accelerator: cpu", "accelerator: gpu"))
    return "run"


@pytest.mark.parametrize("name", ["auto", "gpu"])
@pytest.mark.parametrize("given", [("SLURM_GPUS_ON_NODE", "8"), ("SLURM_JOB_GPUS", "0"), ("SLURM_STEP_GPUS", "0,1")])
def test_gpus_from_slurm_that_torch_cannot_see_are_an_error(monkeypatch, name, given):
    monkeypatch.setenv(*given)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setenv("SLURMD_NODENAME", "node7")
    with pytest.raises(InputError, match=r"SLURM gave this job GPUs.*--exclude=node7.*trainer\.accelerator=cpu"):
        pick_device(name)
    assert pick_device("cpu").type == pick_device(name, dry_run=True).type == "cpu"


@pytest.mark.parametrize(
    "variables",
    [
        pytest.param({"SLURM_JOB_ID": "7"}, id="a job without GPUs"),
        pytest.param({"SLURM_GPUS_ON_NODE": "0"}, id="a node without GPUs"),
        pytest.param({"SLURM_JOB_ID": "7", "SLURM_GPUS": "8"}, id="salloc on a login node"),
        pytest.param({"SLURM_GPUS_ON_NODE": "8", "CUDA_VISIBLE_DEVICES": ""}, id="emptied"),
        pytest.param({"SLURM_GPUS_ON_NODE": "8", "CUDA_VISIBLE_DEVICES": "-1"}, id="hidden"),
    ],
)
def test_auto_takes_the_cpu_where_no_gpu_is_expected(monkeypatch, variables):
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    assert pick_device("auto").type == "cpu"


def test_a_dry_run_needs_no_working_gpu(fit, monkeypatch):
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", "8")
    assert "on cpu" in fit("run", "--dry-run")


def test_eval_keeps_a_gpu_that_was_asked_for_but_not_the_runs_own(cli, gpu_run):
    Path("gpu.yaml").write_text("trainer: {accelerator: gpu}")
    for asked in (["trainer.accelerator=gpu"], ["--config", "gpu.yaml"]):
        with pytest.raises(SystemExit, match="A GPU was asked for"):
            cli("eval", gpu_run, *asked)
    Path("other.yaml").write_text("structure: {experiments: [repeated_tones/cycle5]}")
    assert "on cpu" in cli("eval", gpu_run, "--config", "other.yaml")
