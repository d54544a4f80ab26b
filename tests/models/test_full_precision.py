"""torch can't return its precision flags to their defaults, so each case runs in a forked process of a helper."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from ostinato.models.base import full_precision

CALLER_SETTINGS = [
    "pass",
    "backends.cudnn.allow_tf32 = backends.cuda.matmul.allow_tf32 = backends.cudnn.benchmark = True",
    "backends.cudnn.allow_tf32 = False",
    "torch.set_float32_matmul_precision('medium')",
    "backends.fp32_precision = 'tf32'",
    "backends.fp32_precision = 'ieee'",
    "backends.cudnn.conv.fp32_precision = 'ieee'; backends.cudnn.benchmark = True",
    "backends.cuda.matmul.fp32_precision = 'tf32'; backends.mkldnn.conv.fp32_precision = 'bf16'",
    "torch.set_float32_matmul_precision('high'); backends.cudnn.rnn.fp32_precision = 'ieee'",
]
SCRIPT = """
import json, os, sys
import torch
from torch import backends
from ostinato.models.base import full_precision

def read_flags():
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    operations = (backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn)
    flags = {"operations": [each.fp32_precision for each in operations], "benchmark": cudnn.benchmark}
    for name, read in {"matmul": torch.get_float32_matmul_precision, "cudnn": lambda: cudnn.allow_tf32}.items():
        try:
            flags[name] = read()
        except RuntimeError:
            flags[name] = "contradicted"
    return flags

def measure_error(function, *shapes):
    inputs = [torch.randn(shape, generator=torch.Generator().manual_seed(0)) for shape in shapes]
    expected = function(*(each.double() for each in inputs))
    return float((function(*inputs) - expected).norm() / expected.norm())

for setting in sys.argv[1:]:
    if process_id := os.fork():
        os.waitpid(process_id, 0)
        continue
    exec(setting)
    result = {"before": read_flags()}
    with torch.autocast("cpu"), full_precision(torch.device("cpu")):
        result["inside"] = read_flags()
        result["errors"] = [
            measure_error(torch.matmul, (64, 128), (128, 64)),
            measure_error(torch.conv1d, (4, 32, 256), (32, 32, 3)),
        ]
    print(json.dumps([setting, result | {"after": read_flags()}]), flush=True)
    os._exit(0)
"""


def test_full_precision_overrides_and_restores_old_and_new_flags():
    command = [sys.executable, "-c", SCRIPT, *CALLER_SETTINGS]
    process = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=True)
    results = dict(map(json.loads, process.stdout.splitlines()))
    assert list(results) == CALLER_SETTINGS, process.stderr
    for setting, result in results.items():
        inside = result["inside"]
        assert (inside["operations"], inside["matmul"], inside["benchmark"]) == (["ieee"] * 6, "highest", False), (
            setting
        )
        assert result["errors"] == pytest.approx([0, 0], abs=1e-6), setting
        assert result["after"] == result["before"], setting


def test_the_flags_hold_until_the_last_thread_leaves():
    first, second = (full_precision(torch.device("cpu")) for _ in range(2))
    convolution = torch.backends.cudnn.conv
    with ThreadPoolExecutor(1) as other_thread:
        with first:
            other_thread.submit(second.__enter__).result()
        overlap_precision = convolution.fp32_precision
        other_thread.submit(second.__exit__, None, None, None).result()
    assert (overlap_precision, convolution.fp32_precision) == ("ieee", "tf32")
