"""Run folders of simulated results."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from ostinato.config.schema import Config
from ostinato.files import digest
from ostinato.models.abilities import MASKED_PREDICTION
from ostinato.probes.brain import components
from ostinato.probes.brain.datasets import Components, Voxels
from ostinato.probes.brain.voxels import VoxelAnalysis
from ostinato.probes.jobs import Job, Result
from ostinato.probes.structure import jobs as structure
from ostinato.probes.structure.experiments import PATTERNS
from ostinato.probes.structure.protocols import Catalogue
from ostinato.runs.folder import Run
from ostinato.runs.records import FORMAT
from ostinato.runs.results import RESULT_FORMAT, RESULT_RECORD, ResultStore

HOURS_PER_STEP = 0.9
# Participants and voxels.
VOXEL_SETS = {"NH2015": (8, 7_694), "B2021": (20, 26_792)}
COMPONENTS = ["lowfreq", "highfreq", "envsounds", "pitch", "speech", "music"]
ROIS = ["Primary", "Anterior", "Lateral", "Posterior"]
TRAINING = ["loss", "contrastive_loss", "diversity_loss", "feature_penalty", "accuracy", "perplexity", "gradient_norm"]


@cache
def brain_result(name: str, stages: int, quality: float, sounds: int, prefix: str) -> Result:
    """The real analyses on a few simulated voxels, with the table of voxels then grown to the real size."""
    data, model = np.random.default_rng(0), np.random.default_rng(int(100 * quality))
    names = [f"{prefix}sound{n}" for n in range(sounds)]
    categories = [f"category{n * 5 // sounds}" for n in range(sounds)]
    causes = data.normal(size=(sounds, 6)) + data.normal(size=(5, 6))[np.arange(sounds) * 5 // sounds]
    activations = {
        f"layer_{n}": quality * (1 + np.sin(n / 4)) * causes @ model.normal(size=(6, 12))
        + model.normal(0, 3, (sounds, 12))
        for n in range(stages)
    }
    if name not in VOXEL_SETS:
        given = Components(sounds=names, categories=categories, names=COMPONENTS, responses=causes)
        return components.evaluate(given, activations, torch.device("cpu"))
    people, size = VOXEL_SETS[name]
    count = people * 12
    labels = pd.DataFrame({"voxel": range(count), "participant": np.arange(count) // 12, "roi": np.resize(ROIS, count)})
    responses = (causes @ data.normal(size=(6, count)))[..., None] + 3 * data.normal(size=(sounds, count, 3))
    voxels = Voxels(sounds=names, categories=categories, responses=responses, labels=labels, notes=[])
    result = VoxelAnalysis(voxels, ROIS).evaluate(activations, torch.device("cpu"))
    grown = result.tables["voxels"].sample(size, replace=True, random_state=0).reset_index(drop=True)
    place = {"x_ras": data.integers(0, 50, size), "y_ras": data.integers(0, 40, size)}
    result.tables["voxels"] = grown.assign(hemi=np.resize(["lh", "rh"], size), **place)
    return result


def structure_result(job: Job, config: Config, learned: float, rng: np.random.Generator, tables: bool) -> Result:
    path, _, kind = job.name.rpartition("/")
    if kind == "layers":
        rows = [(p, n, 0.5 + learned * n / (30 + 5 * i), 0.9) for i, p in enumerate(PATTERNS) for n in range(13)]
        return Result({}, {"decoding": pd.DataFrame(rows, columns=["pattern", "layer", "accuracy", "accuracy_paper"])})
    effect = learned * (1 + int(digest(path), 16) % 20 / 10) + rng.normal(0, 0.03)
    measures = ["effect", "effect_paper"] if kind == "effects" else ["continued/effect", "deviant/effect"]
    ends = {"": 0, "_low": -0.2, "_high": 0.2}
    result = Result({f"{path}/{name}{end}": effect + offset for name in measures for end, offset in ends.items()})
    if tables:
        (protocol,) = Catalogue(config.structure).protocols(path.removeprefix("structure/"))
        trial = protocol.draw(0).trials[0]
        curve = pd.DataFrame(trial.labels(), columns=["block", "repetition", "position"])
        surprise = 4 - effect * (curve["repetition"] > 1) + rng.normal(0, 0.1, len(curve))
        result.tables["curves"] = curve.assign(
            variant=trial.variant, element=curve.index, surprise=surprise, sd=0.6, trials=30
        )
    return result


def simulate_run(
    path: Path,
    name: str,
    config: Config,
    skill: float = 1.0,
    datasets=(*VOXEL_SETS, "NH2015comp"),
    sounds=165,
    prefix="",
) -> Run:
    """A run folder of simulated results. Only the last checkpoint has tables, since a report reads no others."""
    run, last, rng = Run(path), config.trainer.max_steps, np.random.default_rng(config.run.seed)
    run.describe(name, {"model.layers": config.model.layers, "run.seed": config.run.seed}, config)
    steps = config.checkpoints.steps(last)

    def learned(step: int) -> float:
        return skill * step**2 / (step**2 + (last / 20) ** 2)

    def store(step: int | None, job: Job, result: Result) -> None:
        store, hours = ResultStore(run, step, job), HOURS_PER_STEP * (step or 0)
        if step in (None, last):
            return store.write(result, "simulated", hours)
        # As ResultStore.write, without waiting for the disk 7,000 times.
        store.folder.mkdir(parents=True)
        record = {"format": FORMAT, "job": job.name, "audio_hours": hours, "weights": "simulated", "notes": []}
        record |= {"settings_hash": digest(job.settings), "settings": job.settings, "headline": job.headline}
        record["result_format"] = RESULT_FORMAT
        (store.folder / RESULT_RECORD).write_text(json.dumps(record | {"metrics": result.metrics}, indent=1))

    def store_brain(step: int | None, dataset: str, control: str, stages: int, quality: float) -> None:
        job, result = f"{control}brain/{dataset}", brain_result(dataset, stages, quality, sounds, prefix)
        headline = ("r2", "rsa", "rsa_ceiling") if dataset in VOXEL_SETS else ("r2/*",)
        share = 1.0 if step in (None, last) else 0.3 + 0.7 * learned(step) / skill
        metrics = {f"{job}/{key}": value * (1 if "ceiling" in key else share) for key, value in result.metrics.items()}
        settings = {"responses": dataset} | ({"permutation": config.run.seed} if control == "permuted/" else {})
        described = Job(job, settings, None, 0, tuple(f"{job}/{each}" for each in headline))
        store(step, described, replace(result, metrics=metrics))

    light, full = (structure.jobs(config.structure, battery, abilities=MASKED_PREDICTION) for battery in (False, True))
    for step in steps:
        for job in full if step == last else light:
            store(step, job, structure_result(job, config, learned(step), rng, tables=step == last))
        for dataset in datasets:
            store_brain(step, dataset, "", 13, skill)
    for dataset in datasets:
        store_brain(None, dataset, "baseline/", 1, 0.7)
        store_brain(last, dataset, "permuted/", 13, 0.1)
    with run.log_file.open("w") as log:
        for step in sorted({*steps, *range(0, last, config.run.log_every_steps)}):
            metrics = {f"train/{key}": 4 - 2 * learned(step) + rng.normal(0, 0.02) for key in TRAINING}
            print(json.dumps({"step": step, "audio_hours": HOURS_PER_STEP * step, "metrics": metrics}), file=log)
    return run
