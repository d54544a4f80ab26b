"""Each score with its 95% interval and its best stage, and the tests between models. A study computes each once."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from ostinato.probes.brain import intervals, statistics
from ostinato.probes.brain.datasets import ALL, PAPER_SUFFIX
from ostinato.reports.figures.brain.results import (
    PERMUTED_LABEL,
    WEIGHTS,
    Score,
    dataset_name,
    main_scores,
    references,
    stage_scores,
)
from ostinato.reports.study import MODEL, StoredResult, Study, once_per_study, stack
from ostinato.runs.results import PERMUTED

ALPHA = 0.05
PARTICIPANTS, SOUNDS = "participants", "sounds"
# In the column `against` of the tests.
BASELINE_LABEL = "SpectroTemporal baseline"


@once_per_study
def final_scores(study: Study) -> pd.DataFrame:
    """A row for each score and run, with trained and with permuted weights."""
    rows = []
    for job in dict.fromkeys(score.job for score in main_scores(study)):
        scores = [score for score in main_scores(study) if score.job == job]
        for weights, prefix in WEIGHTS.items():
            results = study.final(prefix + job)
            found = [estimates(stored, scores) for stored in results]
            for score in scores:
                for stored, own, errors in zip(results, found, _standard_errors(results, score), strict=True):
                    values = {"score": score.title, "weights": weights, "value": stored.value(prefix + score.metric)}
                    p_values = _p_against_controls(study, stored, score, is_trained=weights != PERMUTED)
                    paper_metric = score._replace(measure=score.stage_measure + PAPER_SUFFIX).metric
                    row = stored.origin | values | errors | references(study, score) | own[score] | p_values
                    rows.append(row | {"value_paper": stored.value(prefix + paper_metric)})
    table = pd.DataFrame(rows)
    if rows:
        table["starred"] = (table["p_baseline"] < ALPHA) & (table["value"] > table["baseline"])
    return table


def estimates(stored: StoredResult, scores: list[Score]) -> dict[Score, dict[str, Any]]:
    """For each of one result's scores: `low`, `high`, what that interval is over, and the best stage."""
    if "draws" not in stored.tables:
        return {
            score: voxel_interval(stored, score.measure, ALL) | {"best_stage": _best_stage(stored, score)}
            for score in scores
        }
    table = intervals.of_components(stored.tables, scores[0].measure).assign(interval_over=SOUNDS)
    table["best_stage"] = stored.tables["components"].set_index("component")["best_stage"]
    if stored.tables["stages"]["stage"].nunique() == 1:
        table["best_stage"] = None
    return {score: table.loc[score.component].to_dict() for score in scores}


def voxel_interval(stored: StoredResult, measure: str, roi: str) -> dict[str, Any]:
    """The interval of a voxel data set's score: over participants or, if it has only one, over sounds."""
    low, high = intervals.of_voxels(stored.tables, measure, roi)
    over = PARTICIPANTS if intervals.is_over_participants(stored.tables) else SOUNDS
    return {"low": low, "high": high, "interval_over": None if np.isnan(low) else over}


def interval_units(data: pd.DataFrame) -> str:
    """What the intervals of these rows are over, or nothing if there are none."""
    kinds = data["interval_over"].dropna().unique()
    return "participants, or over sounds where there are not several" if len(kinds) > 1 else "".join(kinds)


def interval_caption(data: pd.DataFrame, subject: str = "A bar") -> str:
    return f"{subject} is the 95% interval over {units}." if (units := interval_units(data)) else ""


def star_caption(data: pd.DataFrame) -> str:
    seeds = " in every seed" if (data.groupby(MODEL)["run"].nunique() > 1).any() else ""
    is_drawn = data.groupby([MODEL, "weights", "score"])["starred"].all().any()
    return f"A star marks a score that beats the baseline{seeds} (corrected p < {ALPHA})." if is_drawn else ""


def _best_stage(stored: StoredResult, score: Score) -> str | None:
    """The stage with the highest score when all voxels use it. A model with one stage has none."""
    by_stage = stage_scores(stored, score).set_index("stage")["value"].dropna()
    return by_stage.idxmax() if by_stage.nunique() > 1 else None


def _standard_errors(results: list[StoredResult], score: Score) -> list[dict[str, float]]:
    """For each result, over participants and within participants. Components have no participants."""
    if score.component or not results:
        return [{"sem": np.nan, "sem_within": np.nan}] * len(results)
    tables = [stored.tables["participants"] for stored in results]
    by_run = [table[table["roi"] == ALL].set_index("participant")[score.measure] for table in tables]
    scores = pd.concat(by_run, axis=1, ignore_index=True)
    within = statistics.within_participant_sem(scores)
    return pd.DataFrame({"sem": scores.sem(), "sem_within": within}).to_dict("records")


def _p_against_controls(study: Study, stored: StoredResult, score: Score, is_trained: bool) -> dict[str, float]:
    """The corrected p of the run's difference from the baseline, and from its permuted weights."""
    columns = {BASELINE_LABEL: "p_baseline", PERMUTED_LABEL: "p_permuted"}
    found = dict.fromkeys(columns.values(), np.nan)
    if is_trained and len(table := tests(study)):
        # The permuted weights may have been scored at an earlier checkpoint than this one.
        is_own = (table["run"] == stored.run.label) & (table["step"] == stored.step) & (table["title"] == score.title)
        for row in table[is_own & table["against"].isin(columns)].itertuples():
            found[columns[row.against]] = row.p_corrected
    return found


@once_per_study
def tests(study: Study) -> pd.DataFrame:
    """A row for each two-tailed test of one score. `p_corrected` is over the scores of one data set and pair."""
    parts = []
    for job in study.jobs("brain/*"):
        scores = {score.component or score.measure: score for score in main_scores(study) if score.job == job}
        for better, worse, against, rival in _pairs(study, job):
            table = _test(better, worse, list(scores))
            table = table[table["score"].isin(scores)]
            table = table.assign(
                p_corrected=(corrected := statistics.holm(table["p"])),
                beats=(corrected < ALPHA) & (table["difference"] > 0),
                is_beaten=(corrected < ALPHA) & (table["difference"] < 0),
                metric=[scores[name].metric for name in table["score"]],
                title=[scores[name].title for name in table["score"]],
                **{MODEL: better.run.model, "against_model": rival},
            )
            labels = {"dataset": dataset_name(job), "run": better.run.label, "step": better.step, "against": against}
            parts.append((labels, table))
    return stack(parts)


def describe_difference(test: Any) -> str:
    """Return the tested difference with its sign and interval, from a row of `tests`."""
    if np.isnan(test.difference):
        return "no value"
    interval = f" [{test.difference_low:+z.3f}, {test.difference_high:+z.3f}]"
    return f"{test.difference:+z.3f}{'' if np.isnan(test.difference_low) else interval}"


def describe_p(p: float) -> str:
    return "not tested" if np.isnan(p) else "< 0.001" if p < 0.001 else f"{p:.{3 if p < 0.1 else 2}f}"


def _test(better: StoredResult, worse: StoredResult, measures: list[str]) -> pd.DataFrame:
    """A row for each component, or for each of a voxel data set's measures."""
    if "draws" in better.tables:
        return statistics.compare_components(better.tables, worse.tables).rename(columns={"component": "score"})
    rows = []
    for measure in measures:
        if intervals.is_over_participants(better.tables):
            participants = better.tables["participants"], worse.tables["participants"]
            comparison = statistics.compare_participants(*participants, measure)
        else:
            comparison = statistics.compare_one_participant(better.tables, worse.tables, measure)
        rows.append((measure, *comparison))
    return pd.DataFrame(rows, columns=["score", *statistics.Comparison._fields])


def _pairs(study: Study, job: str) -> Iterator[tuple[StoredResult, StoredResult, str, str]]:
    """Each result, the result that it is tested against, and that one's label and model."""
    by_model: dict[str, list[StoredResult]] = {}
    baseline = study.baseline(job)
    for stored in study.final(job):
        # The baseline may also have been given as a model. Every other model is tested against it once.
        if baseline and stored.run.is_baseline:
            continue
        by_model.setdefault(stored.run.model, []).append(stored)
        if baseline:
            yield stored, baseline, BASELINE_LABEL, "the baseline"
    for permuted in study.final(f"{PERMUTED}/{job}"):
        if trained := permuted.run.jobs.get(job, {}).get(permuted.step):
            yield trained, permuted, PERMUTED_LABEL, "its permuted weights"
    for earlier, later in combinations(by_model.values(), 2):
        # The model with fewer seeds takes them in turn, so that every seed of both is tested.
        for place in range(max(len(earlier), len(later))):
            better, worse = earlier[place % len(earlier)], later[place % len(later)]
            label = f"{worse.run.title}, step {worse.step}" if worse.run.has_steps else worse.run.title
            yield better, worse, label, worse.run.model
