"""Timing that is alike on a CPU and a GPU."""

import platform
import re
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ostinato.hardware import clock


def describe_device(device: torch.device) -> str:
    """Name the processor and the version of torch, for the heading of a table."""
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}"
    cpu_info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else None
    processor = f"{name[1] if name else platform.machine()} ({torch.backends.cpu.get_cpu_capability()})"
    return f"{processor}, {torch.get_num_threads()} threads, torch {torch.__version__}"


def timed_warm(device: torch.device, work: Callable[[], Any], cpu_time: bool = False) -> tuple[float, Any]:
    """The seconds and the result. A GPU does the work once beforehand, to load and plan its kernels."""
    if device.type == "cuda":
        work()
    read_clock = time.process_time if cpu_time else partial(clock, device)
    start = read_clock()
    result = work()
    return read_clock() - start, result
