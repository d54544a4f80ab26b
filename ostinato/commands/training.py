"""The verbs that pretrain."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

from ostinato.errors import InputError
from ostinato.startup import importing
from ostinato.training import api

SBATCH_FILE = Path(__file__).parents[1] / "training" / "fit.sbatch"
MAIN_FILE = Path(__file__).parents[1] / "__main__.py"
PAPER_NODES = PAPER_DEVICES = "8"
# Rank 0 of a base model holds about 6 GB on the host.
GIGABYTES_PER_TASK = 16


def fit(*overrides: str, config: str, dry_run: bool = False) -> None:
    """Train a model, and evaluate it at each checkpoint. The same command again resumes.

    Parameters
    ----------
    overrides
        Settings as key=value, such as run.seed=1 or model.layers=3.
    config
        A YAML file, or a packaged one. Without any data: demo.yaml, demo-causal.yaml or demo-supervised.yaml.
        Pretraining: speech.yaml, music.yaml, environment.yaml or mixed.yaml. Supervised: word.yaml, speaker.yaml,
        events.yaml, genre.yaml or multitask.yaml.
    dry_run
        Make the start-up checks and print the plan, without a GPU and without creating the run.
    """
    api.fit(config, *overrides, dry_run=dry_run)


def check(*overrides: str, config: str | None = None) -> None:
    """Test this machine against the CPU's values, and predict a run's hours, memory and disk. Needs no data.

    Start it as you will start fit: alone, or under srun or torchrun.

    Parameters
    ----------
    overrides
        Settings as key=value, as for fit.
    config
        The run to predict; by default the paper's. With this option, too little disk for the run is a failure.
    """
    from ostinato.training.naming import load_run_config

    _, settings, _ = load_run_config(config or "paper.yaml", overrides, claims_folder=False)

    with importing():
        from ostinato.checks.machine import check_machine

    check_machine(settings, require_disk=config is not None)


def submit(*overrides: str, config: str, sbatch: str = "") -> None:
    """Check a run, then submit it to SLURM as a job that requeues itself until it is done.

    Parameters
    ----------
    overrides
        Settings as key=value. trainer.num_nodes and trainer.devices size the job; the default is 8 x 8 GPUs.
    config
        As for fit.
    sbatch
        Options for sbatch, such as --sbatch="--account=lab --time=20:00:00". The job asks for 16 GB of memory a
        task, unless these include --mem, --mem-per-cpu or --mem-per-gpu.
    """
    from ostinato.training.naming import load_run_config

    own_options = _split_options(sbatch)
    name, settings, config_file = load_run_config(config, overrides)
    if not shutil.which("sbatch"):
        raise InputError("sbatch is not on the PATH. Run this on a login node of a SLURM cluster, or use fit.")
    trainer = settings.trainer
    trainer.num_nodes = trainer.num_nodes.replace("auto", PAPER_NODES)
    trainer.devices = trainer.devices.replace("auto", PAPER_DEVICES)
    if trainer.accelerator == "auto":
        trainer.accelerator = "gpu"

    with importing():
        from ostinato.training.setup import check_and_announce, set_up
        from ostinato.training.submission import release_unstarted_run, submit_job

    release_unstarted_run(Path(str(settings.run.dir)))
    setup = set_up(name, settings, dry_run=True, config_file=config_file)
    check_and_announce(setup)
    options = [f"--job-name={name}", f"--nodes={trainer.num_nodes}", f"--ntasks-per-node={trainer.devices}"]
    if trainer.accelerator != "cpu":
        options.append(f"--gres=gpu:{trainer.devices}")
        # A node whose GPUs don't work must end the job, rather than train on its CPUs.
        others = [override for override in overrides if override.partition("=")[0] != "trainer.accelerator"]
        overrides = (*others, "trainer.accelerator=gpu")
    if not _sets_memory(own_options):
        options.append(f"--mem={GIGABYTES_PER_TASK * int(trainer.devices)}G")
    command = [sys.executable, str(MAIN_FILE), "fit", "--config", config, *overrides]
    submit_job(setup, [*options, *own_options], [str(SBATCH_FILE), *command])


def _split_options(sbatch: str) -> list[str]:
    try:
        return shlex.split(sbatch)
    except ValueError:
        raise InputError(
            f"--sbatch has a quote that is never closed, or ends in a backslash: {sbatch}\n"
            "Close the quote, or put a backslash before a character that is meant literally."
        ) from None


def _sets_memory(options: list[str]) -> bool:
    """Whether the user has chosen the job's memory. sbatch refuses two kinds of memory option at once."""
    in_options = any(re.match(r"--mem($|=|-per-)", option) for option in options)
    return in_options or any(os.environ.get(f"SBATCH_MEM_PER_{unit}") for unit in ("NODE", "CPU", "GPU"))
