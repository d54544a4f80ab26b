"""The tables of statistical tests between models and between regions, computed from the stored results."""

from typing import Any

import pandas as pd

from ostinato.probes.brain import statistics
from ostinato.probes.brain.datasets import ALL
from ostinato.reports.figures.brain import estimates
from ostinato.reports.figures.brain.results import dataset_name, final_with_best_stage, jobs_with_table
from ostinato.reports.figures.exhibit import Exhibit, with_interval
from ostinato.reports.study import MODEL, Study, stack
from ostinato.runs.results import BASELINE, PERMUTED


def scores_and_tests(study: Study) -> Exhibit | None:
    data, tests = estimates.final_scores(study), estimates.tests(study)
    if data.empty:
        return None
    data = data[data["weights"] != PERMUTED]
    shown = study.side_by_side(data, (_cell(row, tests) for _, row in data.iterrows()), ["score"])
    baselines = data.groupby("score")[BASELINE].first()
    if baselines.notna().any() and not study.shows_baseline:
        shown.insert(0, BASELINE, baselines.map("{:z.2f}".format, na_action="ignore"), allow_duplicates=True)
    sentences = [
        f"A cell gives a model's score{study.at_last_checkpoint}.",
        estimates.interval_caption(data, "The range in brackets"),
    ]
    if len(tests):
        sentences.append(
            "Each model is tested against its controls, and against the models to its right. A test gives the "
            "difference with its 95% interval. Each p is two-tailed, and corrected for the data set's number of scores."
        )
    return Exhibit("Scores and tests", " ".join(sentences), data, shown=shown.reset_index(allow_duplicates=True))


def _cell(score: pd.Series, tests: pd.DataFrame) -> str:
    """One run's score, its best stage, and a line for each test."""
    lines = [with_interval(score["value"], score["low"], score["high"])]
    if pd.notna(score["best_stage"]):
        lines.append(f"best stage: {score['best_stage']}")
    if len(tests):
        own = tests[(tests["run"] == score["run"]) & (tests["title"] == score["score"])]
        for test in own[own["step"] == score["step"]].itertuples():
            lines.append(_verdict(test))
    return "\n".join(lines)


def _verdict(test: Any) -> str:
    """`test` is a row of `estimates.tests`."""
    if pd.isna(test.p_corrected):
        return f"not tested against {test.against_model}"
    relation = "beats" if test.beats else "is beaten by" if test.is_beaten else "not shown to differ from"
    p = f"p = {estimates.describe_p(test.p_corrected)}".replace("= <", "<")
    return f"{relation} {test.against_model}: {estimates.describe_difference(test)}, {p}"


def model_comparisons(study: Study) -> Exhibit | None:
    if (tests := estimates.tests(study)).empty:
        return None
    numbers = ["difference", "difference_low", "difference_high", "p", "p_corrected", "p_paper"]
    data = tests[["dataset", "run", "step", "against", "score", *numbers, MODEL]]
    shown = study.with_titles(tests.assign(score=tests["title"], against=tests["against_model"]))
    caption = (
        "Each model's score minus that of a control, or of a model that was named after it, with the 95% interval and "
        "the two-tailed p of that difference. p_corrected has Holm's correction for the data set's number of scores. "
        "p_paper is the paper's one-tailed test that the model's r2_paper or similarity is higher, and is often too "
        "small. No test shows that another training seed would do as well."
    )
    return Exhibit("All tests between models", caption, data, shown=shown[[MODEL, "against", "score", *numbers]])


def roi_comparisons(study: Study) -> Exhibit | None:
    parts = []
    for job in jobs_with_table(study, "participants"):
        results = stack((stored.origin, stored.table("participants")) for stored in final_with_best_stage(study, job))
        if results.empty:
            continue
        for model, rows in results.groupby(MODEL, sort=False):
            means = rows.groupby(["roi", "participant"], as_index=False)["best_stage_position"].mean()
            if means.loc[means["roi"] != ALL, "roi"].nunique() > 1:
                parts.append(({"dataset": dataset_name(job), MODEL: model}, statistics.compare_rois([means])))
    caption = (
        "Whether two regions differ in the position of their best stage, from 0 (first) to 1 (last). These are "
        "two-tailed Wilcoxon tests over participants, after averaging any seeds. p_corrected has Bonferroni's "
        "correction for the pairs without Primary."
    )
    return Exhibit("Tests between regions", caption, stack(parts)) if parts else None
