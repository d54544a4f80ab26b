"""Views of packed rows, in which sequences lie end to end, as blocks of equally long sequences."""

from collections.abc import Sequence

from torch import Tensor


def split_into_blocks(rows: Tensor, shapes: Sequence[tuple[int, int]]) -> list[Tensor]:
    """View rows x ... as one sequences x frames x ... tensor for each (sequences, frames) in `shapes`."""
    # The backward pass of a split copies the gradient, even when there is only one part.
    parts = rows.split([sequences * frames for sequences, frames in shapes]) if len(shapes) > 1 else [rows]
    return [part.unflatten(0, shape) for part, shape in zip(parts, shapes, strict=True)]
