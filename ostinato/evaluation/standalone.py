"""`ostinato eval`: evaluation outside training, over the checkpoints of a target."""

from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from pkgutil import resolve_name
from time import sleep

import torch

from ostinato.config.schema import Config
from ostinato.console import console
from ostinato.errors import InputError, unknown
from ostinato.evaluation.hub_fingerprints import recognise
from ostinato.evaluation.plan import Plan, check_full_steps, make_plan, probe_jobs, probes_for
from ostinato.evaluation.precision import with_precision
from ostinato.evaluation.results_folder import claimed, follow_rewind, results_folder
from ostinato.evaluation.runner import Evaluator
from ostinato.evaluation.targets import Target, open_target
from ostinato.hardware import pick_device
from ostinato.locks import is_locked
from ostinato.models.abilities import Abilities
from ostinato.models.loading import is_named_model
from ostinato.probes.jobs import ProbeJobs
from ostinato.probes.registry import PROBES
from ostinato.reports.closing import print_summary
from ostinato.reports.wandb.publishing import Publisher
from ostinato.runs.checkpoints import Checkpoint
from ostinato.runs.folder import POLL_SECONDS, Run, step_name
from ostinato.runs.metrics import MetricsFile, read_log
from ostinato.runs.records import read_record
from ostinato.runs.results import CHECKPOINT_RECORD, one_record_per_step
from ostinato.runs.variants import choose
from ostinato.wording import counted


def _plan_before_loading(target: str, config: Config, only: Sequence[str]) -> dict[str, ProbeJobs]:
    """Refuse bad input before a network is downloaded and loaded, which can take minutes and gigabytes.

    Returns the jobs of the probes that need only features, since those are the same for every network.
    """
    for name in only:
        if name not in PROBES:
            raise unknown("probe in --only", name, PROBES)
    path = Path(target).expanduser()
    # For these targets the plan is made without a network, and some of them need no sound files.
    if is_named_model(target) or path.is_file() or Run(path).record_file.exists():
        return {}
    ready = {}
    for name in only or PROBES:
        probe = PROBES[name]
        if probe.needs == "features":
            ready[name] = probe_jobs(name, config, Abilities())
        elif probe.check_files:
            resolve_name(probe.check_files)(config)
    return ready


def evaluate_target(
    name: str, config: Config, out: Path | None, only: Sequence[str], follow: bool, show: bool = False
) -> None:
    """The arguments are the command's. Raises at the end if any job has failed."""
    ready = _plan_before_loading(name, config, only)
    target = open_target(name, config)
    if follow and not target.run:
        raise InputError("--follow waits for a run's next checkpoints. Give the folder of a run, or leave it out.")
    follow = follow and not _has_finished(target)
    steps = _steps_to_evaluate(target, config, follow)
    device = pick_device(config.trainer.accelerator)
    run = results_folder(target, out)
    target, release_first_model = _caching_first_model(target, run)
    with ExitStack() as stack:
        # Claiming creates the folder, so a new one is claimed only once the plan has passed its checks.
        if existed := run.path.exists():
            stack.enter_context(claimed(target, run, follow))
        plan = _plan(target, run, config, device, only, max(steps), ready)
        if not existed:
            stack.enter_context(claimed(target, run, follow))
        if run != target.run:
            run.describe(target.name, {"evaluation of": target.source}, config)
        if show:
            choose(run, [*plan.full, *plan.baseline])
        console.print(f"{target.name}: {counted(len(steps), 'checkpoint')}, on {device.type}")
        console.print(plan.describe(steps, run, {each.step: each.fingerprint for each in target.checkpoints()}))
        evaluator = Evaluator(run, plan, device, is_current=partial(_is_current, target))
        publisher = stack.enter_context(Publisher(run, config))
        metrics = stack.enter_context(MetricsFile(run, publisher.publish))
        evaluator.evaluate_baseline()
        for checkpoint in stack.enter_context(closing(_checkpoints_as_they_come(target, evaluator, follow))):
            if evaluator.evaluate(checkpoint) and follow:
                console.print(f"Evaluated step {checkpoint.step:,}.")
            release_first_model()
            metrics.refresh_if_due()
        metrics.refresh(final=True)
        print_summary(run, config, [*plan.full, *plan.baseline], publisher.location)
    if evaluator.failed:
        raise InputError(
            f"{evaluator.failed} evaluations failed, for the causes above. Repeat the command to try them again."
        )


def _steps_to_evaluate(target: Target, config: Config, follow: bool) -> list[int]:
    """The steps of the target's checkpoints, and with `follow` of those that it has yet to save."""
    steps = [checkpoint.step for checkpoint in target.checkpoints()]
    if follow:
        steps = sorted({*steps, *filter(config.keeps_weights, config.checkpoints.steps(target.last_step))})
    if not steps and _has_finished(target):
        raise InputError(f"{target.name} has finished, but its checkpoints are gone. Restore them to evaluate it.")
    if not steps:
        raise InputError(f"{target.name} has no checkpoints yet. Add --follow to wait for them.")
    if target.run:
        check_full_steps(config, {*steps, *config.checkpoints.steps(target.last_step)})
    elif len(steps) > 1:
        check_full_steps(config, steps)
    return steps


def _caching_first_model(target: Target, run: Run) -> tuple[Target, Callable[[], None]]:
    """A target that keeps its first model in memory, and a function that frees that model.

    A target that doesn't state its abilities has its first model loaded early to find them. That model must not be
    downloaded twice.
    """
    if target.abilities:
        return target, lambda: None
    first, *later = target.checkpoints()
    first = recognise(first, run)
    load = cache(first.load)
    first = replace(first, load=load)
    return replace(target, checkpoints=lambda: [first, *(recognise(each, run) for each in later)]), load.cache_clear


def _checkpoints_as_they_come(target: Target, evaluator: Evaluator, follow: bool) -> Generator[Checkpoint, None, None]:
    """The target's checkpoints, and with `follow` those that it saves from now on."""
    seen: set[tuple[int, str | None]] = set()
    while True:
        # This is read before the checkpoints are listed, so that one saved in between is not missed.
        finished = not follow or _has_finished(target)
        present = {(checkpoint.step, checkpoint.fingerprint): checkpoint for checkpoint in target.checkpoints()}
        # A resuming `fit` sets a step's results aside, so a checkpoint that was seen before may need them again.
        new = [checkpoint for key, checkpoint in present.items() if key not in seen or evaluator.lacks(checkpoint)]
        if seen and new and evaluator.run != target.run:
            follow_rewind(target, evaluator.run)
        seen = set(present)
        with evaluator.showing_progress("Evaluating", [checkpoint.step for checkpoint in new]):
            yield from new
        if finished or any(step >= target.last_step for step, _ in seen):
            return
        sleep(POLL_SECONDS)


def _is_current(target: Target, checkpoint: Checkpoint) -> bool:
    """Whether the target still has these weights at that step."""
    if not target.run:
        return True
    record = target.run.checkpoints / step_name(checkpoint.step) / CHECKPOINT_RECORD
    return record.exists() and read_record(record)["weights"] == checkpoint.fingerprint


def _plan(
    target: Target,
    run: Run,
    config: Config,
    device: torch.device,
    only: Sequence[str],
    last_step: int,
    ready: dict[str, ProbeJobs],
) -> Plan:
    """The jobs of the probes in `only`, or of every probe that can score the target."""
    abilities = _abilities(target, run)
    possible = probes_for(abilities)
    probes = [name for name in possible if name in only or not only]
    if impossible := [name for name in PROBES if name not in possible]:
        has, lacks = ("features", "surprise") if abilities.features else ("surprise", "features")
        cause = f"{target.name} gives {has} but no {lacks}."
        if set(only) & set(impossible):
            raise InputError(f"{cause} Use {' or '.join(f'--only {name}' for name in possible)}.")
        if not only:
            console.print(f"{cause} These probes are left out: {', '.join(impossible)}.")
    if "structure" in probes:
        config = with_precision(config, run, device, abilities)
    plan = make_plan(config, last_step, abilities, probes, ready)
    # A baseline model needs no comparison with itself.
    if target.source.lower() in (probe.baseline_model for probe in PROBES.values()):
        plan = replace(plan, baseline=[])
    without_jobs = [name for name in probes if not any(job.name.startswith(f"{name}/") for job in plan.full)]
    if not plan.full or (only and without_jobs):
        keys = " or ".join(PROBES[name].enabled_by for name in without_jobs)
        raise InputError(f"There is nothing to evaluate on. Set {keys}.")
    return plan


def _abilities(target: Target, run: Run) -> Abilities:
    if target.abilities:
        return target.abilities
    # An earlier result spares loading, and perhaps downloading, a checkpoint.
    for record in one_record_per_step(run).values():
        if "abilities" in record:
            return Abilities.from_dict(record["abilities"])
    return target.checkpoints()[0].load().abilities


def _has_finished(target: Target) -> bool:
    """Whether training reached its last step and has ended, so that no checkpoint is still to come."""
    if not (target.run and any(entry["step"] >= target.last_step for entry in read_log(target.run))):
        return False
    return not is_locked(target.run.lock_file)
