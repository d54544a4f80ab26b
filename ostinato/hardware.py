"""Which device and number format to compute in, and how to read its clock and memory."""

import os
import resource
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ostinato.errors import InputError, unknown

PRECISIONS = {
    "32": torch.float32,
    "32-true": torch.float32,
    "bf16": torch.bfloat16,
    "bf16-mixed": torch.bfloat16,
    "16": torch.float16,
    "16-mixed": torch.float16,
}
FORMAT_NAMES = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "fp16"}
# SLURM sets these only on a node where the job has GPUs. SLURM_GPUS is also set in salloc's shell on a login node.
SLURM_GPU_VARIABLES = ("SLURM_GPUS_ON_NODE", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS")


def pick_device(name: str = "auto", dry_run: bool = False) -> torch.device:
    """The device for "auto", "cpu", "gpu" or "cuda", checked to be usable.

    A dry run is often made on a login node, for GPUs that are elsewhere, so it takes the CPU if there is no GPU.
    """
    if name not in (known := ("auto", "cpu", "gpu", "cuda")):
        raise unknown("device", name, known)
    if name == "cpu" or (dry_run and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        if _slurm_gave_gpus():
            node = os.environ.get("SLURMD_NODENAME", "NODE")
            raise InputError(
                f"SLURM gave this job GPUs, but torch {torch.__version__} sees none. Check nvidia-smi on this node, "
                f"and that torch is built for its driver. If the node is faulty, give sbatch --exclude={node}. "
                "To run without a GPU, ask for cpu (trainer.accelerator=cpu)."
            )
        if name == "auto":
            return torch.device("cpu")
        raise InputError("A GPU was asked for, but torch sees none. Run on a GPU node, or ask for cpu.")
    _check_torch_has_kernels()
    return torch.device("cuda")


def _check_torch_has_kernels() -> None:
    major, minor = torch.cuda.get_device_capability()
    # Architectures have names such as sm_75 and sm_90a.
    built_for = [int("".join(filter(str.isdigit, arch))) for arch in torch.cuda.get_arch_list()]
    if torch.version.cuda and 10 * major + minor < min(built_for):
        raise InputError(
            f"torch {torch.__version__} has no kernels for this GPU (sm_{major}{minor}). "
            "For a V100, run `make install TORCH=v100` in the clone, or `pip install -c constraints-v100.txt .` "
            "in a new environment."
        )


def _slurm_gave_gpus() -> bool:
    """Whether SLURM gave this job GPUs on this node, and the user hasn't hidden them on purpose."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    # The first variable is a count, but the others list indices, where "0" is the first GPU.
    count, *indices = (os.environ.get(variable, "") for variable in SLURM_GPU_VARIABLES)
    return count not in ("", "0") or any(indices)


def pick_dtype(precision: str, device: torch.device) -> torch.dtype:
    """The format of matrix products. "auto" takes the fastest that the hardware has natively."""
    if precision != "auto":
        if precision not in PRECISIONS:
            raise unknown("precision", precision, ["auto", *PRECISIONS])
        asks_gpu_for_bf16 = PRECISIONS[precision] == torch.bfloat16 and device.type == "cuda"
        if asks_gpu_for_bf16 and _fastest_dtype(device) != torch.bfloat16:
            raise InputError(f"This GPU only emulates {precision}, very slowly. Set the precision to auto or 16-mixed.")
        return PRECISIONS[precision]
    return _fastest_dtype(device)


def get_precision_name(dtype: torch.dtype) -> str:
    """Return the shortest value of a `precision` setting that selects `dtype`."""
    return next(name for name, known in PRECISIONS.items() if known == dtype)


def _fastest_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        # torch.cuda.is_bf16_supported() would also count a V100's slow emulation.
        major, _ = torch.cuda.get_device_capability(device)
        if major >= 8:
            return torch.bfloat16
        return torch.float16 if major == 7 else torch.float32
    flags = Path("/proc/cpuinfo")
    return torch.bfloat16 if flags.exists() and "avx512_bf16" in flags.read_text() else torch.float32


def supports_flash_attention(device: torch.device, dtype: torch.dtype) -> bool:
    """Flash attention and cuDNN's attention need half precision, on Ampere or a later GPU."""
    return device.type == "cuda" and dtype != torch.float32 and torch.cuda.get_device_capability(device)[0] >= 8


def all_gather_objects(value: Any) -> list[Any]:
    """Return each rank's `value`, in the order of the ranks. It is a collective call."""
    if not torch.distributed.is_initialized():
        return [value]
    gathered = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(gathered, value)
    return gathered


def clock(device: torch.device) -> float:
    """Seconds, read once the device has finished the work that it was given."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def peak_bytes(device: torch.device) -> int:
    """The most memory that this process has held on the device."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    # macOS counts in bytes, and Linux in KiB.
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def send_to_device(arrays: Sequence[NDArray[Any]], dtype: torch.dtype, device: torch.device) -> Tensor:
    """The arrays as one flat tensor on the device. A copy from pinned memory is queued, so the host doesn't wait."""
    staged = torch.empty(sum(array.size for array in arrays), dtype=dtype, pin_memory=device.type == "cuda")
    np.concatenate([array.ravel() for array in arrays], out=staged.numpy())
    return staged.to(device, non_blocking=True)


def seed_device(device: torch.device, seed: int) -> None:
    """Seed this device's default generator alone, which is far quicker than `torch.manual_seed`."""
    generator = torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
    generator.manual_seed(seed)
