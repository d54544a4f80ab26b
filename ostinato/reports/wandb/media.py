"""The pictures and sounds of a W&B run, which are sent far less often than its numbers."""

import io
import time
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from ostinato.audio import SAMPLE_RATE
from ostinato.config.schema import Config
from ostinato.console import console
from ostinato.errors import InputError
from ostinato.probes.structure.protocols import Catalogue
from ostinato.probes.structure.settings import StructureSettings
from ostinato.reports.figures import drawing, transfer
from ostinato.reports.figures.brain import scores as brain_scores
from ostinato.reports.figures.exhibit import Maker
from ostinato.reports.figures.structure import curves, emergence, measured
from ostinato.reports.study import RunResults, Study
from ostinato.runs.folder import Run

# Pictures are sent again only after this long, and once the step has grown by this factor.
MIN_INTERVAL_SECONDS = 600.0
MIN_GROWTH = 1.5
PEAK_AMPLITUDE = 0.5
TRAINING_PREFIXES = ("train/", "validation/")

PICTURES: dict[str, Maker] = {
    "overview/emergence": emergence.emergence_by_experiment,
    "overview/surprise_over_a_trial": curves.surprise_curves,
    "overview/brain_over_training": brain_scores.brain_over_training,
    "overview/brain_by_stage": brain_scores.brain_by_stage,
    "overview/brain_scores": brain_scores.brain_scores,
    "overview/transfer": transfer.transfer,
}


class Media:
    """Remembers what one W&B run has been sent, and makes what is due."""

    def __init__(self, run: Run, config: Config) -> None:
        self.run, self.config = run, config
        self._drawn_at, self._drawn_step, self._drawn_rows = time.monotonic(), 0, 0
        self._played: set[str] = set()

    def if_due(self, metrics: pd.DataFrame, final: bool) -> dict[str, Any]:
        """A row for W&B, or nothing. Each picture holds the whole history, so one that is skipped loses nothing."""
        if not final and time.monotonic() - self._drawn_at < MIN_INTERVAL_SECONDS:
            return {}
        evaluated = metrics[~metrics["metric"].str.startswith(TRAINING_PREFIXES)]
        if len(evaluated) == self._drawn_rows:
            return {}
        step, hours = evaluated.iloc[-1][["step", "audio_hours"]]
        if not (final or step >= min(MIN_GROWTH * self._drawn_step, self.config.trainer.max_steps)):
            return {}
        self._drawn_at, self._drawn_step, self._drawn_rows = time.monotonic(), step, len(evaluated)
        media: dict[str, Any] = {}
        try:
            study = Study([RunResults(self.run, self.config)])
            media |= _pictures(study)
            media |= self._sounds(study)
        except Exception as error:
            # The numbers go on without them.
            console.print(f"W&B lacks some pictures or sounds at step {step}: {error}")
        return x_axes(step, hours) | media if media else {}

    def _sounds(self, study: Study) -> dict[str, Any]:
        """One trial of each experiment, once. The user's own files are played only with `wandb.log_user_audio`."""
        import wandb

        structure = self.config.structure
        catalogue = Catalogue(structure if self.config.wandb.log_user_audio else _remove_user_audio(structure))
        sounds = {}
        for condition in measured.conditions(study):
            if not condition.is_main or condition.experiment in self._played:
                continue
            try:
                (protocol,) = catalogue.protocols(condition.path)
            except InputError:
                # The condition needs the user's files, or was defined only for an earlier command.
                continue
            settings = study.final(f"structure/{condition.path}/effects")[0].record["settings"]
            # The shown results may be a variant with other stimuli than those that the run's config describes.
            if all(settings.get(key) == value for key, value in protocol.description().items()):
                self._played.add(condition.experiment)
                waveform = protocol.stimulus(protocol.draw(0).trials[0], 0).waveform
                waveform = PEAK_AMPLITUDE * waveform / np.abs(waveform).max()
                sounds[f"stimuli/{condition.experiment}"] = wandb.Audio(waveform, SAMPLE_RATE, condition.path)
        return sounds


def _remove_user_audio(settings: StructureSettings) -> StructureSettings:
    """Return settings that name none of the user's sound files, so that no trial built from them can contain one."""
    paradigms = {
        name: paradigm
        for name, paradigm in settings.paradigms.items()
        if paradigm.alphabet not in settings.alphabets and not any(sound.file for sound in paradigm.sounds.values())
    }
    return replace(settings, alphabets={}, paradigms=paradigms)


def x_axes(step: Any, audio_hours: float) -> dict[str, Any]:
    """The values that place a row on W&B's charts. Other tools' checkpoints have no hours of audio."""
    return {"step": step} if pd.isna(audio_hours) else {"step": step, "audio_hours": audio_hours}


def _pictures(study: Study) -> dict[str, Any]:
    import wandb

    pictures = {}
    with drawing.style():
        for name, make in PICTURES.items():
            if (exhibit := make(study)) and exhibit.figure:
                image = Image.open(io.BytesIO(drawing.render(exhibit.figure, "png")))
                pictures[name] = wandb.Image(image, caption=exhibit.caption)
    return pictures
