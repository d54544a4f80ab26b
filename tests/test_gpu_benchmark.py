"""The GPU benchmark in its small form, on a CPU."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def run_benchmark(*arguments):
    command = [sys.executable, "-m", "benchmarks.gpu", *arguments]
    return subprocess.run(
        command, cwd=ROOT, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, capture_output=True, text=True
    )


def test_every_part_gives_its_rows(tiny, tmp_path):
    process = run_benchmark("--small", "--clips", tiny.parent / "sounds", "--out", tmp_path)
    assert process.returncode == 0, process.stdout + process.stderr
    assert (tmp_path / "table.md").read_text() == process.stdout
    row_files = list(tmp_path.glob("*.jsonl"))
    assert len(row_files) == 17
    assert all(file.read_text() for file in row_files)
    for measurement in ("Lead over transformers", "Evaluation's share of that run"):
        assert f"| {measurement} |" in process.stdout


def test_a_part_runs_in_a_spawned_process_as_on_a_gpu(tmp_path):
    process = run_benchmark("--small", "--parts", "candidates", "--out", tmp_path)
    assert process.returncode == 0, process.stdout + process.stderr
    assert "| Positional convolution, FFT |" in process.stdout
