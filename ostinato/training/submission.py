"""Submits a run to SLURM, and reserves its directory so that a conflicting job is refused before it is queued."""

import re
import subprocess
from pathlib import Path

from ostinato.console import console
from ostinato.errors import InputError
from ostinato.locks import wait_for_lock
from ostinato.runs.folder import Run
from ostinato.runs.identity import origin_to_record
from ostinato.runs.records import read_record, write_record
from ostinato.training.setup import OTHER_FOLDER, Setup

# The ids of the run's jobs that were last known to be queued or running.
JOBS_FILE = "slurm.json"
LOCK_FILE = ".submit.lock"
# What sbatch prints, with or without --parsable. For another cluster it adds the name, and squeue won't list that job.
JOB_ID = re.compile(r"^(?:Submitted batch job )?(\d+)$", re.MULTILINE)
SQUEUE_TIMEOUT_SECONDS = 60


def submit_job(setup: Setup, options: list[str], command: list[str]) -> None:
    """Record the run's settings in its directory, then call `sbatch OPTIONS COMMAND`."""
    run = setup.run
    with wait_for_lock(run.path / LOCK_FILE):
        # Another `submit` may have reserved the directory since `setup` was checked.
        run.check(setup.identity, OTHER_FOLDER)
        active_ids = _find_active_jobs(run) or []
        if active_ids and not any(option.startswith(("--dependency", "-d")) for option in options):
            raise InputError(
                f"SLURM job {active_ids[-1]} is already queued or running for {run.path}. End it with `scancel "
                f"{active_ids[-1]}`, add --sbatch=--dependency=afterany:{active_ids[-1]}, or set another run.dir."
            )
        if is_new := not run.record_file.exists():
            details = {"origin": origin_to_record(run, setup.config_file), "split_version": setup.data.split_version}
            run.describe(setup.name, setup.identity, setup.config, **details)
        result = subprocess.run(["sbatch", *options, *command], stdout=subprocess.PIPE, text=True)
        console.print(result.stdout, end="")
        if result.returncode or "--test-only" in options:
            if is_new:
                _remove_reservation(run)
        elif job_id := JOB_ID.search(result.stdout):
            write_record(run.path / JOBS_FILE, job_ids=[*active_ids, job_id[1]])
    if result.returncode:
        raise InputError(
            'sbatch refused the job. Give what your cluster needs with --sbatch="--account=... --time=... --mem=...".'
        )


def release_unstarted_run(directory: Path) -> None:
    """Remove the reservation of a run whose jobs have left the queue, provided that `fit` never started in it."""
    run = Run(directory)
    if (directory / JOBS_FILE).exists():
        with wait_for_lock(directory / LOCK_FILE):
            names = {path.name for path in directory.iterdir()}
            reserved_names = {run.record_file.name, run.config_file.name, JOBS_FILE, LOCK_FILE}
            if names == reserved_names and _find_active_jobs(run) == []:
                _remove_reservation(run)


def _remove_reservation(run: Run) -> None:
    for path in (run.config_file, run.record_file, run.path / JOBS_FILE):
        path.unlink(missing_ok=True)


def _find_active_jobs(run: Run) -> list[str] | None:
    """Return the ids of the run's jobs that are queued or running, or None if squeue gives no answer."""
    if not (run.path / JOBS_FILE).exists():
        return []
    # With --jobs, squeue fails alike for a job that it has forgotten and for a controller that is down.
    command = ["squeue", "--all", "--noheader", "--format=%A"]
    try:
        listed_ids = subprocess.check_output(command, text=True, timeout=SQUEUE_TIMEOUT_SECONDS).split()
    except (OSError, subprocess.SubprocessError):
        return None
    return [job_id for job_id in read_record(run.path / JOBS_FILE)["job_ids"] if job_id in listed_ids]
