"""An estimate of the paper's study from costs measured on this device: python -m benchmarks.study

Each part is timed small on a base model and scaled up. A run is 100,000 steps of 64 ranks, each with 4 clips of 15 s.
At a checkpoint every rank waits for the validation, for rank 0's write, and for the rank with the most to evaluate.
The jobs are dealt as in `fit`. Each brain data set is costed as the largest, and the write as if nothing overlapped it.
Communication is left out.
"""

import argparse
import copy
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from transformers.utils.logging import disable_progress_bar

from benchmarks import brain, training
from benchmarks.measuring import timed_warm
from ostinato.audio import SAMPLE_RATE
from ostinato.config.schema import Config
from ostinato.evaluation.sharing import share_jobs
from ostinato.hardware import clock, get_precision_name, pick_device, pick_dtype
from ostinato.lightning_modules.wav2vec2.network import initial_network
from ostinato.models.abilities import MASKED_PREDICTION
from ostinato.models.base import full_precision
from ostinato.models.wav2vec2.model import Wav2Vec2
from ostinato.probes.brain.release import READERS
from ostinato.probes.jobs import Job
from ostinato.probes.structure.jobs import jobs
from ostinato.runs.checkpoints import save_checkpoint
from ostinato.runs.folder import Run

RANKS, RUNS, CLIP_SECONDS, TIMED_TRIALS, TIMED_SOUNDS = 64, 8, 15, 3, 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=pick_device, default="auto")
    device, config = parser.parse_args().device, Config()
    disable_progress_bar()
    precision = get_precision_name(pick_dtype("auto", device))
    model = Wav2Vec2("base", initial_network(config.model, config.objective, seed=0)).to(device)

    def copied() -> Wav2Vec2:
        return Wav2Vec2("copy", copy.deepcopy(model.network))

    updates = (10, 30) if device.type == "cuda" else (1, 2)
    with tempfile.TemporaryDirectory() as scratch:
        job = training.Job(device, precision, config.model, CLIP_SECONDS, 4, *updates, Path(scratch))
        step = 4 * CLIP_SECONDS / training.equal_clips(job, training.OURS).speed
        write, _ = timed_warm(device, lambda: save_checkpoint(Run(Path(scratch)), copied(), 0, 0.0))
    snapshot, _ = timed_warm(device, lambda: copied().fingerprint)
    # The word stream has the longest prefixes, and so the dearest second of audio.
    (words,) = jobs(
        replace(config.structure, experiments=["words"], trials=TIMED_TRIALS), False, abilities=MASKED_PREDICTION
    )
    per_audio_second = timed_warm(device, lambda: words.run(model))[0] / words.audio_seconds
    with torch.no_grad(), full_precision(device):
        features, _ = timed_warm(
            device, lambda: model.time_averages(torch.randn(TIMED_SOUNDS, 2 * SAMPLE_RATE).numpy())
        )
    regressions, _ = brain.whole_job(brain.B2021_VOXELS, device, partial(clock, device))
    voxels = features * brain.SOUNDS / TIMED_SOUNDS + regressions
    brain_jobs = [Job(f"brain/{name}", {}, print, 2 * brain.SOUNDS) for name in READERS]

    def longest_share(full: bool) -> float:
        def seconds(job: Job) -> float:
            return voxels if job in brain_jobs else per_audio_second * job.audio_seconds

        return max(
            snapshot
            + sum(map(seconds, share.whole))
            + sum(seconds(job) / len(job.in_parts.parts) for job, _ in share.parts)
            for share in share_jobs([*jobs(config.structure, full, abilities=MASKED_PREDICTION), *brain_jobs], RANKS)
        )

    checkpoints = len(config.checkpoints.steps(config.trainer.max_steps))
    states = config.trainer.max_steps * step / 60 / config.checkpoints.resume_minutes
    wait = longest_share(False)
    parts = {
        f"training, {step:.2f} s a step": config.trainer.max_steps * step,
        f"evaluation, {wait:.0f} s a checkpoint (B2021: {voxels:.0f} s)": (checkpoints - 1) * wait,
        "the last checkpoint's battery": longest_share(True),
        "validation, taken as a third of a step": checkpoints * step / 3,
        f"checkpoints, {write:.2f} s each, and states of three times their size": (checkpoints + 3 * states) * write,
    }
    total = sum(parts.values())
    print(f"{RANKS} devices like this {device.type}, precision {precision}\n\n| part | hours | share |\n|---|---|---|")
    for name, seconds in parts.items():
        print(f"| {name} | {seconds / 3600:.2f} | {seconds / total:.1%} |")
    print(f"\nA run: {total / 3600:.0f} hours. {RUNS} runs: {RUNS * RANKS * total / 3600:,.0f} device-hours.")


if __name__ == "__main__":
    main()
