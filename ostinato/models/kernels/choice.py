"""The kernels that a training micro-batch runs on: eager or compiled regions, and the attention kernel.

A region is a function marked `compilable`, so the compiled code is generated from the eager code. Attention and the
drawing of dropout masks stay outside the regions. Sequence lengths therefore never cause a recompilation, and the
eager and the compiled code use the same random numbers.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from enum import StrEnum
from functools import cache, wraps
from typing import Any, cast

import torch
from torch import Tensor

# This fusion applies only above some row counts, so each region would be compiled again for each range between them.
INDUCTOR_OPTIONS: dict[str, Any] = {"triton.mix_order_reduction": False}


class AttentionKernel(StrEnum):
    SDPA = "scaled dot-product attention"
    """One call of torch's default kernel for each sequence length. It runs on every device."""
    FLASH = "variable-length flash attention"
    """One call for all lengths, which skips the keys outside a causal window. It needs Ampere and half precision."""
    CUDNN = "cuDNN attention"
    """One call for each sequence length. cuDNN builds an execution plan for each new shape."""


@dataclass(frozen=True)
class KernelChoice:
    compiled: bool = False
    attention: AttentionKernel = AttentionKernel.SDPA
    attention_dropout: bool = True
    """False while attention kernels are compared, because each kernel draws its own dropout masks."""

    def __str__(self) -> str:
        return f"{'compiled' if self.compiled else 'eager'} code with {self.attention}"


DEFAULT_KERNELS = KernelChoice()
_current_choice = ContextVar("kernel_choice", default=DEFAULT_KERNELS)


def get_kernel_choice() -> KernelChoice:
    return _current_choice.get()


@contextmanager
def use_kernels(choice: KernelChoice) -> Iterator[None]:
    """Run the forward passes inside the context on `choice`. Their backward passes follow it wherever they run."""
    token = _current_choice.set(choice)
    try:
        yield
    finally:
        _current_choice.reset(token)


def compilable[Region: Callable[..., Any]](region: Region) -> Region:
    """Mark a function as a region. The first axis of each tensor argument, its row count, may vary between calls."""

    def run_or_trace(*arguments: Any) -> Any:
        if not torch.compiler.is_compiling():
            warnings.warn(f"No compiled graph accepts the inputs of {region.__name__}. It runs eagerly.", stacklevel=1)
        return region(*arguments)

    @cache
    def compile_region() -> Callable[..., Any]:
        return torch.compile(run_or_trace, fullgraph=True, dynamic=False, options=INDUCTOR_OPTIONS)

    @wraps(region)
    def run_region(*arguments: Any) -> Any:
        if not get_kernel_choice().compiled:
            return region(*arguments)
        compiled_region = compile_region()
        _mark_rows_dynamic(arguments)
        return compiled_region(*arguments)

    return cast(Region, run_region)


def _mark_rows_dynamic(value: Any) -> None:
    if isinstance(value, Tensor):
        torch._dynamo.mark_dynamic(value, 0)
    elif isinstance(value, tuple):
        for item in value:
            _mark_rows_dynamic(item)
