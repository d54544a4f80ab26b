"""The parts that run whole commands and need no idle device. A fault raises an error."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import torch
from pytorch_lightning import Callback
from safetensors.torch import load_file

import ostinato
from benchmarks.gpu.workload import Row, Workload
from ostinato import cli
from ostinato.datamodules import synthetic
from ostinato.runs.folder import Run
from ostinato.runs.results import failures

ROOT = Path(__file__).parents[2]
DEMO_METRICS = {
    "demo": "structure/repeated_tones/cycle5/effect",
    "demo-causal": "structure/repeated_tones/cycle5/effect",
    "demo-supervised": "validation/loss",
}


def read_metrics(run_directory: Path) -> pd.DataFrame:
    """Return steps x metrics."""
    return pd.read_csv(run_directory / "metrics.csv").pivot(index="step", columns="metric", values="value")


def run_demo(name: str, workload: Workload) -> Iterator[Row]:
    overrides = [*workload.overrides, f"run.dir={workload.scratch_directory / name}"]
    if workload.small:
        overrides += ["trainer.max_steps=1", "structure.trials=2", "data.validation_clips=4"]
    metrics = read_metrics(ostinato.fit(f"{name}.yaml", *overrides))
    values = metrics[DEMO_METRICS[name]].dropna()
    yield Row(
        f"{name}.yaml: {values.name}", f"{values.iloc[0]:.2f} to {values.iloc[-1]:.2f} at step {values.index[-1]}"
    )


def run_gpu_tests(workload: Workload) -> Iterator[Row]:
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/test_gpu.py"]
    process = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    print(process.stdout)
    process.check_returncode()
    yield Row("The GPU tests", process.stdout.splitlines()[-1])


def run_music_step(workload: Workload) -> Iterator[Row]:
    """Run one update of music.yaml on simulated melodies, and the battery at its checkpoint."""
    overrides = ["trainer.max_steps=1", "trainer.compile=false", "brain.data=null", "data.corpora=null"]
    overrides += ["trainer.pass_seconds=120", f"data.shards={_make_shards(workload, 'music')}"]
    overrides.append(f"run.dir={workload.scratch_directory / 'music-step'}")
    if workload.small:
        overrides += ["data.batch_clips=4", "structure.experiments=[]", "structure.battery=[repeated_tones/cycle5]"]
    overrides.append(f"structure.trials={2 if workload.small else 4}")
    run_directory = ostinato.fit("music.yaml", *workload.overrides, *overrides)
    if failure_files := failures(Run(run_directory)):
        raise RuntimeError(f"{len(failure_files)} evaluation jobs failed: {failure_files[0].read_text()}")
    effects = read_metrics(run_directory).filter(regex="/effect$").loc[1]
    yield Row("music.yaml, one step with the battery", f"{effects.count()} effects")


def run_fp16_resume(workload: Workload) -> Iterator[Row]:
    """Stop a run with SIGTERM and resume it, and compare its weights with an undisturbed run's."""
    stop_step, last_step = (1, 3) if workload.small else (10, 20)
    overrides = [*workload.overrides, f"data.shards={_make_shards(workload, 'fp16')}", "data.synthetic=null"]
    overrides += ["trainer.precision=16-mixed", f"trainer.max_steps={last_step}", "evaluation.during_training=false"]
    overrides += ["model.dropout=0.1", "model.context_seconds=1"]

    class SendSigterm(Callback):
        def on_train_batch_end(self, trainer, *_):
            if trainer.global_step == stop_step:
                os.kill(os.getpid(), signal.SIGTERM)

    def fit(name: str, *callbacks: Callback) -> Path:
        run_directory = workload.scratch_directory / f"fp16-{name}"
        return ostinato.fit("demo-causal.yaml", *overrides, f"run.dir={run_directory}", callbacks=callbacks)

    def read_weights(run_directory: Path, step: int) -> torch.Tensor:
        weights = load_file(run_directory / f"checkpoints/step-{step:06d}/model.safetensors")
        return torch.cat([weights[name].flatten() for name in sorted(weights)])

    try:
        fit("resumed", SendSigterm())
    except SystemExit:
        resumed, undisturbed = fit("resumed"), fit("undisturbed")
    else:
        raise RuntimeError("SIGTERM did not stop the run")
    expected = read_weights(undisturbed, last_step)
    error = (read_weights(resumed, last_step) - expected).norm() / (expected - read_weights(undisturbed, 0)).norm()
    if not error < 0.05:
        raise RuntimeError(f"The resumed run differs by {error:.1e} of the weights' change")
    yield Row("A stop and a resume in fp16", f"differs by {error:.1e} of the weights' change")


def run_check(workload: Workload) -> Iterator[Row]:
    started = time.perf_counter()
    overrides = ["data.batch_clips=4", "data.crop_seconds=2"] if workload.small else []
    cli.main(["check", *workload.overrides, *overrides, f"run.dir={workload.scratch_directory / 'check'}"])
    yield Row("`check`", f"passed in {time.perf_counter() - started:.0f} s")


def _make_shards(workload: Workload, name: str) -> Path:
    """Write shards of simulated melodies, and return their directory."""
    shards_directory = workload.scratch_directory / f"{name}-shards"
    synthetic.generate("looping", shards_directory, 16 if workload.small else 512)
    return shards_directory
