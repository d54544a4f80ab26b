"""`submit` and its batch script, with stand-ins for SLURM's commands."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import ostinato
from ostinato.commands.training import SBATCH_FILE
from ostinato.config.loading import load_config
from ostinato.config.schema import TrainerSettings
from ostinato.datamodules.index import SPLIT_VERSION
from ostinato.errors import InputError
from ostinato.runs.identity import get_split_version
from ostinato.training.launch import find_layout

PACKAGE = Path(ostinato.__file__).parent
ONE_CPU = ("trainer.accelerator=cpu", "trainer.num_nodes=1", "trainer.devices=1")
TWO_GPUS = ("trainer.num_nodes=1", "trainer.devices=2")
# Parts of what `scontrol show job` prints in SLURM 22.05. A site without pre-emption has no PreemptTime.
RUNNING = "JobState=RUNNING Reason=None PreemptEligibleTime=2025-01-02T14:25:10 PreemptTime=None"
NO_PREEMPTION = "JobState=RUNNING Reason=None"
PREEMPTED = RUNNING.replace("PreemptTime=None", "PreemptTime=2025-01-02T14:25:15")
CANCELLED = RUNNING.replace("RUNNING", "COMPLETING")
PREEMPTED_THEN_CANCELLED = PREEMPTED.replace("RUNNING", "COMPLETING")


@pytest.fixture
def slurm(monkeypatch):
    """Puts shell scripts on the PATH; each notes its arguments in a file of its own name."""
    Path("bin").mkdir()
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}:{os.environ['PATH']}")
    for unit in ("NODE", "CPU", "GPU"):
        monkeypatch.delenv(f"SBATCH_MEM_PER_{unit}", raising=False)

    def install(**scripts):
        for name, body in scripts.items():
            Path("bin", name).write_text(f'#!/bin/bash\nprintf "%s\\n" "$@" > {name}\n{body}\n')
            Path("bin", name).chmod(0o755)

    return install


@pytest.fixture
def submit(cli, tiny, slurm):
    """Submits the tiny config, and returns sbatch's options and the job's command."""
    slurm(sbatch="")

    def run(*arguments):
        cli("submit", "--config", tiny, *arguments)
        given = Path("sbatch").read_text().splitlines()
        script = given.index(str(SBATCH_FILE))
        return given[:script], given[script + 1 :]

    return run


@pytest.fixture
def batch_script(slurm):
    """Runs fit.sbatch with tasks that end in `status`, and returns whether it requeued the job."""

    def run(status, record=RUNNING, warned=False):
        warning = "kill -USR1 $PPID; until [ -e scancel ]; do /bin/sleep 0.01; done; " if warned else ""
        scontrol = f'case "$*" in "show job 7") echo "{record}";; "requeue 7") touch requeued;; esac'
        slurm(srun=f"{warning}exit {status}", scancel="", scontrol=scontrol, sleep="exit 1")
        variables = os.environ | {"SLURM_JOB_ID": "7", "SLURM_CPUS_PER_TASK": "4"}
        assert subprocess.run(["bash", SBATCH_FILE, "true"], env=variables, timeout=30).returncode == status
        return Path("requeued").exists()

    return run


def test_submit_sizes_the_job_and_passes_text_as_text(submit, tiny):
    odd = "run.dir=my runs/$(touch made)"
    options, command = submit("data.batch_clips=256", odd, "--sbatch=--account=lab --comment='two words'")
    size = ["--job-name=tiny", "--nodes=8", "--ntasks-per-node=8", "--gres=gpu:8", "--mem=128G"]
    assert options == [*size, "--account=lab", "--comment=two words"]
    program = [sys.executable, str(PACKAGE / "__main__.py")]
    assert command == [*program, "fit", "--config", str(tiny), "data.batch_clips=256", odd, "trainer.accelerator=gpu"]
    assert not Path("made").exists()


@pytest.mark.parametrize("typed", ["auto", "gpu", "cuda"])
def test_a_job_that_asks_for_gpus_must_use_them(submit, typed):
    options, command = submit(f"trainer.accelerator={typed}", *TWO_GPUS)
    assert "--gres=gpu:2" in options
    assert [word for word in command if "accelerator=" in word] == ["trainer.accelerator=gpu"]


def test_the_submitted_command_trains(submit, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["the_callers_script.py"])
    options, command = submit(*ONE_CPU, "run.dir=run", "trainer.max_steps=1", "evaluation.during_training=false")
    assert options == ["--job-name=tiny", "--nodes=1", "--ntasks-per-node=1", "--mem=16G"]
    subprocess.run(command, check=True, timeout=600)
    assert Path("run/checkpoints/step-000001/model.safetensors").exists()


def test_the_job_runs_the_copy_of_the_package_that_submitted_it():
    for copy in ("submitter", "other"):
        Path(copy, "ostinato").mkdir(parents=True)
        Path(copy, "ostinato/__init__.py").touch()
        Path(copy, "ostinato/cli.py").write_text(f"import wave\ndef main(): print('{copy}')")
    shutil.copy(PACKAGE / "__main__.py", "submitter/ostinato")
    Path("submitter/ostinato/wave.py").write_text("raise SystemExit('A module of ours hid a standard one.')")
    command = [sys.executable, Path("submitter/ostinato/__main__.py").absolute()]
    variables = os.environ | {"PYTHONPATH": str(Path("other").absolute())}
    assert subprocess.check_output(command, cwd="other", env=variables, text=True) == "submitter\n"


@pytest.mark.parametrize("own", ["--mem=0", "--mem 64G", "--mem-per-cpu=2G", "--mem-per-gpu 20G"])
def test_the_users_memory_option_replaces_ours(submit, own):
    options, _ = submit(*TWO_GPUS, f"--sbatch={own}")
    assert options[4:] == own.split()
    assert "#SBATCH --mem" not in SBATCH_FILE.read_text()


def test_only_an_amount_of_memory_replaces_ours(submit, monkeypatch):
    assert submit(*TWO_GPUS, "--sbatch=--mem-bind=local")[0][4:] == ["--mem=32G", "--mem-bind=local"]
    monkeypatch.setenv("SBATCH_MEM_PER_GPU", "20G")
    assert submit(*TWO_GPUS)[0][4:] == []


def test_a_run_that_would_fail_is_not_submitted(submit):
    with pytest.raises(SystemExit, match="mask_span_frames"):
        submit(*TWO_GPUS, "objective.mask_span_frames=1000")
    assert not Path("sbatch").exists()


@pytest.fixture
def submit_with_id(submit, slurm):
    """Submits jobs that get the id 41, and that squeue lists as queued."""
    slurm(sbatch="echo Submitted batch job 41", squeue="echo 7; echo 41")
    return lambda *arguments: submit(*ONE_CPU, "run.dir=run", *arguments)


def test_a_queued_run_is_refused_to_other_settings(submit_with_id, fit):
    submit_with_id()
    Path("sbatch").unlink()
    for start in (submit_with_id, lambda override: fit("run", override)):
        with pytest.raises(SystemExit, match=r"model.layers: \d there, 7 here"):
            start("model.layers=7")
    assert not Path("sbatch").exists()


def test_a_queued_run_gets_the_current_split(submit_with_id):
    submit_with_id()
    assert get_split_version(load_config([], ["run.dir=run"])) == SPLIT_VERSION


def test_a_second_job_for_a_run_must_depend_on_the_first(submit_with_id):
    submit_with_id()
    with pytest.raises(SystemExit, match=r"job 41 .*scancel 41"):
        submit_with_id("trainer.max_steps=5")
    assert submit_with_id("--sbatch=--dependency=afterany:41")[0][-1] == "--dependency=afterany:41"


def test_a_job_that_was_cancelled_in_the_queue_frees_its_run_directory(submit_with_id, slurm):
    submit_with_id()
    slurm(squeue="exit 1")
    with pytest.raises(SystemExit, match="made with other settings"):
        submit_with_id("model.layers=7")
    slurm(squeue="echo 7")
    assert "model.layers=7" in submit_with_id("model.layers=7")[1]


def test_a_run_that_has_trained_keeps_its_directory_after_its_job(submit_with_id, slurm, fit):
    submit_with_id()
    fit("run", "trainer.max_steps=1", "evaluation.during_training=false")
    slurm(squeue="")
    with pytest.raises(SystemExit, match="made with other settings"):
        submit_with_id("model.layers=7")
    assert submit_with_id()[1][-1] == "run.dir=run"


def test_a_job_that_was_not_queued_reserves_nothing(submit_with_id, slurm):
    submit_with_id("--sbatch=--test-only")
    slurm(sbatch="exit 1")
    with pytest.raises(SystemExit, match="sbatch refused"):
        submit_with_id("model.layers=7")
    assert not Path("run/run.json").exists()


def test_a_lone_quote_is_refused_before_the_start_up_checks(submit):
    with pytest.raises(SystemExit, match="--sbatch has a quote that is never closed"):
        submit("data.shards=missing", "--sbatch=--comment=it's")


@pytest.mark.parametrize(("status", "requeued"), [(75, True), (137, True), (0, False), (1, False)])
def test_the_time_limit_requeues_an_unfinished_run(batch_script, status, requeued):
    assert batch_script(status, warned=True) == requeued


@pytest.mark.parametrize(("status", "requeued"), [(143, True), (137, True), (0, False), (1, False)])
def test_preemption_requeues_an_unfinished_run(batch_script, status, requeued):
    assert batch_script(status, PREEMPTED) == requeued


@pytest.mark.parametrize("record", [RUNNING, NO_PREEMPTION, ""])
@pytest.mark.parametrize("status", [0, 1, 137, 143])
def test_a_job_that_ends_for_another_reason_is_not_requeued(batch_script, status, record):
    assert not batch_script(status, record)


@pytest.mark.parametrize("record", [CANCELLED, PREEMPTED_THEN_CANCELLED])
@pytest.mark.parametrize("warned", [False, True])
def test_a_cancelled_job_is_never_requeued(batch_script, record, warned):
    assert not batch_script(143, record, warned)


def test_srun_waits_for_rank_0_without_a_limit(batch_script):
    batch_script(0)
    assert Path("srun").read_text().split() == ["--kill-on-bad-exit", "--wait=0", "--cpus-per-task=4", "true"]


def test_the_layout_comes_from_srun(monkeypatch):
    for name, value in {"STEP_NUM_TASKS": 64, "NTASKS": 64, "NTASKS_PER_NODE": 8, "NNODES": 8}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    layout = find_layout(TrainerSettings(), torch.device("cpu"))
    assert (layout.devices, layout.nodes, layout.environment.auto_requeue) == (8, 8, False)
    with pytest.raises(InputError, match="srun started 8"):
        find_layout(TrainerSettings(devices="4"), torch.device("cpu"))
