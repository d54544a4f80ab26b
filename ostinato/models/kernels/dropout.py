"""Dropout in two steps, drawing a mask and applying it, so that a compiled region can take the mask as an argument.

On a CPU, torch's dropout spends most of its time drawing 64 random bits for each element; 16 are enough.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ostinato.models.kernels.switch import uses_cpu_kernels

LEVELS = 2**16


class DropoutMask(NamedTuple):
    kept: Tensor
    """True or 1 for the elements to keep."""
    scale: float
    """The factor that restores the mean."""


def dropout(module: Any, hidden: Tensor) -> Tensor:
    """Apply the nn.Dropout `module`."""
    if not (uses_cpu_kernels(hidden) and module.training):
        return module(hidden)
    return apply_dropout(hidden, draw_dropout_mask(module, hidden))


def draw_dropout_mask(module: Any, rows: Tensor, width: int | None = None) -> DropoutMask | None:
    """Draw a mask of the nn.Dropout `module`, or return None if the module is inactive.

    The mask has the device and the shape of `rows`, with `width` in place of the last axis if it is given.
    """
    if not (module.training and module.p):
        return None
    shape = (*rows.shape[:-1], width or rows.shape[-1])
    if uses_cpu_kernels(rows):
        return draw_keep_mask(shape, module.p)
    return DropoutMask(rows.new_empty(shape, dtype=torch.bool).bernoulli_(1 - module.p), 1 / (1 - module.p))


def apply_dropout(hidden: Tensor, mask: DropoutMask | None) -> Tensor:
    if mask is None:
        return hidden
    # The compiler derives the backward pass itself, and doesn't cache a graph that calls an autograd.Function.
    return _mask_and_scale(hidden, *mask) if torch.compiler.is_compiling() else _Dropout.apply(hidden, *mask)


def draw_keep_mask(shape: Sequence[int], rate: float) -> DropoutMask:
    """Draw a uint8 mask on the CPU. `rate` is rounded to a multiple of 2^-16."""
    elements = torch.Size(shape).numel()
    dropped_levels = min(round(rate * LEVELS), LEVELS - 1)
    # NumPy draws twice as fast as torch, and compares four times as fast. Its seed comes from torch's generator.
    generator = np.random.SFC64(int(torch.randint(2**62, ())))
    # Each 64-bit word serves four elements.
    levels = generator.random_raw(math.ceil(elements / 4)).view("uint16")[:elements]
    kept = torch.from_numpy(levels >= dropped_levels)
    return DropoutMask(kept.view(torch.uint8).view(*shape), LEVELS / (LEVELS - dropped_levels))


class _Dropout(torch.autograd.Function):
    """Saves one byte for each element for the backward pass."""

    @staticmethod
    def forward(context: Any, hidden: Tensor, kept: Tensor, scale: float) -> Tensor:
        context.save_for_backward(kept)
        context.scale = scale
        return _mask_and_scale(hidden, kept, scale)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        (kept,) = context.saved_tensors
        return _mask_and_scale(gradient, kept, context.scale), None, None


def _mask_and_scale(values: Tensor, kept: Tensor, scale: float) -> Tensor:
    if kept.dtype == torch.bool:
        # This operator is values * kept * scale in a single GPU kernel.
        return torch.ops.aten.native_dropout_backward(values, kept, scale)
    return kept.to(values.dtype).mul_(values).mul_(scale)
