"""Matrix products, through oneDNN where that is faster.

On a CPU, torch sends float32 products to MKL, which is half as fast as oneDNN on AMD processors with AVX-512. Without
AVX-512, MKL is the faster. The operators used here are those that torch.compile emits; a build of torch that lacks them
uses its usual product.
"""

import platform
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ostinato.models.kernels.switch import uses_cpu_kernels

HAS_ONEDNN = platform.machine() in ("x86_64", "AMD64") and hasattr(torch.ops.mkldnn, "_linear_pointwise")
PREFERS_ONEDNN_IN_FLOAT32 = torch.backends.cpu.get_cpu_capability() == "AVX512"
# For a smaller product, setting up oneDNN takes longer than oneDNN saves.
MIN_MULTIPLICATIONS = 2**22


def product_dtype(hidden: Tensor) -> torch.dtype:
    """The dtype in which `hidden` is multiplied: the dtype of autocast if that is on, and else its own."""
    device = hidden.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else hidden.dtype


def uses_onednn(hidden: Tensor) -> bool:
    """Whether oneDNN computes the products with `hidden`, on its device and in its `product_dtype`."""
    if not (HAS_ONEDNN and uses_cpu_kernels(hidden)):
        return False
    dtype = product_dtype(hidden)
    if dtype == torch.float32:
        return PREFERS_ONEDNN_IN_FLOAT32
    return dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """left @ right + bias, for two matrices. Without a bias, also for two equally long stacks of matrices."""
    multiplications = left.shape[-2] * left.shape[-1] * right.shape[-1]
    # Only float32 gains, because torch already sends bfloat16 products to oneDNN.
    if multiplications < MIN_MULTIPLICATIONS or product_dtype(left) != torch.float32 or not uses_onednn(left):
        return left @ right if bias is None else functional.linear(left, right.T, bias)
    if left.ndim == 2:
        return _OneDnnProduct.apply(left, right, bias)
    products = [_OneDnnProduct.apply(*pair, None) for pair in zip(left, right, strict=True)]
    return products[0][None] if len(products) == 1 else torch.stack(products)


def multiply_complex(left: Tensor, right: Tensor) -> Tensor:
    """Multiply complex numbers whose real and imaginary parts lie along the last axis."""
    if not torch.compiler.is_compiling():
        return torch.view_as_real(torch.view_as_complex(left) * torch.view_as_complex(right))
    # Inductor generates no kernels for complex tensors. In eager code this form takes four passes in place of one.
    signs = 2 * torch.arange(2, device=left.device) - 1
    return left * right[..., :1] + left.flip(-1) * (signs * right[..., 1:])


class _OneDnnProduct(torch.autograd.Function):
    """oneDNN's operator has no gradient of its own, so the backward pass is written here."""

    @staticmethod
    def forward(context: Any, left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(left, right)
        return _onednn_multiply(left, right, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        left, right = context.saved_tensors
        needs_left, needs_right, needs_bias = context.needs_input_grad
        left_gradient = _onednn_multiply(gradient, right.T) if needs_left else None
        bias_gradient = gradient.sum(0) if needs_bias else None
        right_gradient = None
        if needs_right:
            # In the layout of `right`, so that a weight's gradient needs no transposing copy.
            if right.is_contiguous():
                right_gradient = _onednn_multiply(left.T, gradient)
            else:
                right_gradient = _onednn_multiply(gradient.T, left).T
        return left_gradient, right_gradient, bias_gradient


def _onednn_multiply(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    # The weight must be contiguous or transposed. With other strides, oneDNN falls back on a very slow loop.
    weight = right.T if right.is_contiguous() else right.T.contiguous()
    return torch.ops.mkldnn._linear_pointwise(left, weight, bias, "none", [], "")
