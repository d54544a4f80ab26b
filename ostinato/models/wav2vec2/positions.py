"""wav2vec2's positional convolution. `encoder` is a Wav2Vec2Model's `encoder`."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ostinato.models.kernels.blocks import split_into_blocks
from ostinato.models.kernels.convolution import channels_last, convolve

# cuDNN builds and keeps a plan for each length. Lengths are therefore rounded up to this many significant bits,
# which leaves four lengths between one power of two and the next.
LENGTH_DIGITS = 3


def add_positions(encoder: Any, frames: Tensor) -> Tensor:
    """Add the positional embedding to clips x frames x width."""
    embedding = encoder.pos_conv_embed
    if not frames.is_cpu:
        return frames + embedding(frames)
    positions = convolve(embedding.conv, frames, channels_last(embedding.conv.weight))
    return frames + embedding.activation(positions[:, : frames.shape[1]].contiguous())


def add_positions_packed(encoder: Any, rows: Tensor, lengths: Sequence[int]) -> Tensor:
    """Add the positional embedding to rows x width, in which clips of these lengths lie end to end."""
    shapes = [(len(list(clips)), length) for length, clips in groupby(lengths)]
    if rows.is_cpu:
        return torch.cat([add_positions(encoder, block).flatten(0, 1) for block in split_into_blocks(rows, shapes)])

    # A GPU convolves all clips as one sequence. A gap of zeros after each clip acts as the convolution's padding.
    (gap,) = encoder.pos_conv_embed.conv.padding
    spaced = [functional.pad(block, (0, 0, 0, gap)).flatten(0, 1) for block in split_into_blocks(rows, shapes)]
    used = len(rows) + gap * len(lengths)
    sequence = torch.cat([*spaced, rows.new_zeros(_rounded_length(used) - used, rows.shape[1])])
    sequence = add_positions(encoder, sequence[None])[0, :used]
    blocks = split_into_blocks(sequence, [(clips, length + gap) for clips, length in shapes])
    return torch.cat([block[:, : block.shape[1] - gap].flatten(0, 1) for block in blocks])


def _rounded_length(length: int) -> int:
    step = 2 ** max(length.bit_length() - LENGTH_DIGITS, 0)
    return length + -length % step
