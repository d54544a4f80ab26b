"""Scaled dot-product attention, by torch's fused kernels.

On a CPU, plain products are faster in three cases, which are written here: with dropout, for a long sequence in
float32, and for training in bfloat16 under a mask.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import lru_cache
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from ostinato.hardware import send_to_device
from ostinato.models.kernels.blocks import split_into_blocks
from ostinato.models.kernels.choice import AttentionKernel, get_kernel_choice
from ostinato.models.kernels.dropout import draw_keep_mask
from ostinato.models.kernels.products import product, product_dtype, uses_onednn
from ostinato.models.kernels.switch import uses_cpu_kernels

# Heads are processed in chunks of about this many attention weights, which fit in the processor's cache.
WEIGHTS_AT_ONCE = 2**20
QUERIES_AT_ONCE = 128
# A V100 has no flash attention, and uses the memory-efficient kernel.
GPU_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def attend_packed(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    query_counts: Sequence[int],
    key_counts: Sequence[int],
    dropout_rate: float,
) -> Tensor:
    """Attention within each of several sequences that lie end to end.

    query, key, value: rows x heads x channels. The output has the shape of `query`.
    query_counts, key_counts: each sequence's rows in `query`, and in `key` and `value`.
    """
    choice = get_kernel_choice()
    dropout_rate = dropout_rate if choice.attention_dropout else 0.0
    if choice.attention == AttentionKernel.FLASH:
        return _attend_with_flash(query, key, value, query_counts, key_counts, dropout_rate)
    # Consecutive sequences with equally many queries and keys share one call, as all clips of a training group do.
    calls = [(len(list(equal)), *counts) for counts, equal in groupby(zip(query_counts, key_counts, strict=True))]
    query_shapes = [(sequence_count, query_count) for sequence_count, query_count, _ in calls]
    key_shapes = [(sequence_count, key_count) for sequence_count, _, key_count in calls]
    inputs = _split_by_call(query, query_shapes), _split_by_call(key, key_shapes), _split_by_call(value, key_shapes)
    outputs = [attend(*call, dropout_rate).transpose(1, 2).flatten(0, 1) for call in zip(*inputs, strict=True)]
    return outputs[0] if len(outputs) == 1 else torch.cat(outputs)


def attend_in_window(query: Tensor, key: Tensor, value: Tensor, window: int) -> Tensor:
    """Causal attention, in which each query sees `window` keys, the last of which is its own frame's.

    query, key, value: sequences x frames x heads x channels. The output has the shape of `query`. `key` and `value`
    may begin with earlier frames than `query`, and all three end with the same frame.
    """
    (sequence_count, query_count), key_count = query.shape[:2], key.shape[1]
    if get_kernel_choice().attention == AttentionKernel.FLASH:
        packed = query.flatten(0, 1), key.flatten(0, 1), value.flatten(0, 1)
        counts = [query_count] * sequence_count, [key_count] * sequence_count
        return _attend_with_flash(*packed, *counts, window=window).view(query.shape)
    visible = _make_window_mask(query_count, key_count, window, query.device)
    return attend(query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2), 0.0, visible).transpose(1, 2)


def attend(query: Tensor, key: Tensor, value: Tensor, dropout_rate: float, visible: Tensor | None = None) -> Tensor:
    """The inputs and the output are sequences x heads x frames x channels. `visible` is a mask of queries x keys."""
    if visible is None and not dropout_rate and _gains_from_onednn(query, key):
        return _attend_by_head(query, key, value)
    trains_in_bf16 = query.requires_grad and query.dtype == torch.bfloat16
    if visible is not None and not dropout_rate and trains_in_bf16 and uses_cpu_kernels(query):
        return _attend_in_blocks(query, key, value, visible)
    if visible is not None or not (uses_cpu_kernels(query) and 0 < dropout_rate < 1):
        with nullcontext() if query.is_cpu else sdpa_kernel(_list_gpu_kernels(key.shape[2]), set_priority=True):
            return functional.scaled_dot_product_attention(query, key, value, visible, dropout_p=dropout_rate)
    scaled_query = query * query.shape[-1] ** -0.5
    by_head = [tensor.flatten(0, 1).contiguous() for tensor in (scaled_query, key, value)]
    return _AttentionWithDropout.apply(*by_head, dropout_rate).view(query.shape)


def _list_gpu_kernels(key_count: int) -> list[SDPBackend]:
    """Return the kernels in order of priority. torch takes the first that accepts the inputs."""
    # At these lengths, cuDNN before 9.26 can give gradients that are not finite on an H100.
    uses_cudnn = get_kernel_choice().attention == AttentionKernel.CUDNN and key_count % 128 != 64
    return [SDPBackend.CUDNN_ATTENTION, *GPU_KERNELS] if uses_cudnn else GPU_KERNELS


def _split_by_call(rows: Tensor, shapes: Sequence[tuple[int, int]]) -> list[Tensor]:
    """View the rows as one sequences x heads x frames x channels tensor for each (sequences, frames) in `shapes`."""
    return [block.transpose(1, 2) for block in split_into_blocks(rows, shapes)]


def _attend_with_flash(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    query_counts: Sequence[int],
    key_counts: Sequence[int],
    dropout_rate: float = 0.0,
    window: int | None = None,
) -> Tensor:
    # This is the operator behind torch's varlen_attn, which has no dropout, and in torch 2.10 no window.
    output, *_ = torch.ops.aten._flash_attention_forward(
        query,
        key,
        value,
        _compute_row_offsets(tuple(query_counts), query.device),
        _compute_row_offsets(tuple(key_counts), query.device),
        max(query_counts),
        max(key_counts),
        dropout_rate,
        is_causal=False,
        return_debug_mask=False,
        window_size_left=None if window is None else window - 1,
        window_size_right=None if window is None else 0,
    )
    return output


# The layers of a forward pass share the results of these two functions.
@lru_cache(maxsize=4)
def _compute_row_offsets(row_counts: tuple[int, ...], device: torch.device) -> Tensor:
    return send_to_device([np.cumsum([0, *row_counts])], torch.int32, device)


@lru_cache(maxsize=1)
@torch.inference_mode(False)
def _make_window_mask(query_count: int, key_count: int, window: int, device: torch.device) -> Tensor:
    lags = torch.arange(key_count - query_count, key_count, device=device)[:, None]
    lags = lags - torch.arange(key_count, device=device)
    return (lags >= 0) & (lags < window)


def _gains_from_onednn(query: Tensor, key: Tensor) -> bool:
    """torch's kernel multiplies float32 through MKL. oneDNN is faster once each head is large enough to set it up."""
    is_long = query.shape[2] * key.shape[2] >= WEIGHTS_AT_ONCE
    return is_long and not torch.is_grad_enabled() and product_dtype(query) == torch.float32 and uses_onednn(query)


def _attend_by_head(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    output, rows = torch.empty_like(query), max(WEIGHTS_AT_ONCE // key.shape[2], 1)
    for head in np.ndindex(*query.shape[:2]):
        keys, values = key[head].contiguous(), value[head].contiguous()
        for queries, attended in zip(query[head].split(rows), output[head].split(rows), strict=True):
            scores = product(queries * query.shape[-1] ** -0.5, keys.T)
            attended.copy_(product(scores.softmax(dim=-1), values))
    return output


def _attend_in_blocks(query: Tensor, key: Tensor, value: Tensor, visible: Tensor) -> Tensor:
    """Each block of queries meets only the keys that it can see, whereas torch's kernel scores the hidden ones too.

    The scores are rounded before the softmax, as in transformers' eager attention.
    """
    queries, keys, values = (each.flatten(0, 1).contiguous() for each in (query, key.to(query), value.to(query)))
    outputs = []
    for block, block_visible in zip(queries.split(QUERIES_AT_ONCE, dim=1), visible.split(QUERIES_AT_ONCE), strict=True):
        columns = block_visible.any(dim=0).nonzero()
        seen = slice(int(columns[0]), int(columns[-1]) + 1)
        mask = torch.where(block_visible[:, seen], 0.0, -torch.inf).to(query)
        scores = torch.baddbmm(mask, block, keys[:, seen].mT, alpha=query.shape[-1] ** -0.5)
        outputs.append(scores.softmax(dim=-1) @ values[:, seen])
    return torch.cat(outputs, dim=1).view(query.shape)


class _AttentionWithDropout(torch.autograd.Function):
    """Attention on heads x frames x channels, a few heads at a time. Saves the weights and their dropout masks.

    In half precision the scores are rounded before the softmax, as in transformers' eager attention.
    """

    @staticmethod
    def forward(context: Any, query: Tensor, key: Tensor, value: Tensor, rate: float) -> Tensor:
        output, all_weights, masks = torch.empty_like(query), [], []
        for heads in _head_chunks(query, key):
            weights = product(query[heads], key[heads].mT).softmax(dim=-1)
            kept, context.scale = draw_keep_mask(weights.shape, rate)
            output[heads] = product(kept.to(weights.dtype).mul_(weights), value[heads])
            all_weights.append(weights)
            masks.append(kept)
        context.save_for_backward(query, key, value, *all_weights, *masks)
        return output.mul_(context.scale)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, *saved = context.saved_tensors
        all_weights, masks = saved[: len(saved) // 2], saved[len(saved) // 2 :]
        gradient = gradient.contiguous() * context.scale
        query_gradient, key_gradient, value_gradient = map(torch.empty_like, (query, key, value))
        for heads, weights, mask in zip(_head_chunks(query, key), all_weights, masks, strict=True):
            kept = mask.to(weights.dtype)
            weight_gradient = product(gradient[heads], value[heads].mT).mul_(kept)
            score_gradient = torch.ops.aten._softmax_backward_data(weight_gradient, weights, -1, weights.dtype)
            query_gradient[heads] = product(score_gradient, key[heads])
            # These two are computed transposed, so that oneDNN copies the narrow matrix, not the frames x frames one.
            key_gradient[heads] = product(query[heads].mT, score_gradient).mT
            value_gradient[heads] = product(gradient[heads].mT, kept.mul_(weights)).mT
        return query_gradient, key_gradient, value_gradient, None


def _head_chunks(query: Tensor, key: Tensor) -> list[slice]:
    at_once = max(WEIGHTS_AT_ONCE // (query.shape[1] * key.shape[1]), 1)
    return [slice(first, first + at_once) for first in range(0, len(query), at_once)]
