"""The scatters that every report has: which metric is drawn against which."""

from collections import Counter
from itertools import combinations

from ostinato.probes.brain.datasets import is_primary
from ostinato.reports.figures.brain.best_stage import POSITIONS
from ostinato.reports.figures.brain.dimensionality import SCALINGS
from ostinato.reports.figures.brain.results import (
    MEASURES,
    WEIGHTS,
    Score,
    dataset_name,
    jobs_with_table,
    main_scores,
    shown_rois,
)
from ostinato.reports.figures.brain.scatter import EVERY_STAGE, Axis, Panel, measured_scatter
from ostinato.reports.figures.exhibit import Exhibit
from ostinato.reports.study import Study
from ostinato.runs.results import PERMUTED

# Of the 15 pairs of components, those whose selectivities are most alike.
_COMPONENT_PAIRS = [("speech", "music"), ("pitch", "music"), ("lowfreq", "highfreq")]


def score_against_score(study: Study) -> Exhibit | None:
    scores = main_scores(study)
    voxel_scores = [score for score in scores if not score.component]
    wanted = [
        Panel(_axis(x), _axis(y), diagonal=x.measure == y.measure)
        for x, y in combinations(voxel_scores, 2)
        if x.measure == y.measure or x.job == y.job
    ]
    for score in voxel_scores:
        permuted = Axis(WEIGHTS[PERMUTED] + score.metric, f"{score.title}, permuted")
        wanted.append(Panel(_axis(score), permuted, diagonal=True))
    seeds = Counter(run.record["seed"] for run in study.runs)
    if len(seeds) > 1:
        first, second = sorted(seed for seed, _ in seeds.most_common(2))
        wanted += [Panel(_axis(score, first), _axis(score, second), diagonal=True) for score in voxel_scores]
    components = {score.component: _axis(score) for score in scores if score.component}
    wanted += [Panel(components[x], components[y]) for x, y in _COMPONENT_PAIRS if {x, y} <= set(components)]
    caption = "Whether two scores put the models in the same order."
    return measured_scatter(study, wanted, "One score against another", caption)


def best_stage_against_primary(study: Study) -> Exhibit | None:
    wanted = []
    for job in jobs_with_table(study, "rois"):
        rois = shown_rois(study.final(job)[0])
        if not (rois and is_primary(rois[0])):
            continue
        for metric, analysis in POSITIONS.items():
            primary, *others = (
                Axis(f"{job}/roi/{roi}/{metric}", f"{dataset_name(job)}: {analysis}, best stage, {roi}") for roi in rois
            )
            wanted += [Panel(primary, other, diagonal=True) for other in others]
    caption = (
        "The best stage's position, from 0 (first) to 1 (last). Above the line, a region's best stage is later than "
        "that of primary cortex."
    )
    return measured_scatter(study, wanted, "Best stage in primary cortex against the other regions", caption, columns=3)


def scores_against_dimensionality(study: Study) -> Exhibit | None:
    wanted = []
    # The components share one panel, of their mean.
    for job, measure in dict.fromkeys((score.job, score.stage_measure) for score in main_scores(study)):
        metric = "dimensionality_z_scored" if measure == "rsa" else "dimensionality"
        x = Axis(f"{job}{EVERY_STAGE}{metric}", f"Dimensionality, of {SCALINGS[metric]} units")
        mean = "mean " if any(score.component for score in main_scores(study) if score.job == job) else ""
        y = Axis(f"{job}{EVERY_STAGE}{measure}", f"{dataset_name(job)}: {mean}{MEASURES[measure]}")
        wanted.append(Panel(x, y))
    caption = "Each stage's score against the number of dimensions over which its responses spread."
    return measured_scatter(study, wanted, "Scores against dimensionality", caption)


def _axis(score: Score, seed: int | None = None) -> Axis:
    return Axis(score.metric, score.title, seed=seed)
