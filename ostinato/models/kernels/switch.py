"""The one switch to plain torch, from our own CPU kernels and from a GPU's other attention kernels.

OSTINATO_PLAIN_TORCH=1 turns the kernels off. It is an environment variable so that every rank of a run inherits it.
`layer_norm` ignores the switch, because it corrects a gradient and is not there for speed.
"""

import os

import torch
from torch import Tensor

PLAIN_TORCH = "OSTINATO_PLAIN_TORCH"


def is_plain_torch_requested() -> bool:
    return os.environ.get(PLAIN_TORCH, "") not in ("", "0")


def uses_cpu_kernels(tensor: Tensor) -> bool:
    """Whether our own products, linear layers, convolution, dropout and attention handle this tensor.

    A compiled region uses plain torch, and leaves the kernels to the compiler.
    """
    return not torch.compiler.is_compiling() and tensor.is_cpu and not is_plain_torch_requested()
