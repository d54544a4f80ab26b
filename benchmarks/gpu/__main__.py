"""Checks and times training on one GPU in under nine minutes, and prints a Markdown table.

The parts that test correctness or fill the compile cache run concurrently, and then each timed part runs alone. Every
part has its own process, timeout and log, so one that fails doesn't cost the others.
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch

from benchmarks import training
from benchmarks.gpu import evaluation, throughput
from benchmarks.gpu.parts import CONCURRENT_PARTS, SEQUENTIAL_PARTS, run_parts
from benchmarks.gpu.workload import Row, Workload
from benchmarks.measuring import describe_device
from ostinato.audio import SAMPLE_RATE
from ostinato.config.schema import Config
from ostinato.hardware import FORMAT_NAMES, pick_device

TOTAL_SECONDS, CONCURRENT_SECONDS, PART_SECONDS = 525, 170, 150


def compute_ratios(rows: list[Row], workload: Workload) -> Iterator[Row]:
    # Of the rows with one label, which are a peer's batch sizes, the highest value is kept.
    values = {row.measurement: row.value for row in sorted(rows, key=lambda row: row.value or 0)}
    clip_count = workload.update_clips[0]
    for peer in (training.PEER, training.COMPILED):
        ours, theirs = (values.get(throughput.format_speed_label(method, clip_count)) for method in ("wav2vec2", peer))
        if ours and theirs:
            yield Row(f"Lead over {peer}", f"{ours / theirs:.2f}x")
    if speed := values.get(f"wav2vec2, {clip_count} clips"):
        config = Config()
        steps = config.trainer.max_steps
        training_seconds = steps * clip_count * workload.clip_samples / SAMPLE_RATE / speed
        yield Row(f"Training for {steps:,} steps", f"{training_seconds / 3600:.1f} hours")
        if checkpoint_seconds := values.get(evaluation.CHECKPOINT_ROW):
            seconds = checkpoint_seconds * len(config.checkpoints.steps(steps))
            yield Row("Evaluation's share of that run", f"{seconds / (seconds + training_seconds):.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--clips", type=Path, help="a directory of real audio, to train on in the time that is left")
    parser.add_argument("--out", type=Path, default="runs/gpu-benchmark", help="the directory for logs and the table")
    part_names = [*CONCURRENT_PARTS, *SEQUENTIAL_PARTS]
    parser.add_argument("--parts", nargs="+", choices=part_names, default=part_names)
    parser.add_argument("--small", action="store_true", help="test the benchmark itself, with a tiny model on a CPU")
    arguments = parser.parse_args()
    if not (arguments.small or torch.cuda.is_available()):
        parser.error("torch sees no GPU. To test the benchmark on a CPU, add --small.")
    if arguments.clips and not arguments.clips.is_dir():
        parser.error(f"--clips is {arguments.clips}, which is not a directory.")
    device, deadline = pick_device("cpu" if arguments.small else "gpu"), time.time() + TOTAL_SECONDS
    output_directory = arguments.out.absolute()
    output_directory.mkdir(parents=True, exist_ok=True)
    # A forked process shares the imports, but can't use CUDA. A single part gains little from them.
    context = multiprocessing.get_context("fork" if arguments.small and len(arguments.parts) > 1 else "spawn")
    concurrent = [name for name in CONCURRENT_PARTS if name in arguments.parts]
    sequential = [name for name in SEQUENTIAL_PARTS if name in arguments.parts and (name != "clips" or arguments.clips)]
    stages = [(concurrent, CONCURRENT_SECONDS)] if concurrent else []
    stages += [([name], TOTAL_SECONDS if name == "clips" else PART_SECONDS) for name in sequential]

    rows, failed = [], []
    with tempfile.TemporaryDirectory() as scratch:
        workload = Workload(device, arguments.small, Path(scratch), arguments.clips and arguments.clips.absolute())
        for names, timeout in stages:
            limited = replace(workload, deadline=min(time.time() + timeout, deadline))
            stage_rows, stage_failed = run_parts(names, limited, output_directory, context)
            rows, failed = rows + stage_rows, failed + stage_failed
    lines = [f"{describe_device(device)}, {FORMAT_NAMES[workload.dtype]}", "", "| measurement | result |", "|---|---|"]
    lines += [f"| {row.measurement} | {row.result} |" for row in (*rows, *compute_ratios(rows, workload))]
    print(table := "\n".join(lines))
    (output_directory / "table.md").write_text(f"{table}\n")
    if failed:
        sys.exit(f"Not finished: {', '.join(failed)}. The logs are in {output_directory}.")


if __name__ == "__main__":
    main()
