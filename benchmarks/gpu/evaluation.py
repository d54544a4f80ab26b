"""The time of one checkpoint's evaluation under the paper's settings, with simulated voxels."""

import copy
from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks import brain
from benchmarks.gpu.workload import Row, Workload
from benchmarks.measuring import timed_warm
from ostinato.audio import SAMPLE_RATE
from ostinato.hardware import clock
from ostinato.lightning_modules.kinds import kind_of
from ostinato.probes.structure.jobs import jobs

CHECKPOINT_ROW = "Evaluation of one checkpoint"


def time_evaluation(workload: Workload) -> Iterator[Row]:
    small_overrides = ["structure.experiments=[repeated_tones/cycle5]", "structure.trials=2"]
    config, device = workload.make_config(*small_overrides if workload.small else []), workload.device
    task = kind_of(config).task_class()(config)
    model = task.as_model("benchmark", task.network).to(device)
    structure_jobs = jobs(config.structure, False, model.abilities)
    batch_sounds = round(model.batch_seconds / 2)
    sounds = np.random.default_rng(0).standard_normal((batch_sounds, 2 * SAMPLE_RATE), np.float32)
    voxel_counts = [64] if workload.small else [brain.NH2015_VOXELS, brain.B2021_VOXELS]

    seconds = {
        "structure": timed_warm(device, lambda: [job.run(model) for job in structure_jobs])[0],
        "copy and hash": timed_warm(device, lambda: task.as_model("copy", copy.deepcopy(model.network)).fingerprint)[0],
        "features": timed_warm(device, lambda: model.time_averages(sounds))[0] * brain.SOUNDS / batch_sounds,
    }
    if device.type == "cuda":
        brain.whole_job(voxel_counts[0], device, partial(clock, device))
    seconds["voxels"] = sum(brain.whole_job(count, device, partial(clock, device))[0] for count in voxel_counts)
    parts, total = ", ".join(f"{name} {value:.2f}" for name, value in seconds.items()), sum(seconds.values())
    yield Row(CHECKPOINT_ROW, f"{total:.2f} s: {parts}", total)
