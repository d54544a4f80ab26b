"""Which conditions a study has measured, and their effects as tables."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ostinato.probes.structure.detection import OBSERVER_NAMES, TRIAL_COUNT_SUFFIX
from ostinato.probes.structure.experiments import EXPERIMENTS
from ostinato.probes.structure.protocols import GAP, SWITCHES
from ostinato.reports.study import MODEL, StoredResult, Study, once_per_study, stack
from ostinato.runs.results import BASELINE

D_PRIME = (
    "d' is the difference in surprise between single deviants and their standards, over their standard deviation. "
    "Where surprise hardly varies, a tiny effect has a large d'."
)
BOUNDS = {"effect": "value", "effect_low": "low", "effect_high": "high"}
PAPER_ORDER = [*EXPERIMENTS, *(name for experiment in EXPERIMENTS.values() for name in experiment.conditions)]


class Condition(NamedTuple):
    """One condition of an experiment, as its job's name and settings describe it."""

    path: str
    """Such as repeated_tones/syllables/cycle5."""
    experiment: str
    alphabet: str
    is_plain: bool
    """Heard without gaps or switches."""
    is_main: bool
    """In the light set, or as in the paper."""


@once_per_study
def conditions(study: Study) -> list[Condition]:
    """The conditions that any run has effects of, in the paper's order."""
    found = []
    for job in study.jobs("structure/*/effects"):
        path = job.removeprefix("structure/").removesuffix("/effects")
        # Between the experiment and the condition stand any alphabet, gap and switches.
        experiment, *middle, _ = path.split("/")
        alphabets = [part for part in middle if part not in SWITCHES and not GAP.fullmatch(part)]
        paradigm = study.final(job)[0].record["settings"]["paradigm"]
        usual = paradigm["alphabet"] if paradigm else EXPERIMENTS[experiment].alphabet
        is_main = not middle or f"structure/{path}/effect" in study.headline
        alphabet = alphabets[0] if alphabets else usual
        found.append(Condition(path, experiment, alphabet, is_plain=middle == alphabets, is_main=is_main))
    return sorted(found, key=lambda condition: _order(condition.path))


def _order(path: str) -> tuple[Any, ...]:
    parts = path.split("/")
    return _place_in_paper(parts[0]), parts[:-1], _place_in_paper(parts[-1]), path


def _place_in_paper(name: str) -> int:
    """Experiments and conditions that the paper lacks come last."""
    return PAPER_ORDER.index(name) if name in PAPER_ORDER else len(PAPER_ORDER)


def light_set(study: Study) -> list[str]:
    """The paths of the conditions that are scored at every checkpoint: those of structure.experiments."""
    return [each.path for each in conditions(study) if f"structure/{each.path}/effect" in study.headline]


@once_per_study
def effects_over_training(study: Study) -> pd.DataFrame:
    """The light set's effects with their intervals, where a run has them at several checkpoints."""
    rows = []
    for path in light_set(study):
        experiment, condition = path.rsplit("/", 1)
        baseline = baseline_effect(study, path)
        for run in study.runs:
            by_step = run.jobs.get(f"structure/{path}/effects", {})
            if len(by_step) < 2:
                continue
            for step, stored in by_step.items():
                bounds = [stored.value(f"structure/{path}/{name}") for name in BOUNDS]
                hours = stored.record["audio_hours"]
                rows.append((run.model, run.label, experiment, condition, step, hours, *bounds, baseline))
    columns = [MODEL, "run", "experiment", "condition", "step", "audio_hours", *BOUNDS.values(), BASELINE]
    return pd.DataFrame(rows, columns=columns).astype({"audio_hours": float})


def baseline_effect(study: Study, path: str) -> float:
    """The effect of the `transitions` observer on the same trials, or NaN if it wasn't scored."""
    stored = study.baseline(f"structure/{path}/effects")
    return stored.value(f"{BASELINE}/structure/{path}/effect") if stored else np.nan


def get_effect_details(stored: StoredResult, path: str) -> dict[str, float]:
    """Return the number of `trials` of the condition's effect, and each observer's effect on those trials."""
    metric = f"structure/{path}/effect"
    details = {"trials": stored.value(metric + TRIAL_COUNT_SUFFIX)}
    # Results of methods 1 and 2 have no observers, and their trials have to be counted.
    if np.isnan(details["trials"]) and "trials" in stored.tables:
        details["trials"] = float(stored.tables["trials"].query("measure == 'effect'")["value"].count())
    return details | {name: stored.value(f"{metric}_{name}") for name in OBSERVER_NAMES}


def last_d_primes(study: Study, paths: list[str]) -> pd.DataFrame:
    """Each run's last d' in these conditions, where it has one. In the paper's experiments it is among the controls."""
    rows = [
        (stored.run.model, stored.run.label, stored.step, path, stored.value(f"structure/{path}/{metric}"))
        for path in paths
        for job, metric in (("effects", "d_prime"), ("controls", "deviant/d_prime"))
        for stored in study.final(f"structure/{path}/{job}")
    ]
    table = pd.DataFrame(rows, columns=[MODEL, "run", "step", "condition", "d_prime"])
    return table.astype({"d_prime": float}).dropna(subset="d_prime")


def for_each_run(
    study: Study, summarise: Callable[[pd.DataFrame, float], pd.DataFrame], paths: list[str]
) -> pd.DataFrame:
    """Apply a function of `probes.structure.emergence` to each run's effects in these conditions."""
    names = [f"structure/{path}/{name}" for path in paths for name in BOUNDS]
    return stack(
        (
            {MODEL: run.model, "run": run.label},
            summarise(study.get_comparable_metrics(run, names), study.emergence_nats),
        )
        for run in study.runs
    )
