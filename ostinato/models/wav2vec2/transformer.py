"""wav2vec2's transformer, on the parameters of transformers' model, for training, surprise and features alike.

Sequences are packed end to end as rows x width, so that unequal lengths need no padding.
`encoder` is a Wav2Vec2Model's `encoder`, of either norm order.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ostinato.models.kernels.attention import attend_packed
from ostinato.models.kernels.choice import compilable
from ostinato.models.kernels.dropout import DropoutMask, apply_dropout, draw_dropout_mask, dropout
from ostinato.models.kernels.layer_norm import layer_norm
from ostinato.models.kernels.linear import linear, linears
from ostinato.models.kernels.products import product_dtype


@dataclass(frozen=True)
class RowSelection:
    """Some rows of a packed tensor, such as the masked frames."""

    index: Tensor
    """The rows, in ascending order."""
    counts: Sequence[int]
    """How many of the rows each sequence has."""


class _LayerMasks(NamedTuple):
    attention_output: DropoutMask | None
    activation: DropoutMask | None
    feed_forward_output: DropoutMask | None


def run_transformer(
    encoder: Any,
    hidden: Tensor,
    lengths: Sequence[int],
    keep: RowSelection | None = None,
    dropped_layers: Sequence[Collection[int]] = (),
    observe: Callable[[Tensor], None] | None = None,
) -> Tensor:
    """Run the layers on packed sequences to which the positional embedding has been added.

    lengths: the rows of each sequence.
    keep: return these rows alone; the last layer computes no others.
    dropped_layers: for each sequence, the layers that layerdrop leaves out.
    observe: called with the input of the first layer and the output of each. In a pre-norm
        model the last of these is taken after the final LayerNorm.
    """
    pre_norm = encoder.config.do_stable_layer_norm
    if not pre_norm:
        hidden = layer_norm(encoder.layer_norm, hidden)
    hidden = dropout(encoder.dropout, hidden)
    for depth, layer in enumerate(encoder.layers):
        if observe:
            observe(hidden)
        skipping = [depth in dropped for dropped in dropped_layers]
        if any(skipping):
            hidden = _layer_with_layerdrop(layer, hidden, lengths, skipping, pre_norm)
        elif keep and layer is encoder.layers[-1]:
            hidden = _last_layer_on_kept_rows(layer, hidden, lengths, keep, pre_norm)
            keep = None
        else:
            hidden = _layer(layer, hidden, lengths, None, pre_norm)
    if keep:
        # The last layer has not selected the rows, because some sequence skipped it.
        hidden = hidden.index_select(0, keep.index)
    if pre_norm:
        hidden = layer_norm(encoder.layer_norm, hidden)
    if observe:
        observe(hidden)
    return hidden


def _last_layer_on_kept_rows(
    layer: Any, hidden: Tensor, lengths: Sequence[int], keep: RowSelection, pre_norm: bool
) -> Tensor:
    if layer.training:
        return _layer(layer, hidden, lengths, keep, pre_norm)
    # Scoring a few rows leaves the last layer little to do, so float32 costs little there and trims the error.
    with torch.autocast(hidden.device.type, enabled=False):
        return _layer(layer, hidden.float(), lengths, keep, pre_norm)


def _layer_with_layerdrop(
    layer: Any, hidden: Tensor, lengths: Sequence[int], skipping: Sequence[bool], pre_norm: bool
) -> Tensor:
    """The layer on the sequences that don't skip it. The rows of the others stay as they are."""
    if all(skipping):
        return _skip_layer(layer, hidden)
    sequences = list(hidden.split(list(lengths)))
    running = [place for place, skips in enumerate(skipping) if not skips]
    running_lengths = [lengths[place] for place in running]
    output = _layer(layer, torch.cat([sequences[place] for place in running]), running_lengths, None, pre_norm)
    for place, rows in zip(running, output.split(running_lengths), strict=True):
        sequences[place] = rows
    return torch.cat(sequences)


def _skip_layer(layer: Any, hidden: Tensor) -> Tensor:
    """Give a skipped layer zero gradients, at its usual place in the backward pass.

    DDP then needs no search for unused parameters, still overlaps communication with the backward pass, and gives the
    same update on any number of ranks.
    """
    return hidden + 0 * torch.stack([parameter.view(-1)[0] for parameter in layer.parameters()]).sum()


def _layer(layer: Any, hidden: Tensor, lengths: Sequence[int], keep: RowSelection | None, pre_norm: bool) -> Tensor:
    """One transformer layer. With `keep`, only those rows are returned."""
    attention, feed_forward = layer.attention, layer.feed_forward
    # Clips keep unequal numbers of rows, so each needs its own attention call. In training on a GPU, it is cheaper to
    # compute all rows.
    queries = keep if hidden.is_cpu or not layer.training else None
    projections = _project_inputs(layer, hidden, queries.index if queries else None, pre_norm)
    query, key, value = (rows.unflatten(1, (attention.num_heads, -1)) for rows in projections)
    dropout_rate = attention.dropout if layer.training else 0.0
    attended = attend_packed(query, key, value, queries.counts if queries else lengths, lengths, dropout_rate)
    attended = attended.flatten(1).contiguous()
    if keep:
        hidden = hidden.index_select(0, keep.index)
        attended = attended if queries else attended.index_select(0, keep.index)
    masks = _LayerMasks(
        draw_dropout_mask(layer.dropout, hidden),
        draw_dropout_mask(feed_forward.intermediate_dropout, hidden, feed_forward.intermediate_dense.out_features),
        draw_dropout_mask(feed_forward.output_dropout, hidden),
    )
    return _finish_layer(layer, hidden, attended, masks, pre_norm)


@compilable
def _project_inputs(layer: Any, hidden: Tensor, query_index: Tensor | None, pre_norm: bool) -> tuple[Tensor, ...]:
    """Return the queries, keys and values of rows x width. With `query_index`, only those rows give queries."""
    attention = layer.attention
    hidden = layer_norm(layer.layer_norm, hidden) if pre_norm else hidden
    hidden = hidden.to(product_dtype(hidden))
    if query_index is None:
        return linears([attention.q_proj, attention.k_proj, attention.v_proj], hidden)
    queries = linear(attention.q_proj, hidden.index_select(0, query_index))
    return queries, *linears([attention.k_proj, attention.v_proj], hidden)


@compilable
def _finish_layer(layer: Any, hidden: Tensor, attended: Tensor, masks: _LayerMasks, pre_norm: bool) -> Tensor:
    """Return the layer's output from its input `hidden` and attention's output `attended`, both rows x width."""
    hidden = hidden + apply_dropout(linear(layer.attention.out_proj, attended), masks.attention_output)
    if pre_norm:
        return hidden + _feed_forward(layer, layer_norm(layer.final_layer_norm, hidden), masks)
    hidden = layer_norm(layer.layer_norm, hidden)
    return layer_norm(layer.final_layer_norm, hidden + _feed_forward(layer, hidden, masks))


def _feed_forward(layer: Any, hidden: Tensor, masks: _LayerMasks) -> Tensor:
    block = layer.feed_forward
    if layer.attention.config.hidden_act == "gelu":
        inner = linear(block.intermediate_dense, hidden, gelu=True)
    else:
        inner = block.intermediate_act_fn(linear(block.intermediate_dense, hidden))
    inner = apply_dropout(inner, masks.activation)
    return apply_dropout(linear(block.output_dense, inner), masks.feed_forward_output)
