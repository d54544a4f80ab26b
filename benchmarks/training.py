"""Pretraining of the base model beside transformers and fairseq2, at the same precision, dropout and threads.

1. Forward, backward and update on equally long clips of noise. Layerdrop is off, so that every step does equal work.
2. With --clips: the `fit` command, loader included. The peers get the same clips, already in memory: transformers
   uncropped, in random padded batches, and fairseq2 as its recipe has them, in cropped batches of like length. Only
   real audio counts: not the padding, nor what is cropped off.

A peer runs at the batch size that is fastest for it, with gradient accumulation. Each measurement has a process of its
own. The peak is the fastest large matrix product found, in the same format. On a CPU, transformers needs 12 GB or more
for clips of 16 s.
"""

import argparse
import io
import json
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from benchmarks.measuring import describe_device
from ostinato import cli
from ostinato.audio import SAMPLE_RATE
from ostinato.config.schema import Config, TrainerSettings
from ostinato.datamodules.loader import read_group
from ostinato.datamodules.sampler import GroupPlan
from ostinato.datamodules.settings import DataSettings
from ostinato.hardware import FORMAT_NAMES, PRECISIONS, clock, peak_bytes, pick_device, pick_dtype
from ostinato.lightning_modules.settings import ModelSettings, ObjectiveSettings, OptimizerSettings
from ostinato.models.kernels.linear import fixed_weights, linear

GROUP_CLIPS = 4
OURS, PEER, COMPILED, FAIRSEQ2 = "ostinato", "transformers", "transformers, compiled", "fairseq2"
# An update is a list of batches. A batch is clips x samples, or clips of unequal length.
Updates = Sequence[Sequence[Tensor | Sequence[Tensor]]]


@dataclass(frozen=True)
class Job:
    device: torch.device
    precision: str
    model: ModelSettings
    seconds: float
    update_clips: int
    warm_up: int
    steps: int
    scratch: Path
    fairseq2_python: str | None = None
    peer_batch_clips: int = GROUP_CLIPS


class Measured(NamedTuple):
    speed: float
    """Seconds of audio per second."""
    peak_bytes: int
    note: str = ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--clips", type=Path, help="a folder of real sound files of mixed length")
    parser.add_argument("--fairseq2", help="the Python of an environment that has fairseq2")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", nargs="+", choices=["32", "bf16", "16"])
    parser.add_argument("--layers", type=int, default=12)
    parser.add_argument("--seconds", type=float, help="of the equally long clips: 5, or 15 on a GPU; 0 skips them")
    parser.add_argument("--steps", type=int, help="updates to time; by default 10")
    parser.add_argument("--batch-clips", type=int, help="clips per update: 4, or 256 on a GPU")
    arguments = parser.parse_args()
    device = pick_device(arguments.device)
    has_bf16 = pick_dtype("auto", device) == torch.bfloat16
    if device.type == "cuda":
        precisions = ["bf16", "16"] if has_bf16 else ["16"]
        peers, seconds, clips, warm_up = [PEER, COMPILED], 15, 256, 4
    else:
        precisions = ["32", "bf16"] if has_bf16 else ["32"]
        peers, seconds, clips, warm_up = [PEER], 5, GROUP_CLIPS, 3
    peers += [FAIRSEQ2] if arguments.fairseq2 else []
    seconds = seconds if arguments.seconds is None else arguments.seconds
    clips, steps = arguments.batch_clips or clips, arguments.steps or 10
    print(f"{describe_device(device)}, {arguments.layers} layers")
    if not arguments.fairseq2:
        print("fairseq2, the faster peer, is left out. Give --fairseq2 PYTHON.")

    with tempfile.TemporaryDirectory() as scratch:
        sizes = (ModelSettings(layers=arguments.layers), seconds, clips, warm_up, steps)
        jobs = [Job(device, p, *sizes, Path(scratch), arguments.fairseq2) for p in arguments.precision or precisions]
        if seconds:
            _heading(f"{clips} clips of {seconds:g} s, {steps} updates")
            for job in jobs:
                results = {peer: _at_best_batch_size(equal_clips, job, peer) for peer in peers}
                results[OURS] = apart(equal_clips, job, OURS)
                peak = apart(peak_flops, job)
                for method, result in results.items():
                    share = f"{result.speed * flops_per_second(job) / peak:.0%} of {peak / 1e12:.2f} TFLOP/s"
                    results[method] = result._replace(note=f"{share}{result.note}")
                _rows(job, results)
        if arguments.clips:
            quietly("prepare", "folder", arguments.clips, "--out", Path(scratch, "shards"))
            _heading(f"Real clips, {clips} per update, {steps} updates")
            for job in jobs:
                results = {peer: _at_best_batch_size(real_clips, job, peer) for peer in peers}
                _rows(job, results | {OURS: apart(fit, job)})
        else:
            print("\nGive --clips FOLDER to time the fit command on real sound.")


def equal_clips(job: Job, method: str) -> Measured:
    waveforms = torch.randn(job.update_clips, round(job.seconds * SAMPLE_RATE))
    job = replace(job, model=replace(job.model, layerdrop=0.0))
    if method == OURS:
        seconds, memory = _train_ours(job, waveforms.split(GROUP_CLIPS))
    else:
        update = list(waveforms.split(job.peer_batch_clips))
        seconds, memory = _train_peer(job, method, [update] * job.warm_up, [update] * job.steps)
    return Measured(job.steps * job.update_clips * job.seconds / seconds, memory)


def real_clips(job: Job, method: str) -> Measured:
    """A peer on the clips that `fit` draws."""
    from ostinato.datamodules.datamodule import ShardsDataModule

    data = ShardsDataModule(DataSettings(str(job.scratch / "shards"), batch_clips=job.update_clips), seed=0)

    def whole(clip: int) -> Tensor:
        draw = GroupPlan(0, 0, np.array([clip]), np.array([0]), int(data.training[0].clips["samples"][clip]))
        return read_group(data.training, draw).waveforms[0]

    def cropped(clips: list[Tensor]) -> Tensor:
        return torch.stack([clip[: min(map(len, clips))] for clip in clips])

    def updates(numbers: range) -> Updates:
        drawn = np.concatenate([draw.clips for number in numbers for draw in data.sampler.batch(number)])
        order = drawn if method == FAIRSEQ2 else np.random.default_rng(0).permutation(drawn)
        batch = cropped if method == FAIRSEQ2 else list
        by_update = order.reshape(len(numbers), -1, job.peer_batch_clips)
        return [[batch([whole(clip) for clip in clips]) for clips in update] for update in by_update]

    timed = updates(range(job.warm_up, job.warm_up + job.steps))
    # On a GPU the peer meets every shape beforehand, so that it compiles and plans nothing while it is timed.
    warm_up = timed if job.device.type == "cuda" else updates(range(job.warm_up))
    seconds, memory = _train_peer(job, method, warm_up, timed)
    lengths = np.array([[len(clip) for clip in batch] for update in timed for batch in update]) / SAMPLE_RATE
    padding = 1 - lengths.mean() / lengths.max(axis=1).mean()
    return Measured(lengths.sum() / seconds, memory, f"{lengths.sum():.0f} s of audio, {padding:z.0%} padding")


def fit(job: Job) -> Measured:
    run = job.scratch / job.precision
    settings = {
        "run.dir": run,
        "data.shards": job.scratch / "shards",
        "data.batch_clips": job.update_clips,
        "data.validation_clips": 0,
        "model.layers": job.model.layers,
        "trainer.accelerator": job.device.type.replace("cuda", "gpu"),
        "trainer.devices": 1,
        "trainer.precision": job.precision,
        "trainer.max_steps": job.warm_up + job.steps,
        "checkpoints.digits": 1,
        "evaluation.during_training": "false",
        "wandb.mode": "disabled",
    }
    # The peers save nothing either. Each of these first steps is a checkpoint, whose write would take a CPU's core.
    with patch("ostinato.callbacks.checkpoint_schedule.CheckpointSchedule.save"):
        quietly("fit", "--config", "paper.yaml", *(f"{key}={value}" for key, value in settings.items()))
    # A row covers the steps since the last, and the warm-up ends on one: with one digit, steps 1 to 10 are checkpoints.
    log = pd.read_csv(run / "metrics.csv").pivot(index="step", columns="metric", values="value")
    heard = 3600 * log["train/audio_hours"].diff().loc[job.warm_up + 1 :]
    seconds = (heard / log["train/audio_seconds_per_second"]).sum()
    return Measured(heard.sum() / seconds, peak_bytes(job.device), f"{heard.sum():.0f} s of audio")


@torch.no_grad()
def peak_flops(job: Job) -> float:
    best = 0.0
    for size in (4096, 8192) if job.device.type == "cuda" else (1024, 2048):
        layer = torch.nn.Linear(size, size, device=job.device, dtype=PRECISIONS[job.precision])
        rows = torch.randn_like(layer.weight)
        with fixed_weights():
            for multiply in [partial(torch.mm, rows, layer.weight.T), partial(linear, layer, rows)] * 10:
                start = clock(job.device)
                multiply()
                best = max(best, 2 * size**3 / (clock(job.device) - start))
    return best


def flops_per_second(job: Job) -> float:
    """Of audio, in the encoder's and transformer's products. The backward pass counts as two forward passes."""
    model, length, inputs, products = job.model, round(job.seconds * SAMPLE_RATE), 1, 0
    for taps, stride in zip((10, 3, 3, 3, 3, 2, 2), (5, 2, 2, 2, 2, 2, 2), strict=True):
        length = (length - taps) // stride + 1
        products += length * taps * inputs * model.conv_channels
        inputs = model.conv_channels
    layer = 4 * model.width + 2 * model.inner_width + 2 * length
    positions = model.position_kernel * model.width // model.position_groups
    products += length * model.width * (inputs + positions + model.layers * layer)
    return 6 * products / job.seconds


def _train_ours(job: Job, groups: Sequence[Tensor]) -> tuple[float, int]:
    """The seconds that the timed updates take in the loop of `fit`, and the peak memory."""
    from ostinato.checks.speed import time_updates
    from ostinato.training.launch import find_layout

    config = Config(model=job.model, trainer=TrainerSettings(devices="1"))
    layout = find_layout(config.trainer, job.device)
    timing = time_updates(config, layout, job.device, PRECISIONS[job.precision], [groups], job.warm_up, job.steps)
    return job.steps * timing.seconds_per_update, timing.peak_bytes


def _train_peer(job: Job, method: str, warm_up: Updates, timed: Updates) -> tuple[float, int]:
    """The same for a peer, which gets fused AdamW and clipping too."""
    if method == FAIRSEQ2:
        return _train_fairseq2(job, warm_up, timed)
    from benchmarks.stock_training import collate_stock_batch, compute_stock_loss
    from ostinato.lightning_modules.wav2vec2.network import initial_network

    network, recipe = initial_network(job.model, ObjectiveSettings(), seed=0).to(job.device), OptimizerSettings()
    np.random.seed(0)  # noqa: NPY002
    optimizer = torch.optim.AdamW(network.parameters(), recipe.rate(1), fused=True)
    scaler = torch.amp.GradScaler(job.device.type, init_scale=128, enabled=job.precision == "16")
    if (job.device.type, job.precision) == ("cpu", "bf16"):
        # With dropout on a CPU, the default attention computes in float32, and the plain one is faster in bfloat16.
        network.set_attn_implementation("eager")
    if method == COMPILED:
        network.compile()
    for updates in (warm_up, timed):
        collated = [[collate_stock_batch(network, clips) for clips in batches] for batches in updates]
        start = clock(job.device)
        for batches in collated:
            for batch in batches:
                with torch.autocast(job.device.type, PRECISIONS[job.precision], enabled=job.precision != "32"):
                    loss = compute_stock_loss(network, batch)
                scaler.scale(loss / len(batches)).backward()
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(network.parameters(), recipe.clip_norm)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
    return clock(job.device) - start, peak_bytes(job.device)


def _train_fairseq2(job: Job, warm_up: Updates, timed: Updates) -> tuple[float, int]:
    settings = {"device": job.device.type, "precision": job.precision, "threads": torch.get_num_threads()}
    settings |= {"layers": job.model.layers, "layerdrop": job.model.layerdrop, "warm_up": warm_up, "timed": timed}
    torch.save(settings, file := job.scratch / "fairseq2.pt")
    command = [job.fairseq2_python, "-m", "benchmarks.fairseq2_training", file]
    result = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1]).splitlines()[-1])
    if result.get("out_of_memory"):
        raise torch.OutOfMemoryError
    return result["seconds"], result["peak_bytes"]


def _at_best_batch_size(measure: Callable[[Job, str], Measured], job: Job, peer: str) -> Measured:
    """The size doubles for as long as it divides the update and fits in memory."""
    results, size = [], GROUP_CLIPS
    while job.update_clips % size == 0:
        try:
            result = apart(measure, replace(job, peer_batch_clips=size), peer)
        except torch.OutOfMemoryError:
            break
        results.append(result._replace(note=f"{result.note}, batches of {size}"))
        size *= 2
    return max(results)


def apart(measure: Callable[..., Any], *arguments: Any) -> Any:
    """Measure in a process of its own, whose peak memory and allocator no other measurement has touched."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def quietly(*arguments: Any) -> None:
    with redirect_stdout(io.StringIO()):
        cli.main([str(argument) for argument in arguments])


def _heading(title: str) -> None:
    print(f"\n{title}\n\n| format | method | audio s / s | ostinato's lead | peak memory, GB | note |")
    print("|---" * 6 + "|")


def _rows(job: Job, results: dict[str, Measured]) -> None:
    name = FORMAT_NAMES[PRECISIONS[job.precision]]
    for method, (speed, memory, note) in results.items():
        lead = "" if method == OURS else f"{results[OURS].speed / speed:.2f}x"
        print(f"| {name} | {method} | {speed:.2f} | {lead} | {memory / 1e9:.2f} | {note} |", flush=True)


if __name__ == "__main__":
    main()
