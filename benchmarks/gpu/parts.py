"""The parts of the GPU benchmark, and the child processes that run them."""

import json
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch

from benchmarks.gpu import candidates, correctness, evaluation, throughput
from benchmarks.gpu.workload import Row, Workload

Part = Callable[[Workload], Iterator[Row]]

CONCURRENT_PARTS: dict[str, Part] = {
    **{name: partial(correctness.run_demo, name) for name in correctness.DEMO_METRICS},
    "tests": correctness.run_gpu_tests,
    "music-step": correctness.run_music_step,
    "resume": correctness.run_fp16_resume,
    "compile-wav2vec2": partial(throughput.fill_compile_cache, "wav2vec2"),
    "compile-causal": partial(throughput.fill_compile_cache, "causal"),
    "compile-transformers": throughput.fill_peer_compile_cache,
}
SEQUENTIAL_PARTS: dict[str, Part] = {
    "wav2vec2": partial(throughput.time_training, "wav2vec2"),
    "causal": partial(throughput.time_training, "causal"),
    "transformers": throughput.time_transformers,
    "evaluation": evaluation.time_evaluation,
    "candidates": candidates.time_candidates,
    "ddp": throughput.time_ddp,
    "check": correctness.run_check,
    # The last part takes the time that is left.
    "clips": throughput.train_on_clips,
}


def run_part(name: str, workload: Workload, output_directory: Path, thread_count: int) -> None:
    """Write the part's rows as they come, so that a timeout keeps the finished ones. It runs in a child process."""
    os.setsid()
    torch.set_num_threads(thread_count)
    os.chdir(workload.scratch_directory)
    with (output_directory / f"{name}.log").open("w") as log, (output_directory / f"{name}.jsonl").open("w") as rows:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
        for row in (CONCURRENT_PARTS | SEQUENTIAL_PARTS)[name](workload):
            print(json.dumps(row), file=rows, flush=True)


def run_parts(
    names: list[str], workload: Workload, output_directory: Path, context: Any
) -> tuple[list[Row], list[str]]:
    """Run the parts concurrently until `workload.deadline`. Return their rows, and the names of those that failed."""
    thread_count, started = max(torch.get_num_threads() // len(names), 1), time.time()
    processes = {}
    for name in names:
        (output_directory / f"{name}.jsonl").write_text("")
        processes[name] = context.Process(target=run_part, args=(name, workload, output_directory, thread_count))
        processes[name].start()
    rows, failed = [], []
    try:
        for name, process in processes.items():
            process.join(max(workload.deadline - time.time(), 0))
            rows += [Row(*json.loads(line)) for line in (output_directory / f"{name}.jsonl").read_text().splitlines()]
            if process.exitcode != 0:
                rows.append(Row(name, f"{'FAILED' if process.exitcode else 'TIMED OUT'}: see {name}.log"))
                failed.append(name)
    finally:
        for process in processes.values():
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            process.join()
    print(f"{', '.join(names)}: {time.time() - started:.0f} s", file=sys.stderr)
    return rows, failed
