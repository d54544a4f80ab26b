"""The causal transformer: pre-norm layers with rotary positions, each attending to a sliding window of the past.

The layers are made of torch's own parts. nn.TransformerEncoderLayer has no rotary positions and no cache of keys.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ostinato.hardware import send_to_device
from ostinato.models.causal.front_end import BANDS, CODEBOOKS, CODES, LEVELS, SILENCE, FrontEnd, Tokens
from ostinato.models.causal.memory import Memory
from ostinato.models.kernels.attention import attend_in_window
from ostinato.models.kernels.choice import compilable
from ostinato.models.kernels.dropout import DropoutMask, apply_dropout, draw_dropout_mask
from ostinato.models.kernels.linear import linear, linears
from ostinato.models.kernels.products import multiply_complex, product_dtype

# The embedding sees this many frames, up to the current one.
EMBEDDED_FRAMES = 8
ROTARY_BASE = 10_000
# In turn for each head, how many frames earlier than its value a key is taken. A head with a lag that finds a key like
# its query reads what came next on that occasion. Without lags, two layers must learn to do that together.
KEY_LAGS = (0, 2, 4, 6)
MAX_KEY_LAG = max(KEY_LAGS)
LOGITS = LEVELS + CODEBOOKS * CODES


@dataclass(frozen=True)
class Architecture:
    layers: int
    width: int
    inner_width: int
    heads: int
    context_frames: int
    """Each layer attends to this many frames, the current one included."""
    horizon_frames: int
    """How many of the coming frames are predicted."""


class Output(NamedTuple):
    hidden_states: list[Tensor]
    """Sounds x frames x width: the input of the first layer, then the output of each, the last after the final norm."""
    tokens: Tokens


class Prediction:
    """A distribution over a frame's tokens: p(level), and unless it is silent, p(shape) for each codebook."""

    def __init__(self, logits: Tensor) -> None:
        level, shapes = logits.float().split([LEVELS, CODEBOOKS * CODES], dim=-1)
        self.level = level.log_softmax(dim=-1)
        self.shapes = shapes.unflatten(-1, (CODEBOOKS, CODES)).log_softmax(dim=-1)

    def surprise(self, tokens: Tokens) -> Tensor:
        """Minus the log-probability of the tokens, in nats."""
        level = self.level.gather(-1, tokens.level[..., None]).squeeze(-1)
        shapes = self.shapes.gather(-1, tokens.shapes[..., None]).sum(dim=(-2, -1))
        return -(level + shapes * (tokens.level != SILENCE))

    def entropy(self) -> Tensor:
        """The expected surprise, in nats."""
        level = (self.level.exp() * self.level).sum(dim=-1)
        shapes = (self.shapes.exp() * self.shapes).sum(dim=(-2, -1))
        return -(level + shapes * (1 - self.level[..., SILENCE].exp()))


class CausalNetwork(nn.Module):
    def __init__(self, architecture: Architecture, dropout_rate: float = 0.0) -> None:
        super().__init__()
        self.architecture, width = architecture, architecture.width
        self.front_end = FrontEnd()
        self.embed_frame = nn.Linear(BANDS, width)
        self.embed_past = nn.Linear(EMBEDDED_FRAMES * BANDS, width)
        self.layers = nn.ModuleList(Layer(architecture, dropout_rate) for _ in range(architecture.layers))
        self.final_norm = nn.LayerNorm(width)
        self.heads = nn.Linear(width, architecture.horizon_frames * LOGITS)
        self.prior = nn.Parameter(torch.zeros(LOGITS))
        """The logits of a guess that has heard nothing, and knows only how common each token is."""

    def forward(self, windows: Tensor, memory: Memory) -> Output:
        """The next piece of some sounds, as sounds x frames x samples. `memory` is brought up to its end."""
        bands, tokens = self.front_end(windows, memory)
        sounds, frames, _ = bands.shape
        recent = memory.zero_padded_past("bands", bands, EMBEDDED_FRAMES - 1)
        recent = recent.unfold(1, EMBEDDED_FRAMES, 1).reshape(sounds * frames, -1)
        # The sum of the layers' outputs stays in float32 under autocast.
        hidden = linear(self.embed_frame, bands.flatten(0, 1)).float() + linear(self.embed_past, recent, gelu=True)

        positions = _compute_positions(self.architecture, memory.frames_heard, sounds, frames, hidden.device)
        hidden_states = []
        for layer in self.layers:
            hidden_states.append(hidden)
            hidden = layer(hidden, sounds, positions, memory)
        hidden_states.append(self.final_norm(hidden))
        memory.frames_heard += frames
        return Output([each.view(sounds, frames, -1) for each in hidden_states], tokens)

    def logits(self, last_hidden: Tensor) -> Tensor:
        """Map ... x width to ... x horizon x LOGITS. At frame t, head h predicts frame t + 1 + h."""
        return linear(self.heads, last_hidden.flatten(0, -2)).view(*last_hidden.shape[:-1], -1, LOGITS)


class Positions(NamedTuple):
    """What every layer needs to know about the positions of a piece's rows, which are sounds x frames."""

    rotations: Tensor
    """Rows x 1 x pairs of channels x 2: the cosine and the sine of each angle."""
    key_index: Tensor
    """Rows x heads: the index of each lagged key, among the cached keys followed by the current piece's."""


def _compute_positions(
    architecture: Architecture, first_frame: int, sound_count: int, frame_count: int, device: torch.device
) -> Positions:
    heads, pairs = architecture.heads, architecture.width // architecture.heads // 2
    frame = torch.arange(frame_count, device=device)
    # After an hour of sound, float32 would leave an angle only two digits.
    pair = torch.arange(pairs, dtype=torch.float64, device=device)
    # Half of the pairs don't turn, so that they can match sounds at any lag.
    frequencies = torch.where(2 * pair < pairs, ROTARY_BASE ** (-2 * pair / pairs), 0.0)
    angles = (first_frame + frame)[:, None, None] * frequencies
    rotations = torch.stack([angles.cos(), angles.sin()], dim=-1).float().repeat(sound_count, 1, 1, 1)

    head, sound = torch.arange(heads, device=device), torch.arange(sound_count, device=device)[:, None, None]
    lagged_frame = frame[:, None] - send_to_device([np.resize(KEY_LAGS, heads)], torch.int64, device)
    cached_row = (sound + 1) * MAX_KEY_LAG + lagged_frame
    current_row = sound_count * MAX_KEY_LAG + sound * frame_count + lagged_frame
    key_index = torch.where(lagged_frame < 0, cached_row, current_row) * heads + head
    return Positions(rotations, key_index.flatten(0, 1))


class Layer(nn.Module):
    def __init__(self, architecture: Architecture, dropout_rate: float) -> None:
        super().__init__()
        width, self.heads, self.window = architecture.width, architecture.heads, architecture.context_frames
        self.attention_norm, self.feed_forward_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.key, self.value, self.attention_out = (nn.Linear(width, width) for _ in range(4))
        self.expand = nn.Linear(width, architecture.inner_width)
        self.contract = nn.Linear(architecture.inner_width, width)
        self.dropout = nn.Dropout(dropout_rate)

    def forward(self, hidden: Tensor, sound_count: int, positions: Positions, memory: Memory) -> Tensor:
        """`hidden` is (sounds x frames) x width."""
        no_keys = hidden.new_empty(sound_count, 0, hidden.shape[1], dtype=product_dtype(hidden))
        past_keys = memory.zero_padded_past((self.key, "unlagged"), no_keys, MAX_KEY_LAG).flatten(0, 1)
        projections = _project_inputs(self, hidden, past_keys, positions)
        query, key, value, unlagged_keys = (rows.unflatten(0, (sound_count, -1)) for rows in projections)
        memory.after_past((self.key, "unlagged"), unlagged_keys[:, -MAX_KEY_LAG:], MAX_KEY_LAG)
        key = memory.after_past(self.key, key, self.window - 1)
        value = memory.after_past(self.value, value, self.window - 1)
        attended = attend_in_window(query, key, value, self.window).reshape(hidden.shape).contiguous()
        masks = draw_dropout_mask(self.dropout, hidden), draw_dropout_mask(self.dropout, hidden)
        return _finish_layer(self, hidden, attended, *masks)


@compilable
def _project_inputs(layer: Layer, hidden: Tensor, past_keys: Tensor, positions: Positions) -> tuple[Tensor, ...]:
    """Return the queries, lagged keys and values, as rows x heads x channels, and the unlagged keys, as rows x width.

    past_keys: (sounds x MAX_KEY_LAG) x width, the unlagged keys of the frames before the piece. No gradient flows
    through them, since training passes whole clips.
    """
    hidden = layer.attention_norm(hidden).to(product_dtype(hidden))
    query, key, value = linears([layer.query, layer.key, layer.value], hidden)
    query, value = query.unflatten(1, (layer.heads, -1)), value.unflatten(1, (layer.heads, -1))
    all_keys = torch.cat([past_keys, key]).float().view(-1, query.shape[2])
    lagged_key = all_keys.index_select(0, positions.key_index.flatten()).view(query.shape)
    query, lagged_key = (_rotate(each, positions.rotations).to(value.dtype) for each in (query.float(), lagged_key))
    return query, lagged_key, value, key.detach()


@compilable
def _finish_layer(
    layer: Layer,
    hidden: Tensor,
    attended: Tensor,
    attention_mask: DropoutMask | None,
    feed_forward_mask: DropoutMask | None,
) -> Tensor:
    """Return the layer's output from its input `hidden` and attention's output `attended`, both rows x width."""
    hidden = hidden + apply_dropout(linear(layer.attention_out, attended), attention_mask)
    inner = linear(layer.expand, layer.feed_forward_norm(hidden), gelu=True)
    return hidden + apply_dropout(linear(layer.contract, inner), feed_forward_mask)


def _rotate(vectors: Tensor, rotations: Tensor) -> Tensor:
    """Turn each pair of channels by its angle, so that a query's product with a key depends on their lag alone.

    The vectors are first scaled to an RMS of 1, which bounds the attention logits at any learning rate.
    """
    pairs = functional.rms_norm(vectors, vectors.shape[-1:], eps=1e-6).unflatten(-1, (-1, 2))
    return multiply_complex(pairs, rotations).flatten(-2)
