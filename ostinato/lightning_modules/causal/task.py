"""The causal model as a task of the update loop."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ostinato.audio import SAMPLE_RATE
from ostinato.config.schema import Config
from ostinato.datamodules import synthetic
from ostinato.datamodules.batches import Group
from ostinato.errors import InputError
from ostinato.hardware import send_to_device
from ostinato.lightning_modules.task import PreparedGroup, Task
from ostinato.models.base import Model
from ostinato.models.causal.front_end import GEOMETRY, Tokens
from ostinato.models.causal.memory import Memory
from ostinato.models.causal.model import Causal
from ostinato.models.causal.network import Architecture, CausalNetwork, Prediction
from ostinato.models.kernels.choice import AttentionKernel, compilable

# The most that AudioSet's clips of 10 s allow.
DEFAULT_CONTEXT_SECONDS = 7.5
# Clips must be longer than the context. A network that has only ever seen the start of its clip in its window, and no
# longer lags, predicts badly once a long sound's start has left that window.
MAX_CONTEXT_SHARE = 0.75
MAX_PADDING_SHARE = 0.1
# AdamW moves a weight by at most the learning rate at each step, and a rare token's logit has about 10 nats to go.
PRIOR_RATE_FACTOR = 30


def context_seconds(config: Config) -> float:
    """In the time that the network hears, after any speed-up.

    Never change the default: a run doesn't record it, and its weights would fit another context without an error.
    """
    if config.model.context_seconds:
        return config.model.context_seconds
    clip_seconds = config.data.crop_seconds or math.inf
    if config.data.synthetic and not config.data.shards:
        clip_seconds = min(clip_seconds, synthetic.CLIP_SAMPLES / SAMPLE_RATE)
    return min(DEFAULT_CONTEXT_SECONDS, MAX_CONTEXT_SHARE * clip_seconds / min(config.objective.speedups))


def context_frames(config: Config) -> int:
    return max(round(context_seconds(config) * SAMPLE_RATE / GEOMETRY.hop), 1)


@dataclass(frozen=True)
class PacedGroup(PreparedGroup):
    speedup: int
    """The network hears one frame in this many, so the sound is faster at the same pitch."""

    @property
    def frames(self) -> int:
        """Of each clip, as the network hears it."""
        return math.ceil(GEOMETRY.count(self.waveforms.shape[1]) / self.speedup)


class CausalTask(Task[PacedGroup]):
    """The items are the frames that have a frame before them."""

    sum_names = ("loss", "next_frame_loss", "chance_loss")
    is_compilable = True
    attention_kernels = (AttentionKernel.FLASH,)

    @classmethod
    def new_network(cls, config: Config) -> nn.Module:
        model = config.model
        if model.width // model.heads % 2:
            raise InputError(f"model.width is {model.width}, but must be an even multiple of model.heads.")
        context, horizon = context_frames(config), config.objective.horizon_frames
        architecture = Architecture(model.layers, model.width, model.inner_width, model.heads, context, horizon)
        network = CausalNetwork(architecture, model.dropout)
        network.front_end.fill_tables()
        for layer in (*network.layers.modules(), network.heads):
            if isinstance(layer, nn.Linear):
                nn.init.normal_(layer.weight, std=model.init_std)
                nn.init.zeros_(layer.bias)
        # Equal queries and keys make each head start by attending to sounds like the current one.
        for layer in network.layers:
            layer.get_submodule("key").load_state_dict(layer.get_submodule("query").state_dict())
        return network

    @classmethod
    def from_parent(cls, config: Config, parent: Model) -> Self:
        # The default context follows from the data, so it can differ from the parent's though all model keys agree.
        if isinstance(parent, Causal) and parent.network.architecture.context_frames != context_frames(config):
            seconds = parent.network.architecture.context_frames * GEOMETRY.hop / SAMPLE_RATE
            raise InputError(
                f"run.init_from: {parent.name} has another context. Set model.context_seconds={seconds:g}."
            )
        return super().from_parent(config, parent)

    def as_model(self, name: str, network: nn.Module) -> Causal:
        return Causal(name, network)

    def optimizer(self, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        """The prior learns faster than the rest, so that `chance_loss` is soon that of the tokens' frequencies."""
        optimizer = super().optimizer([weights for weights in parameters if weights is not self.network.prior])
        optimizer.add_param_group({"params": [self.network.prior]})

        def speed_up_prior(optimizer: torch.optim.Optimizer, *_: object) -> None:
            rest, prior = optimizer.param_groups
            prior["lr"] = PRIOR_RATE_FACTOR * rest["lr"]

        optimizer.register_step_pre_hook(speed_up_prior)
        return optimizer

    def prepare(self, group: Group, generator: np.random.Generator) -> PacedGroup:
        speedup = int(generator.choice(self.config.objective.speedups))
        return PacedGroup(group.waveforms, int(generator.integers(2**63)), speedup)

    def dummy_group(self) -> PacedGroup:
        return replace(super().dummy_group(), speedup=min(self.config.objective.speedups))

    def weight(self, group: PacedGroup) -> int:
        return len(group.waveforms) * (group.frames - 1)

    def check_clip_lengths(self, shortest: int, longest: int) -> None:
        speedups = self.config.objective.speedups
        if GEOMETRY.count(shortest) <= max(speedups):
            raise InputError(
                f"At a speed-up of {max(speedups)}, the shortest clip has only one frame. Lower objective.speedups, or "
                "raise data.crop_seconds."
            )
        # Crops are rounded down to whole frames.
        most = MAX_CONTEXT_SHARE * (longest + GEOMETRY.hop) / SAMPLE_RATE / min(speedups)
        if context_seconds(self.config) > most:
            pace = f" at a speed-up of {min(speedups)}" if min(speedups) > 1 else ""
            raise InputError(
                f"Nearly all of the audio is in clips of up to {longest / SAMPLE_RATE:.1f} s, too little to learn a "
                f"context of {context_seconds(self.config):g} s{pace}. "
                f"Set model.context_seconds={math.floor(100 * most) / 100:g} or less."
            )

    def sums(self, groups: Sequence[PacedGroup], step: int) -> dict[str, Tensor]:
        # No frame depends on a later one, so groups of like length can be padded at their ends and run together.
        blocks = _blocks_of_like_length(groups)
        by_block = [self._block_sums(block) for block in blocks]
        return dict(zip(self.sum_names, torch.stack(by_block).sum(dim=0), strict=True))

    def _block_sums(self, groups: Sequence[PacedGroup]) -> Tensor:
        frames, horizon = groups[0].frames, self.config.objective.horizon_frames
        windows = []
        for group in groups:
            waveforms = send_to_device([group.waveforms.numpy()], torch.float32, self.device).view_as(group.waveforms)
            own = waveforms.unfold(1, GEOMETRY.width, GEOMETRY.hop * group.speedup)
            windows.append(functional.pad(own, (0, 0, 0, frames - group.frames)))
        lengths = [np.full(len(group.waveforms), group.frames) for group in groups]
        is_real = torch.arange(frames, device=self.device) < send_to_device(lengths, torch.int64, self.device)[:, None]
        hidden_states, tokens = self.network(torch.cat(windows), Memory())

        def coming(values: Tensor) -> Tensor:
            """For each frame, the values of the `horizon` frames after it, along a new third axis."""
            padded = torch.cat([values[:, 1:], values.new_zeros(len(values), horizon, *values.shape[2:])], dim=1)
            return padded.unfold(1, horizon, 1).movedim(-1, 2)

        targets = Tokens(*(coming(values).flatten(0, 1).contiguous() for values in tokens))
        surprise = _compute_surprise(self.network, hidden_states[-1].flatten(0, 1), targets).view(*is_real.shape, -1)
        # Frame t is predicted by min(t, horizon) heads, and its loss is their mean.
        heads = torch.arange(frames, device=self.device).clamp(1, horizon)
        loss = (surprise * coming(is_real / heads)).sum()
        next_frame = (surprise[:, :-1, 0] * is_real[:, 1:]).sum()

        prior = Prediction(self.network.prior.expand(*is_real.shape, -1))
        chance = (prior.surprise(tokens) * is_real)[:, 1:].sum()
        # The prior learns from its own loss, which adds a gradient here but no value.
        return torch.stack([loss + (chance - chance.detach()), next_frame, chance])


@compilable
def _compute_surprise(network: CausalNetwork, last_hidden: Tensor, targets: Tokens) -> Tensor:
    """Return rows x horizon, from the last hidden state as rows x width and the tokens of each row's next frames."""
    return Prediction(network.logits(last_hidden)).surprise(targets)


def _blocks_of_like_length(groups: Sequence[PacedGroup]) -> list[list[PacedGroup]]:
    """The groups in blocks, longest first, such that little of a block is padding."""
    blocks: list[list[PacedGroup]] = []
    for group in sorted(groups, key=lambda group: -group.frames):
        if blocks and group.frames >= (1 - MAX_PADDING_SHARE) * blocks[-1][0].frames:
            blocks[-1].append(group)
        else:
            blocks.append([group])
    return blocks
