"""One job for each brain data set."""

from collections.abc import Callable
from functools import cache, partial
from glob import escape
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ostinato import audio
from ostinato.config.schema import Config
from ostinato.errors import InputError
from ostinato.files import digest
from ostinato.models.abilities import Abilities
from ostinato.models.base import Activations, Model
from ostinato.probes.brain import components, lab, release
from ostinato.probes.brain.datasets import Components, Voxels, first_few
from ostinato.probes.brain.settings import METHOD_VERSION, BrainSettings
from ostinato.probes.brain.sounds import locate
from ostinato.probes.brain.sources import dataset_sources, reported_rois, sound_folders
from ostinato.probes.brain.voxels import VoxelAnalysis
from ostinato.probes.jobs import Job, ProbeJobs, Result

Analysis = Callable[[Activations, torch.device], Result]


def plan(config: Config, abilities: Abilities) -> ProbeJobs:
    planned = jobs(config.brain, abilities.reads_audio)
    return ProbeJobs(planned, planned, baseline=planned if abilities.reads_audio else [], permuted=planned)


def jobs(settings: BrainSettings, need_audio: bool = True) -> list[Job]:
    """A job for each data set. All input is read and checked here, before any model runs.

    A model of stored activations passes `need_audio=False`: the sound files then need not exist.
    """
    if settings.datasets == [] or (settings.datasets is None and settings.data is None):
        return []
    root = None if settings.data is None else release.find_root(settings.data)
    sources, notes = dataset_sources(settings, root)
    datasets = {
        name: release.READERS[name](path) if name in release.READERS else lab.read(path)
        for name, path in sources.items()
    }
    rois = reported_rois(settings, {name: data for name, data in datasets.items() if isinstance(data, Voxels)})

    # The release's data sets share their sounds, so each file is decoded once.
    describe = cache(_describe)
    planned = []
    for name, data in datasets.items():
        folders, remedy = sound_folders(name, sources[name], settings, root)
        # These become the job's settings, whose hash decides whether a stored result counts as done.
        identity: dict[str, Any] = {"method": METHOD_VERSION, "responses": digest(data.sounds, data.responses)}
        if need_audio:
            sounds = locate(data.sounds, folders, remedy)
            hashes, seconds = zip(*map(describe, sounds), strict=True)
            identity["sounds"] = digest(hashes)
        else:
            sounds, seconds = [folders[0] / f"{sound}.wav" for sound in data.sounds], ()

        analyse: Analysis
        if isinstance(data, Components):
            analyse = partial(components.evaluate, data)
            identity["labels"] = digest(data.names, data.categories)
            headline = ["r2/*"]
        else:
            analysis = VoxelAnalysis(data, rois[name], settings.details)
            analyse = analysis.evaluate
            identity["labels"] = digest(data.labels.to_csv(lineterminator="\n"), data.categories)
            identity |= {"rois": rois[name], "details": settings.details}
            headline = [analysis.score_name, "rsa", "rsa_ceiling"]
        prefix = f"brain/{name}"
        run = partial(_run, prefix, sounds, analyse, notes)
        headline_patterns = tuple(f"{escape(prefix)}/{pattern}" for pattern in headline)
        planned.append(Job(prefix, identity, run, sum(seconds), headline_patterns))
    return planned


def _run(prefix: str, sounds: list[Path], analyse: Analysis, notes: list[str], model: Model) -> Result:
    activations = model.activations(sounds)
    for stage, units in activations.items():
        is_finite = np.isfinite(units).all(axis=1)
        if not is_finite.all():
            names = [sounds[row].name for row in np.flatnonzero(~is_finite)]
            raise InputError(
                f"Stage {stage} of {model.name} is not finite for {first_few(names)}. "
                "Check those sounds, and whether the weights have diverged."
            )
    if constant_stages := [stage for stage, units in activations.items() if (units == units[0]).all()]:
        stages = first_few(constant_stages)
        notes = [*notes, f"In {prefix}, these stages answer every sound alike, so their R2 is 0: {stages}."]
    result = analyse(activations, model.device)
    metrics = {f"{prefix}/{name}": float(value) for name, value in result.metrics.items()}
    return Result(metrics, result.tables, [*notes, *result.notes])


def _describe(sound: Path) -> tuple[str, float]:
    """A file's hash and seconds. Decoding it now finds one that is damaged, too short or too long before any work."""
    seconds = len(audio.read_stimulus(sound)) / audio.SAMPLE_RATE
    return digest(sound.read_bytes()), seconds
