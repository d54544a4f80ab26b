"""wav2vec2 as a task of the update loop."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from transformers import Wav2Vec2Config, Wav2Vec2ForPreTraining

from ostinato.config.schema import Config
from ostinato.datamodules.batches import Group
from ostinato.errors import InputError
from ostinato.files import atomic
from ostinato.lightning_modules.settings import ObjectiveSettings
from ostinato.lightning_modules.task import Task
from ostinato.lightning_modules.wav2vec2.health import Wav2Vec2Health
from ostinato.lightning_modules.wav2vec2.masking import MaskedGroup
from ostinato.lightning_modules.wav2vec2.network import initial_network, network_from_parent
from ostinato.lightning_modules.wav2vec2.objective import Terms, pass_terms
from ostinato.lightning_modules.wav2vec2.packing import PackedPass
from ostinato.models.base import Model
from ostinato.models.frames import FrameGeometry
from ostinato.models.kernels.choice import AttentionKernel
from ostinato.models.wav2vec2.model import Wav2Vec2

# Some GPU kernels index a tensor with 32 bits.
MAX_TENSOR_VALUES = 2**31 - 1


class Wav2Vec2Task(Task[MaskedGroup]):
    """Masked contrastive prediction. A group's weight in the loss is its number of masked frames."""

    sum_names = Terms._fields
    health_rule = Wav2Vec2Health
    is_compilable = True
    attention_kernels = (AttentionKernel.FLASH, AttentionKernel.CUDNN)
    draws_noise_on_cpu = False
    """True when devices are compared, so that each of them gets the same Gumbel noise."""

    @classmethod
    def new_network(cls, config: Config) -> nn.Module:
        return initial_network(config.model, config.objective, config.run.seed)

    def as_model(self, name: str, network: nn.Module) -> Wav2Vec2:
        return Wav2Vec2(name, network)

    def prepare(self, group: Group, generator: np.random.Generator) -> MaskedGroup:
        return MaskedGroup.draw(generator, group.waveforms, self.network.config, self.config.objective)

    def weight(self, group: MaskedGroup) -> int:
        return len(group.choices)

    def sums(self, groups: Sequence[MaskedGroup], step: int) -> dict[str, Tensor]:
        packed = PackedPass.pack(groups, self.device)
        quantizer = self.network.quantizer
        noise = None
        if self.network.training:
            source = PackedPass.pack(groups, torch.device("cpu")) if self.draws_noise_on_cpu else packed
            noise = source.draw_noise(quantizer.num_groups, quantizer.num_vars).to(self.device)
        objective = self.config.objective
        return pass_terms(self.network, packed, objective, objective.gumbel_temperature(step), noise)._asdict()

    def schedules(self, step: int) -> dict[str, float]:
        return {"gumbel_temperature": self.config.objective.gumbel_temperature(step)}

    def check_clip_lengths(self, shortest: int, longest: int) -> None:
        frames = FrameGeometry.from_config(self.network.config).count(shortest)
        if frames <= self.config.objective.mask_span_frames:
            longer = ", or raise data.crop_seconds" if self.config.data.crop_seconds else ""
            raise InputError(
                f"The shortest clip has {frames} frames. Set objective.mask_span_frames below that{longer}."
            )

    @property
    def max_pass_samples(self) -> int:
        # The first convolution's output is the largest tensor of a pass.
        return MAX_TENSOR_VALUES * self.network.config.conv_stride[0] // self.network.config.conv_dim[0]

    def dummy_group(self) -> MaskedGroup:
        return replace(super().dummy_group(), dropped_layers=frozenset())

    @classmethod
    def from_parent(cls, config: Config, parent: Model) -> Self:
        return cls(config, network_from_parent(parent, config.model, config.objective))

    def save_architecture(self, file: Path) -> None:
        with atomic(file) as staged:
            self.network.config.to_json_file(staged)

    @classmethod
    def from_architecture(cls, config: Config, files: Sequence[Path]) -> Self | None:
        for file in files:
            with suppress(OSError, ValueError):
                return cls(config, Wav2Vec2ForPreTraining(Wav2Vec2Config.from_json_file(file)))
        return None

    def for_comparing_devices(self) -> Self:
        task = super().for_comparing_devices()
        task.config.objective = ObjectiveSettings()
        task.draws_noise_on_cpu = True
        # With its logits shrunk to nearly zero, the quantiser follows the Gumbel noise, and rounding changes no code.
        task.network.quantizer.weight_proj.weight.data *= 1e-5
        # So that the comparison covers layerdrop, in some groups and not in others.
        task.network.config.layerdrop = 0.3
        return task
