"""What was found, in a few sentences for each model. docs/reports.md states the rules by which they are written."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import pandas as pd

from ostinato.probes.structure.detection import compare_with_observers
from ostinato.reports.figures.brain import estimates
from ostinato.reports.figures.brain.results import MEASURES, PERMUTED_LABEL, dataset_name, main_scores
from ostinato.reports.figures.structure.emergence import OBSERVER_CAPTION, OBSERVERS_CAPTION, emerged
from ostinato.reports.study import MODEL, Study
from ostinato.runs.results import BASELINE, PERMUTED
from ostinato.wording import counted

_MAX_LISTED = 4

EFFECT_TERMS = (
    "Surprise is how badly a model predicts a sound, in nats (natural-log units). A trial repeats a pattern of sounds "
    "and then breaks it. The effect is how much more surprised the model is by a sound that breaks the pattern than "
    "by the same sound where it doesn't."
)
OBSERVER_SCALE = "An observer's surprise has its own scale, so compare which effects each has, not their sizes."
R2_TERMS = (
    "R², or variance explained, is the squared correlation between the brain's responses to held-out sounds and those "
    "that a regression on the model predicts. A stage is one layer of the model."
)
CORRECTION_TERMS = "The R² of voxels is corrected for measurement noise, so a perfect model would score 1."
COMPONENT_TERMS = "A component is one of the response profiles that together describe all voxels."
RSA_TERMS = "Similarity is how well the model and the brain agree on which sounds are alike, as a rank correlation."
BASELINE_TERMS = "The baseline is spectrotemporal, a fixed bank of auditory filters that learns nothing."
TEST_TERMS = (
    f"One score beats another if it is higher and a two-tailed test gives p < {estimates.ALPHA}, after correction for "
    "the data set's number of scores."
)


def by_model(study: Study) -> dict[str, list[str]]:
    """The sentences on each model."""
    effects = emerged(study).dropna(subset="effect")
    found = {}
    for model in study.models:
        sentences = [
            *_structure(study, model, effects[effects[MODEL] == model]),
            *_brain_scores(study, model),
            *_brain_tests(study, model),
            *_transfer(study, model),
        ]
        found[model] = sentences or ["No probe has a main result yet.", *_last_validation(study, model)]
    return found


def terms(study: Study) -> list[str]:
    """Explains the terms that the sentences use, in a paragraph for each probe."""
    effects, scores = emerged(study), main_scores(study)
    has_observers, has_baseline = effects["unigram"].notna().any(), effects[BASELINE].notna().any()
    structure = {
        EFFECT_TERMS: len(effects),
        f"A break is detected if the effect's whole 95% interval is above {study.emergence_nats:g} nats.": len(effects),
        OBSERVERS_CAPTION: has_observers,
        OBSERVER_CAPTION: has_baseline and not has_observers,
        OBSERVER_SCALE: has_baseline or has_observers,
    }
    brain = {
        R2_TERMS: scores,
        CORRECTION_TERMS: any(score.stage_measure == "r2" and not score.component for score in scores),
        COMPONENT_TERMS: any(score.component for score in scores),
        RSA_TERMS: any(score.measure == "rsa" for score in scores),
        BASELINE_TERMS: any(study.baseline(score.job) for score in scores),
        TEST_TERMS: len(estimates.tests(study)),
    }
    paragraphs = (" ".join(sentence for sentence, applies in each.items() if applies) for each in (structure, brain))
    return [paragraph for paragraph in paragraphs if paragraph]


def _structure(study: Study, model: str, effects: pd.DataFrame) -> Iterator[str]:
    seeds, threshold = len(study.models[model]), study.emergence_nats
    is_complete = effects.groupby("ability")["run"].transform("nunique") == seeds
    for ability, rows in effects[~is_complete].groupby("ability", sort=False):
        yield (
            f"In {ability}, only {len(rows)} of the {seeds} seeds had a value"
            f"{_describe_steps(study, model, rows['last_step'])}, and the break is detected in "
            f"{rows['detected'].sum()} of {len(rows)}."
        )
    if (effects := effects[is_complete]).empty:
        return

    def describe_steps(abilities: Iterable[str]) -> str:
        return _describe_steps(study, model, effects.loc[effects["ability"].isin(abilities), "last_step"])

    by_condition = effects.groupby("ability", sort=False)
    detections, total = by_condition["detected"].sum(), counted(by_condition.ngroups, "condition")
    always, sometimes = detections.index[detections == seeds], detections.index[detections.between(1, seeds - 1)]
    if not detections.any():
        subject = "No seed detects" if seeds > 1 else "The model does not detect"
        yield f"{subject} the break in the pattern ({total} tested){describe_steps(detections.index)}."
    if len(always):
        subject = (
            f"All {seeds} seeds detect" if seeds > 2 else "Both seeds detect" if seeds > 1 else "The model detects"
        )
        yield f"{subject} the break in the pattern in {len(always)} of {total}{_which(always)}{describe_steps(always)}."
    if len(sometimes):
        yield (
            f"Only some of the {seeds} seeds detect the break in {len(sometimes)} of {total}{_which(sometimes)}"
            f"{describe_steps(sometimes)}."
        )
    largest = by_condition.get_group(by_condition["effect"].mean().astype(float).idxmax())
    size = _describe(largest["effect"], largest["effect_low"], largest["effect_high"], " nats")
    yield f"The largest effect is {size}, in {largest['ability'].iloc[0]}{describe_steps(largest['ability'])}."
    detected = effects[effects["ability"].isin(always)]
    untrained = detected.loc[(detected["by_step"] == 0) & (detected["checkpoints"] > 1), "ability"].unique()
    if len(untrained):
        yield f"In {_some(untrained, always)}, the break was already detected before training."
    elif len(detected) and detected["audio_hours"].notna().all():
        hours = detected["audio_hours"].max()
        bound = f"{math.ceil(hours):,}" if hours >= 10 else f"{math.ceil(100 * hours) / 100:.2f}"
        yield f"Detection emerged within the first {bound} hours of audio."
    yield from _describe_observers(effects[effects["detected"].astype(bool)], threshold)


def _describe_observers(detected: pd.DataFrame, threshold: float) -> Iterator[str]:
    """Yield which observers the detected effects go beyond. `detected` has rows of `emerged`."""
    conditions = detected["ability"].unique()
    for _, rows in detected[detected["goes_beyond"] != ""].groupby("goes_beyond", sort=False):
        where = f"In {_some(rows['ability'].unique(), conditions)}"
        comparison = compare_with_observers(dict(rows.iloc[0]), threshold)
        beyond, passing = (" and ".join(names) for names in comparison)
        if comparison.is_adaptation:
            observer = "unigram" if "unigram" in comparison.passing else "memoryless"
            yield (
                f"{where}, adaptation suffices: the {observer} observer also passes the threshold, so the effect is "
                "no evidence that the model has detected a pattern."
            )
        elif passing:
            yield f"{where}, the effect goes beyond the {beyond} observers, but {passing} also passes the threshold."
        else:
            yield f"{where}, the effect goes beyond all three observers."
    # Results of an older method have only the baseline.
    older = detected[(detected["goes_beyond"] == "") & (detected[BASELINE] > threshold)]
    if len(older):
        yield (
            f"In {_some(older['ability'].unique(), conditions)}, an observer that only counts which sound follows "
            "which also passes the threshold."
        )


def _describe_steps(study: Study, model: str, steps: Iterable[int | None]) -> str:
    """Return the steps that a sentence's values are from, or nothing for a pretrained model."""
    if not study.models[model][0].has_steps:
        return ""
    unique_steps = [f"{step:,}" for step in sorted({int(step or 0) for step in steps})]
    return f" at {'step' if len(unique_steps) == 1 else 'steps'} {' and '.join(unique_steps)}"


def _describe(values: pd.Series, low: pd.Series, high: pd.Series, unit: str = "") -> str:
    """One run's value with its interval, or the mean of several seeds with their range."""
    mean = f"{values.mean():z.2f}{unit}"
    if len(values) > 1:
        return f"{mean} (seeds from {values.min():z.2f} to {values.max():z.2f})"
    return f"{mean} (95% interval {low.iloc[0]:z.2f} to {high.iloc[0]:z.2f})" if low.notna().any() else mean


def _brain_scores(study: Study, model: str) -> Iterator[str]:
    """A sentence for each data set, on its variance explained or on its best predicted component."""
    table = estimates.final_scores(study)
    if table.empty:
        return
    table = table[(table[MODEL] == model) & (table["weights"] != PERMUTED)].dropna(subset="value")
    for job in study.jobs("brain/*"):
        scores = {score.title: score for score in main_scores(study) if score.job == job and score.measure != "rsa"}
        if (rows := table[table["score"].isin(scores)]).empty:
            continue
        best = scores[str(rows.groupby("score")["value"].mean().idxmax())]
        rows = rows[rows["score"] == best.title]
        value = _describe(rows["value"], rows["low"], rows["high"])
        value += _describe_steps(study, model, rows["step"])
        stages = list(rows["best_stage"].dropna().unique())
        stage = f", and the best stage is {' or '.join(stages)}" if 0 < len(stages) <= 2 else ""
        if best.component:
            yield f"The best predicted component is {best.component}: {MEASURES[best.measure]} is {value}{stage}."
        else:
            yield f"On {dataset_name(job)}, {MEASURES[best.measure]} is {value}{stage}."


def _brain_tests(study: Study, model: str) -> Iterator[str]:
    """The tests against the controls and against the next model. The page's tables have the others."""
    tests = estimates.tests(study)
    if study.models[model][0].is_baseline:
        yield "This model is the baseline."
    if tests.empty:
        return
    is_control = tests["against"].isin([estimates.BASELINE_LABEL, PERMUTED_LABEL])
    is_next = tests["against_model"] == dict(pairwise(study.models)).get(model)
    for rival, rows in tests[(tests[MODEL] == model) & (is_control | is_next)].groupby("against_model", sort=False):
        tested = rows.dropna(subset="p_corrected")
        outcomes = tested.groupby("title", sort=False)[["beats", "is_beaten"]].all()
        total, steps = counted(len(outcomes), "brain score"), _describe_steps(study, model, rows["step"])
        seeds = " in every seed" if rows["run"].nunique() > 1 else ""
        for column, relation in (("beats", "beats"), ("is_beaten", "is beaten by")):
            if len(titles := outcomes.index[outcomes[column]]):
                which = "" if len(titles) == len(outcomes) else _which(titles)
                yield f"The model {relation} {rival}{seeds} on {len(titles)} of {total}{which}{steps}."
        if len(outcomes) and not outcomes.any(axis=None):
            yield f"The model is not shown to differ from {rival}{seeds} on any of {total}{steps}."
        if untested := rows["title"].nunique() - len(outcomes):
            yield f"{counted(untested, 'brain score')} could not be tested against {rival}."


def _transfer(study: Study, model: str) -> Iterator[str]:
    for job in study.jobs("transfer/*"):
        results = [stored for stored in study.final(job) if stored.run.model == model]
        accuracy = pd.Series([stored.value(f"{job}/accuracy") for stored in results], dtype=float).mean()
        if pd.notna(accuracy):
            yield (
                f"Averaged over stages, a linear classifier labels {accuracy:.0%} of the test clips of "
                f"{job.removeprefix('transfer/')} correctly, where chance is {results[0].value(f'{job}/chance'):.0%}"
                f"{_describe_steps(study, model, [results[0].step])}."
            )


def _last_validation(study: Study, model: str) -> Iterator[str]:
    rows = study.series(name for name in study.training_metrics if name.startswith("validation/"))
    values = rows[rows[MODEL] == model].pivot(index=["metric", "step"], columns="run", values="value").dropna()
    # A mean is taken at the last step at which every seed that logs the metrics has a value.
    last = values.mean(axis=1).groupby("metric").tail(1).rename("value").reset_index()
    seeds = f", as means over {len(values.columns)} seeds" if len(values.columns) > 1 else ""
    for step, at_step in last.groupby("step"):
        means = ", ".join(f"{row.metric} was {row.value:.3g}" for row in at_step.itertuples())
        yield f"At step {step:,}, {means}{seeds}."


def _which(names: Sequence[str]) -> str:
    """The names in brackets, unless they are too many to read."""
    return f" ({', '.join(names)})" if len(names) <= _MAX_LISTED else ""


def _some(names: Sequence[str], among: Sequence[str]) -> str:
    """Some of the conditions that were detected."""
    if len(names) == len(among):
        return "the detected condition" if len(names) == 1 else "every detected condition"
    return f"{len(names)} of the detected conditions{_which(names)}"
