"""The linear layers of transformers' model. Without gradients on a CPU, oneDNN fuses their bias and GELU."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ostinato.models.kernels.products import product, product_dtype, uses_onednn
from ostinato.models.kernels.switch import uses_cpu_kernels

# For a smaller input or layer, setting up a fused product takes longer than it saves.
MIN_ROWS = 128
MIN_ROWS_WITHOUT_GRADIENTS = 16
MIN_WEIGHTS = 256 * 256

# Inside `fixed_weights`: each layer's weight in oneDNN's layout, by (layer, dtype).
_prepared_weights: ContextVar[dict[Any, Tensor] | None] = ContextVar("prepared_weights", default=None)


@contextmanager
def fixed_weights() -> Iterator[None]:
    """Promise that no weight changes inside, so that each is cast and laid out for the processor only once."""
    token = _prepared_weights.set({})
    try:
        yield
    finally:
        _prepared_weights.reset(token)


def linear(layer: Any, hidden: Tensor, gelu: bool = False) -> Tensor:
    """An nn.Linear on rows x width, and then the exact GELU if asked."""
    min_rows = MIN_ROWS if torch.is_grad_enabled() else MIN_ROWS_WITHOUT_GRADIENTS
    # The device is tested first, so that a compiled region doesn't depend on its row count.
    is_large = uses_cpu_kernels(hidden) and len(hidden) >= min_rows and layer.weight.numel() >= MIN_WEIGHTS
    if is_large and not torch.is_grad_enabled() and uses_onednn(hidden):
        return _fused_linear(layer, hidden, gelu)
    output = product(hidden, layer.weight.T, layer.bias) if is_large else layer(hidden)
    return functional.gelu(output) if gelu else output


def _fused_linear(layer: Any, hidden: Tensor, gelu: bool) -> Tensor:
    """The product, the bias and the GELU in one oneDNN call, which has no gradient."""
    dtype, onednn = product_dtype(hidden), torch.ops.mkldnn
    prepared = _prepared_weights.get()
    if prepared is None:
        weight = layer.weight.to(dtype)
    else:
        if (layer, dtype) not in prepared:
            prepared[layer, dtype] = onednn._reorder_linear_weight(layer.weight.to(dtype), len(hidden))
        weight = prepared[layer, dtype]
    activation, approximation = ("gelu", "none") if gelu else ("none", "")
    return onednn._linear_pointwise(hidden.to(dtype), weight, layer.bias.to(dtype), activation, [], approximation)


def linears(layers: list[Any], hidden: Tensor) -> tuple[Tensor, ...]:
    """The outputs of several nn.Linear layers of one shape, such as the query, key and value, on the same rows."""
    if uses_cpu_kernels(hidden):
        return tuple(linear(layer, hidden) for layer in layers)
    # Joining the layers into one product halves their kernel launches on a GPU. On a CPU it would only add copies.
    weight, bias = torch.cat([layer.weight for layer in layers]), torch.cat([layer.bias for layer in layers])
    return functional.linear(hidden, weight, bias).chunk(len(layers), dim=1)
