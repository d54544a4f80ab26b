"""How far two computations of one loss and its gradients may differ, for `check` and for the selection of kernels."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn

# Relative errors: several times what rounding gives, and far below what a wrong kernel gives.
LOSS_LIMITS = {torch.float32: 1e-4, torch.bfloat16: 5e-3, torch.float16: 1e-3}
GRADIENT_LIMITS = {torch.float32: 1e-3, torch.bfloat16: 1e-1, torch.float16: 2e-2}


def group_gradients_by_layer(network: nn.Module, gradients: Iterable[Tensor]) -> dict[str, Tensor]:
    """Join the gradients of each layer into one vector, because that of a bias alone can cancel down to round-off.

    gradients: one for each parameter of `network` that requires a gradient, in order.
    """
    names = [name for name, parameter in network.named_parameters() if parameter.requires_grad]
    by_layer = defaultdict(list)
    for name, gradient in zip(names, gradients, strict=True):
        by_layer[name.rpartition(".")[0] or name].append(gradient.flatten())
    return {name: torch.cat(parts) for name, parts in by_layer.items()}
