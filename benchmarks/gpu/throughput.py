"""Training speed in seconds of audio a second, beside transformers, and a profile of a micro-batch."""

import gc
import inspect
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

import ostinato
from benchmarks import training
from benchmarks.gpu.correctness import read_metrics
from benchmarks.gpu.workload import GROUP_CLIPS, Row, Workload
from ostinato import cli
from ostinato.audio import SAMPLE_RATE
from ostinato.checks.speed import Timing, time_updates
from ostinato.hardware import clock
from ostinato.lightning_modules.kernel_measurement import KernelMeter
from ostinato.lightning_modules.kinds import kind_of
from ostinato.models.kernels.choice import KernelChoice
from ostinato.training.launch import find_layout, make_ddp_strategy

WARM_UP_UPDATES = 2
PROFILED_KERNELS = 8
# `fit` needs about this long to start, and then to evaluate and report its last checkpoint.
FIT_CLOSING_SECONDS = 25


def format_speed_label(method: str, clip_count: int) -> str:
    return f"{method}, {clip_count} clips, no layerdrop"


def fill_compile_cache(kind: str, workload: Workload) -> Iterator[Row]:
    config, started = workload.make_config(f"model.kind={kind}"), time.perf_counter()
    task = kind_of(config).task_class()(config)
    task.network.to(workload.device)
    choice = KernelChoice(compiled=workload.device.type == "cuda")
    # A quarter of a micro-batch leaves memory for the parts that run at the same time.
    groups = _prepare_groups(task, workload.make_equal_groups(max(workload.micro_batch_clips // 4, GROUP_CLIPS)))
    meter = _make_meter(task, workload)
    meter.run_backward_pass(choice, groups)
    yield Row(f"{kind}: compiling, beside other work", f"{time.perf_counter() - started:.0f} s")
    with torch.compiler.set_stance("fail_on_recompile"):
        for group_count in range(1, len(groups) + 1):
            meter.run_backward_pass(choice, groups[:group_count])
        meter.run_backward_pass(choice, _prepare_groups(task, [torch.randn(1, SAMPLE_RATE)]))
    yield Row(f"{kind}: recompilation for other sizes", "none")


def fill_peer_compile_cache(workload: Workload) -> Iterator[Row]:
    started = time.perf_counter()
    if workload.device.type == "cuda":
        _time_peer(workload, training.COMPILED, workload.micro_batch_clips, update_clips=workload.micro_batch_clips)
    yield Row("transformers: compiling, beside other work", f"{time.perf_counter() - started:.0f} s")


def time_training(kind: str, workload: Workload) -> Iterator[Row]:
    """Time the updates of `fit`, on batches that are in memory."""
    full_clip_count, *smaller_clip_counts = workload.update_clips
    full_update, setting = [workload.make_equal_groups(full_clip_count)], f"model.kind={kind}"
    speed, timing = _time_updates(workload, full_update, setting)
    selector = timing.module.kernel_selector
    yield Row(f"{kind}, {full_clip_count} clips", f"{speed:,.0f} audio s/s, {selector.choice}", speed)
    yield Row(f"{kind}: memory", f"{timing.peak_bytes / 1e9:.0f} GB, {timing.pass_seconds:,.0f} s a pass")
    for choice, (seconds, failure, error) in selector.measurements.items():
        yield Row(f"{kind}: {choice}", failure or f"{1000 * seconds:.1f} ms a pass, gradient error {error:.0e}")
    if kind == "wav2vec2":
        speed, _ = _time_updates(workload, full_update, "model.layerdrop=0")
        yield Row(format_speed_label(kind, full_clip_count), f"{speed:,.0f} audio s/s", speed)
    updates_by_label = {f"{count} clips": [workload.make_equal_groups(count)] for count in smaller_clip_counts}
    speech_update_count = WARM_UP_UPDATES + (1 if workload.small else 10)
    updates_by_label["LibriSpeech's lengths"] = workload.make_speech_updates(speech_update_count)
    for label, updates in updates_by_label.items():
        speed, timing = _time_updates(workload, updates, setting)
        yield Row(f"{kind}, {label}", f"{speed:,.0f} audio s/s, {timing.module.kernel_selector.choice}")
    yield from _profile_micro_batch(kind, workload, selector.task, selector.choice)


def time_ddp(workload: Workload) -> Iterator[Row]:
    """Run DDP with one rank, over NCCL on a GPU. Its loss must be that of the same updates without DDP."""
    updates, settings = [workload.make_equal_groups(GROUP_CLIPS)], workload.make_config().trainer
    variants: dict[str, dict[str, bool]] = {"DDP": {}}
    if "batched_grad_copy" in inspect.signature(DistributedDataParallel).parameters:
        variants["DDP with batched_grad_copy"] = {"batched_grad_copy": True}
    _, plain = _time_updates(workload, updates)
    for name, options in variants.items():
        speed, timing = _time_updates(workload, updates, strategy=make_ddp_strategy(settings, **options))
        loss, expected_loss = (each.module.latest.means["loss"] for each in (timing, plain))
        # The two runs may have selected attention kernels that draw different dropout masks.
        if not abs(loss / expected_loss - 1) < 0.01:
            raise RuntimeError(f"The loss is {loss} with {name}, and {expected_loss} without")
        yield Row(f"{name}, one rank, {GROUP_CLIPS} clips", f"{speed:,.0f} audio s/s")
    torch.distributed.destroy_process_group()


def time_transformers(workload: Workload) -> Iterator[Row]:
    """Time the peer at each batch size that fits, up to twice our micro-batch. Compiled, it needs less memory."""
    update_clips = workload.update_clips[0]
    sizes = [workload.micro_batch_clips * factor // 4 for factor in (1, 2, 4, 8)]
    sizes_by_method = {training.PEER: sizes}
    if workload.device.type == "cuda":
        # The first size is in the compile cache.
        sizes_by_method[training.COMPILED] = [sizes[2], sizes[3], sizes[1]]
    for method, batch_sizes in sizes_by_method.items():
        for batch_clips in batch_sizes:
            with suppress(torch.OutOfMemoryError):
                speed = _time_peer(workload, method, batch_clips, update_clips)
                result = f"{speed:,.0f} audio s/s in batches of {batch_clips}"
                yield Row(format_speed_label(method, update_clips), result, speed)


def train_on_clips(workload: Workload) -> Iterator[Row]:
    """Run music.yaml on the user's audio until the time is up, with its loader, checkpoints and evaluation."""
    shards_directory = workload.scratch_directory / "clips"
    cli.main(["prepare", "folder", str(workload.clips_directory), "--out", str(shards_directory)])

    class StopAtDeadline(Callback):
        def on_train_batch_end(self, trainer, *_):
            trainer.should_stop |= time.time() > workload.deadline - FIT_CLOSING_SECONDS

    overrides = [f"data.shards={shards_directory}", f"run.dir={workload.scratch_directory / 'clips-run'}"]
    overrides += ["data.corpora=null", "brain.data=null", "checkpoints.digits=1", "optimizer.warmup_steps=200"]
    overrides += ["structure.experiments=[repeated_tones/cycle5]", "structure.battery=[]", "run.log_every_steps=10"]
    if workload.small:
        overrides += ["data.batch_clips=4", "structure.trials=2", "trainer.max_steps=2"]
    metrics = read_metrics(ostinato.fit("music.yaml", *workload.overrides, *overrides, callbacks=StopAtDeadline()))
    speeds, losses = (metrics[f"train/{name}"].dropna() for name in ("audio_seconds_per_second", "contrastive_loss"))
    # The early rows cover one step each, beside the writing of a checkpoint.
    speed = speeds.iloc[len(speeds) // 2 :].median()
    yield Row("`fit` on real clips", f"{speed:,.0f} audio s/s, the median of the later log rows")
    yield Row("Its contrastive loss", f"{losses.iloc[0]:.2f} to {losses.iloc[-1]:.2f} at step {losses.index[-1]}")


def _time_updates(
    workload: Workload, updates: Sequence[Sequence[Tensor]], *overrides: str, **trainer_options: Any
) -> tuple[float, Timing]:
    """Return the seconds of audio a second, and the timing."""
    _release_memory()
    config = workload.make_config(*overrides)
    update_count = 1 if workload.small else min(max(1024 // (GROUP_CLIPS * len(updates[0])), 4), 50)
    update_count = max(update_count, len(updates) - WARM_UP_UPDATES)
    layout = find_layout(config.trainer, workload.device)
    timing = time_updates(
        config, layout, workload.device, workload.dtype, updates, WARM_UP_UPDATES, update_count, **trainer_options
    )
    timed_updates = islice(cycle(updates), WARM_UP_UPDATES, WARM_UP_UPDATES + update_count)
    mean_samples = np.mean([sum(clips.numel() for clips in groups) for groups in timed_updates])
    return mean_samples / SAMPLE_RATE / timing.seconds_per_update, timing


def _time_peer(workload: Workload, method: str, batch_clips: int, update_clips: int) -> float:
    _release_memory()
    # Otherwise a second batch size would be compiled with dynamic shapes, which is slower.
    torch.compiler.reset()
    sizes = (workload.make_config().model, workload.clip_samples / SAMPLE_RATE, update_clips, 1, 2)
    job = training.Job(workload.device, workload.precision, *sizes, workload.scratch_directory)
    return training.equal_clips(replace(job, peer_batch_clips=batch_clips), method).speed


def _profile_micro_batch(kind: str, workload: Workload, task: Any, choice: KernelChoice) -> Iterator[Row]:
    """Yield the operators that take the most device time. The whole profile goes to the log."""
    task.network.to(workload.device)
    groups = _prepare_groups(task, workload.make_equal_groups(workload.micro_batch_clips))
    run_pass = partial(_make_meter(task, workload).run_backward_pass, choice, groups)
    run_pass()
    with torch.profiler.profile(record_shapes=True, acc_events=True) as profile:
        run_pass()
        clock(workload.device)
    time_key = "self_device_time_total" if workload.device.type == "cuda" else "self_cpu_time_total"

    def sort_by_time(events: Any) -> list[tuple[float, Any]]:
        operators = [(getattr(event, time_key) / 1000, event) for event in events if event.device_type.name == "CPU"]
        return sorted(operators, key=lambda timed: -timed[0])

    for milliseconds, event in sort_by_time(profile.key_averages(group_by_input_shape=True))[:100]:
        print(f"{milliseconds:7.2f} ms {event.count:4} calls  {event.key} {str(event.input_shapes)[:100]}")
    operators = sort_by_time(profile.key_averages())
    largest = ", ".join(f"{event.key[:40]} {milliseconds:.1f}" for milliseconds, event in operators[:PROFILED_KERNELS])
    total = sum(milliseconds for milliseconds, _ in operators)
    yield Row(f"{kind}: profile of {workload.micro_batch_clips} clips", f"{total:.1f} ms: {largest}")


def _make_meter(task: Any, workload: Workload) -> KernelMeter:
    is_half = workload.dtype != torch.float32
    return KernelMeter(task, partial(torch.autocast, workload.device.type, workload.dtype, enabled=is_half), 1.0)


def _prepare_groups(task: Any, groups: Sequence[Tensor]) -> list[Any]:
    generator = np.random.default_rng(0)
    return [task.prepare(task.stand_in(index, clips), generator) for index, clips in enumerate(groups)]


def _release_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()
