"""The plan of evaluation: which jobs the config asks for, and at which checkpoints."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pkgutil import resolve_name

from ostinato.config.schema import Config
from ostinato.errors import InputError
from ostinato.models.abilities import Abilities
from ostinato.models.base import Model
from ostinato.probes.jobs import Job, ProbeJobs, Result
from ostinato.probes.registry import PROBES
from ostinato.runs.folder import Run
from ostinato.runs.results import BASELINE, PERMUTED, ResultStore
from ostinato.wording import counted

_MAX_LISTED_STEPS = 5


@dataclass(frozen=True)
class Plan:
    """The jobs of all probes together."""

    light: list[Job] = field(default_factory=list)
    """The jobs of an ordinary checkpoint."""
    full: list[Job] = field(default_factory=list)
    """The jobs of a checkpoint at one of `full_steps`, including the controls with permuted weights."""
    full_steps: Collection[int] = ()
    baseline: list[Job] = field(default_factory=list)
    """The jobs that score each probe's baseline model, once for the run."""

    def at(self, step: int) -> list[Job]:
        return self.full if step in self.full_steps else self.light

    def describe(
        self, steps: Collection[int], run: Run | None = None, fingerprints: Mapping[int, str | None] | None = None
    ) -> str:
        """The pending jobs and their cost by experiment or data set, for stating before the work starts.

        A job is pending unless `run` holds its result. `fingerprints` has the steps whose results count, each with the
        fingerprint of its weights, or with None if only loading them would give that.
        """
        weights = fingerprints or {}

        def list_pending(step: int | None, jobs: list[Job]) -> list[Job]:
            if run is None or (step is not None and step not in weights):
                return jobs
            fingerprint = None if step is None else weights[step]
            return [job for job in jobs if not ResultStore(run, step, job).is_done(fingerprint)]

        pending = {step: list_pending(step, self.at(step)) for step in sorted(steps)}
        steps_by_jobs: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for step, jobs in pending.items():
            if jobs:
                steps_by_jobs[tuple(job.name for job in jobs)].append(step)
        stored_count = sum(len(self.at(step)) - len(jobs) for step, jobs in pending.items())
        total = sum(job.audio_seconds for jobs in pending.values() for job in jobs)
        if steps_by_jobs:
            lines = [f"Evaluation: the model will be tested on {_describe_audio(total)} in all"]
        else:
            lines = ["Evaluation: nothing is left to compute for the model" if stored_count else "Evaluation: none"]
        if stored_count:
            lines.append(f"  Already stored: {counted(stored_count, 'result')}")
        for group in steps_by_jobs.values():
            label, jobs = _describe_checkpoints(group, steps), pending[group[0]]
            seconds: dict[str, float] = defaultdict(float)
            for job in jobs:
                probe_and_subject = "/".join(job.name.split("/")[:2])
                seconds[probe_and_subject] += job.audio_seconds
            costs = [f"{name}, {_describe_audio(cost)}" for name, cost in seconds.items()]
            lines.append(f"  {label}: {costs[0]}" if len(costs) == 1 else "\n    ".join([f"  {label}:", *costs]))
        baselines = dict.fromkeys(map(baseline_model, list_pending(None, self.baseline)))
        if baselines and (steps_by_jobs or stored_count):
            lines.append(f"  Baselines, scored once: {', '.join(baselines)}")
        return "\n".join(lines)


def baseline_model(job: Job) -> str:
    """The name of the model that a baseline job scores. Such a job is named baseline/PROBE/..."""
    return str(PROBES[job.name.split("/")[1]].baseline_model)


def probes_for(abilities: Abilities) -> list[str]:
    """The probes that can score such a model."""
    return [name for name, probe in PROBES.items() if getattr(abilities, probe.needs)]


def probe_jobs(name: str, config: Config, abilities: Abilities) -> ProbeJobs:
    """One probe's jobs. The probe reads and checks its input here."""
    return resolve_name(PROBES[name].jobs)(config, abilities)


def make_plan(
    config: Config,
    last_step: int,
    abilities: Abilities,
    probes: Collection[str] | None = None,
    ready: Mapping[str, ProbeJobs] | None = None,
) -> Plan:
    """The jobs that the config asks for, by default of every probe that applies.

    ready: the jobs of probes that have been planned already, by the probe's name.
    """
    names = probes_for(abilities) if probes is None else probes
    planned = [(ready or {}).get(name) or probe_jobs(name, config, abilities) for name in names]
    light = [job for jobs in planned for job in jobs.light]
    full = [job for jobs in planned for job in jobs.full]
    baseline, seed = [], config.run.seed
    for jobs in planned:
        if config.evaluation.permuted:
            full += [
                _control_job(PERMUTED, job, lambda model: model.permuted(seed), permutation=seed)
                for job in jobs.permuted
            ]
        if config.evaluation.baseline:
            baseline += [_control_job(BASELINE, job, lambda model: model) for job in jobs.baseline]
    full_steps = {last_step if step == -1 else step for step in config.evaluation.full_steps}
    return Plan(light, full, full_steps, baseline)


def check_full_steps(config: Config, steps: Collection[int]) -> None:
    if stray := set(config.evaluation.full_steps) - {-1, *steps}:
        raise InputError(f"evaluation.full_steps has {sorted(stray)}, where no checkpoint is saved. Remove those.")


def _describe_checkpoints(steps: list[int], all_steps: Collection[int]) -> str:
    if len(steps) == len(all_steps):
        return "Each checkpoint"
    if steps == [max(all_steps)]:
        return "Last checkpoint"
    if len(steps) > _MAX_LISTED_STEPS:
        return f"Each of {len(steps)} checkpoints"
    return f"{'Checkpoints at steps' if len(steps) > 1 else 'Checkpoint at step'} {', '.join(map(str, steps))}"


def _describe_audio(seconds: float) -> str:
    return f"{seconds / 3600:,.1f} hours of audio" if seconds >= 7200 else f"{seconds / 60:.1f} minutes of audio"


def _control_job(prefix: str, job: Job, change: Callable[[Model], Model], **settings: int) -> Job:
    """The job on a changed model, with `prefix` before its name and its metrics."""

    def run(model: Model) -> Result:
        result = job.run(change(model))
        return replace(result, metrics={f"{prefix}/{name}": value for name, value in result.metrics.items()})

    headline = tuple(f"{prefix}/{pattern}" for pattern in job.headline)
    return replace(job, name=f"{prefix}/{job.name}", settings=job.settings | settings, run=run, headline=headline)
