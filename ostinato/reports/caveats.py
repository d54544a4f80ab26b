"""What a reader should know about a study's results: warnings above the scores, and notes below them."""

import math
from collections.abc import Iterable

from ostinato.probes.brain.datasets import first_few
from ostinato.probes.registry import PROBES
from ostinato.reports.figures.brain.estimates import ALPHA
from ostinato.reports.figures.brain.results import dataset_name, interval_metric, jobs_with_table, main_scores
from ostinato.reports.study import RunResults, Study
from ostinato.runs.variants import Variant


def warnings(study: Study) -> list[str]:
    """What a reader must know before looking at any score."""
    found = [f"{_subject(study, run)}: {run.chance_note}" for run in study.runs if run.chance_note]
    for run in study.runs:
        older_methods = {(variant.probe, variant.method) for variant in run.shown if _is_by_older_method(variant)}
        for probe, method in sorted(older_methods):
            found.append(
                f"{_subject(study, run)}: Its {probe} results are by an older method (method {method}), and "
                f"can't be compared with today's. {_how_to_recompute(run)}"
            )
        # Results that go further than those shown would otherwise look as if they had never been computed.
        further = [variant for variant in run.others if variant.last_step > _last_shown_step(run, variant.job)]
        found += _not_shown(study, run, further)
    a_job_is_left_out = any(variant.job not in run.jobs for run in study.runs for variant in run.others)
    if len(study.runs) > 1 and a_job_is_left_out:
        found.append("To compare all of the runs, give `ostinato eval` the same settings for each.")
    return found


def notes(study: Study) -> list[str]:
    """The probes' own notes on their latest results, then what is left out or compared across steps."""
    models_by_note: dict[str, list[str]] = {}
    for run in study.runs:
        for by_step in run.jobs.values():
            for note in list(by_step.values())[-1].record["notes"]:
                models_by_note.setdefault(note, []).append(run.model)
    from_probes = [
        note if set(models) == set(study.models) else f"{' and '.join(_unique(models))}: {note}"
        for note, models in models_by_note.items()
    ]
    warned = warnings(study)
    not_shown = [note for run in study.runs for note in _not_shown(study, run, run.others) if note not in warned]
    return from_probes + not_shown + _unequal_steps(study) + _limits_of_brain_statistics(study)


def describe_variant(study: Study, variant: Variant) -> str:
    """What sets a variant apart from the results that are shown."""
    if _is_by_older_method(variant):
        return f"an older method (method={variant.method})"
    shown = [other for run in study.runs for other in run.shown if other.main_job == variant.main_job]
    differences = _unique(setting for other in shown for setting in variant.differences(other.settings))
    return ", ".join(differences) or f"variant {variant.name}"


def _not_shown(study: Study, run: RunResults, variants: Iterable[Variant]) -> list[str]:
    sentences = []
    for variant in variants:
        sentence = (
            f"{_subject(study, run)}: Its {variant.probe} results with {describe_variant(study, variant)} are kept, "
            'but not shown or pooled. The report lists them under "Other settings".'
        )
        if _is_by_older_method(variant) and variant.job not in run.jobs:
            sentence += f" {_how_to_recompute(run)}"
        sentences.append(sentence)
    return _unique(sentences)


def _unequal_steps(study: Study) -> list[str]:
    """Where `Study.final` takes values from before a run's last results, at different steps, or leaves a run out."""
    sentences = []
    for model, runs in study.models.items():
        jobs_by_step: dict[int, list[str]] = {}
        for stored in study.final_results:
            if stored.run.model == model and stored.run.has_steps:
                jobs_by_step.setdefault(stored.step or 0, []).append(stored.job.removesuffix("/effects"))
        furthest_step = max((_last_shown_step(run, job) for run in runs for job in run.jobs), default=0)
        for step, jobs in sorted(jobs_by_step.items()):
            if step < furthest_step:
                which = f" of {first_few(_unique(jobs))}" if len(jobs_by_step) > 1 else ""
                sentences.append(
                    f"{model}: The last values{which} are from step {step:,}, although some results go on to step "
                    f"{furthest_step:,}."
                )
    for job in study.jobs("*"):
        final = study.final(job)
        steps = {stored.run.model: stored.step for stored in final if stored.run.has_steps}
        if len(set(steps.values())) > 1:
            listed = ", ".join(f"{model} at step {step:,}" for model, step in steps.items())
            sentences.append(f"Some last values are from different steps: {listed}.")
        included = [stored.run for stored in final]
        for run in study.runs:
            if job in run.jobs and run not in included:
                sentences.append(f"Some last values leave out {run.title}: its other seeds are at another step.")
    return _unique(sentences)


def _limits_of_brain_statistics(study: Study) -> list[str]:
    sentences = []
    for job in jobs_with_table(study, "participants"):
        results, name = study.final(job), dataset_name(job)
        participants = results[0].tables["participants"]["participant"].nunique()
        # The smallest two-tailed p of sign flips is 2 / 2**participants, and the correction for two scores doubles it.
        if participants > 1 and 4 / 2**participants >= ALPHA:
            sentences.append(
                f"{name} has {participants} participants, too few for a corrected p below {ALPHA}. To test over sounds "
                "instead, save each participant as a data set of their own."
            )
    lack_intervals = [
        stored.run.model
        for score in main_scores(study)
        for stored in study.final(score.job)
        if not math.isnan(stored.value(score.metric)) and math.isnan(stored.value(interval_metric(score.metric, "low")))
    ]
    if lack_intervals:
        sentences.append(
            f"The brain results of {' and '.join(_unique(lack_intervals))} were stored by an earlier version, so some "
            "intervals and tests may be missing. To get them all, evaluate again into a new folder, with "
            "`ostinato eval ... --out NEW`."
        )
    return sentences


def _subject(study: Study, run: RunResults) -> str:
    """A warning names the folder to act on, and its model if there are several."""
    return f"{run.model}, in {run.label}" if len(study.models) > 1 and run.model != run.label else run.label


def _last_shown_step(run: RunResults, job: str) -> int:
    """-1 if none of the job's results is shown. A baseline counts as step 0."""
    return max((step or 0 for step in run.jobs.get(job, ())), default=-1)


def _is_by_older_method(variant: Variant) -> bool:
    probe = PROBES.get(variant.probe)
    return probe is not None and "method" in variant.settings and variant.method < probe.method_version


def _how_to_recompute(run: RunResults) -> str:
    command = f"`ostinato eval {run.folder.path}`" if run.folder.is_training_run else "Repeating its `eval` command"
    return f"{command} computes them by today's method wherever the weights are kept."


def _unique(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))
