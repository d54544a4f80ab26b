"""One job per transfer set."""

import glob
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits

from ostinato import audio
from ostinato.audio import decoding
from ostinato.config.schema import Config
from ostinato.errors import InputError
from ostinato.files import digest
from ostinato.models.abilities import Abilities
from ostinato.models.base import Model
from ostinato.probes.jobs import Job, ProbeJobs, Result
from ostinato.probes.transfer import class_folders, esc, gtzan, ollo
from ostinato.probes.transfer.clips import TRAIN_ONLY, ClipSet, Mask, splits
from ostinato.probes.transfer.settings import METHOD_VERSION, SVM_CROP_SECONDS, SVM_CROPS, TransferSettings
from ostinato.wording import counted

# Each data set's reader, by the key under `transfer` that names its folder or folders.
READERS: dict[str, Callable[[Path, TransferSettings], ClipSet]] = {
    "esc50": esc.read,
    "gtzan": gtzan.read,
    "ollo": ollo.read,
    "folders": class_folders.read,
}


def plan(config: Config, abilities: Abilities) -> ProbeJobs:
    return ProbeJobs(full=jobs(config.transfer))


def jobs(settings: TransferSettings) -> list[Job]:
    """Every clip is decoded now, so that a bad one is named before any training or evaluation."""
    settings.check()
    found: dict[str, Job] = {}
    for key, read in READERS.items():
        folders = getattr(settings, key) or []
        for folder in [folders] if isinstance(folders, str | Path) else folders:
            job = _job(read(Path(folder).expanduser(), settings), folder, settings)
            if found.setdefault(job.name, job) is not job:
                raise InputError(f"Two sets would be reported as {job.name}. Rename {folder}, or link to it.")
    return list(found.values())


def _job(clip_set: ClipSet, folder: str | Path, settings: TransferSettings) -> Job:
    """Check a set's clips and splits, and make the job that scores a model on them."""
    name, clips, notes = f"transfer/{clip_set.name}", clip_set.clips.reset_index(drop=True), clip_set.notes
    inspected = pd.DataFrame(map(_inspect, clips.path), columns=["content", "seconds", "is_silent"])
    clips = clips.join(inspected)
    clips, on_silence = _without_silent_clips(clip_set.name, clips)
    notes += on_silence
    if clips.label.nunique() < 2:
        problem = f"{folder} holds clips of {clips.label.nunique()} classes. A read-out needs two or more."
        raise InputError(" ".join([problem, *on_silence]))

    withheld = np.zeros(len(clips), bool)
    for fold, train, test in splits(clips):
        if unseen := set(clips.label) - set(clips.label[train]):
            problem = (
                f"Class '{min(unseen)}' of {folder} has too few clips: none is left to train on when fold {fold} is "
                "tested. Add clips from other recordings or speakers, and remove copies."
            )
            raise InputError(" ".join([problem, *on_silence]))
        withheld |= ~train & ~test
    if withheld.any():
        notes.append(
            f"{clip_set.name}: {withheld.sum()} clips, such as {clips.path[withheld].iloc[0].name}, share a recording "
            "or their content with another fold. They are left out of training when that fold is tested."
        )
    svm_seed = settings.seed if settings.readout == "svm" else None
    if svm_seed is not None:
        name += "_svm"
    if settings.shuffle_labels:
        name += "_shuffled"
        generator = np.random.default_rng(settings.seed)
        clips["label"] = clips.groupby("fold").label.transform(generator.permutation)

    identity = {"method": METHOD_VERSION, "clips": digest(clips[["content", "label", "recording", "fold"]].to_csv())}
    seconds = clips.seconds
    if svm_seed is not None:
        identity |= {"readout": "svm", "seed": svm_seed}
        seconds = SVM_CROPS * seconds.clip(upper=SVM_CROP_SECONDS)
    headline = tuple(f"{glob.escape(name)}/{metric}" for metric in ("accuracy", "chance"))
    return Job(name, identity, partial(_run, name, clips, notes, svm_seed), float(seconds.sum()), headline)


def _without_silent_clips(name: str, clips: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The clips that aren't silent, and a note if any is left out."""
    silent, audible = clips[clips.is_silent], clips[~clips.is_silent].reset_index(drop=True)
    if silent.empty:
        return clips, []
    count = counted(len(silent), "clip")
    note = f"{name}: left out {count} with only silence or a constant offset, such as {silent.path.iloc[0]}."
    if lost := sorted(map(str, set(silent.label) - set(audible.label))):
        note += f" No clip is left of these classes: {', '.join(lost)}."
    return audible, [note]


def _inspect(path: Path) -> tuple[str, float, bool]:
    """A hash of the clip's samples at its own rate, its length in seconds, and whether it is silent."""
    if not path.is_file():
        raise InputError(f"The clip {path} is missing. Restore it.")
    with audio.naming(path):
        rate = decoding.sample_rate(path)
    waveform = audio.read_within(path, sample_rate=rate)
    return digest(waveform), len(waveform) / rate, audio.is_silent(waveform, path)


def _run(name: str, clips: pd.DataFrame, notes: list[str], svm_seed: int | None, model: Model) -> Result:
    """Fit a classifier for each stage and fold, and report the accuracy over all test clips.

    `svm_seed` is None for the logistic read-out.
    """
    from sklearn.exceptions import ConvergenceWarning

    from ostinato.probes.transfer import readout, svm

    predict: Callable[..., tuple[np.ndarray, bool]]
    if svm_seed is None:
        activations, predict = model.activations(list(clips.path)), readout.predict
    else:
        activations = svm.crop_activations(model, list(clips.path), svm_seed)
        predict = partial(svm.predict, seed=svm_seed)
    for stage, units in activations.items():
        if not (finite := np.isfinite(units).reshape(len(units), -1).all(axis=1)).all():
            raise InputError(f"Stage '{stage}' is not finite for {clips.path[finite.argmin()]}. Check the weights.")
    labels, _ = pd.factorize(clips.label, sort=True)

    def score(stage: str, fold: str, train: Mask, test: Mask) -> dict:
        predicted, converged = predict(activations[stage][train], labels[train], activations[stage][test])
        return {
            "stage": stage,
            "fold": fold,
            "train_clips": int(train.sum()),
            "test_clips": int(test.sum()),
            "accuracy": np.mean(predicted == labels[test]),
            "converged": converged,
        }

    # One fit is too small to gain from several threads, so the fits run side by side with one thread each.
    fits = [(stage, *split) for stage in activations for split in splits(clips)]
    with ThreadPoolExecutor(torch.get_num_threads()) as pool, threadpool_limits(1, "blas"), warnings.catch_warnings():
        # One note, below, counts the fits that didn't converge.
        warnings.simplefilter("ignore", ConvergenceWarning)
        table = pd.DataFrame(pool.map(lambda fit: score(*fit), fits))
    tested_labels = clips.label[clips.fold != TRAIN_ONLY]
    chance = tested_labels.value_counts(normalize=True).max()
    table.insert(table.columns.get_loc("accuracy") + 1, "chance", chance)

    correct = (table.accuracy * table.test_clips).groupby(table.stage, sort=False).sum()
    by_stage = correct / len(tested_labels)
    metrics = {f"{name}/accuracy": by_stage.mean(), f"{name}/chance": chance}
    metrics |= {f"{name}/accuracy/{stage}": accuracy for stage, accuracy in by_stage.items()}
    if unfinished := (~table.converged).sum():
        notes = [*notes, f"{name}: {unfinished} of {len(table)} fits stopped at {readout.MAX_ITERATIONS} iterations."]
    return Result({key: float(value) for key, value in metrics.items()}, {"accuracy": table}, notes)
