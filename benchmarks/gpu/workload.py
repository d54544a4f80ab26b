"""The sizes that the parts of the GPU benchmark work on, and the rows that they yield."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ostinato.audio import SAMPLE_RATE
from ostinato.config.loading import load_config
from ostinato.config.schema import Config
from ostinato.datamodules.sampler import Sampler
from ostinato.hardware import get_precision_name, pick_dtype

GROUP_CLIPS = 4
TINY_MODEL = (
    "model.conv_channels=8 model.layers=1 model.width=16 model.inner_width=16 model.heads=2 model.position_kernel=16 "
    "model.position_groups=2 model.codes=8 model.code_width=8"
)


class Row(NamedTuple):
    measurement: str
    result: str
    value: float | None = None
    """The result as a number, for the rows that ratios are computed from."""


@dataclass(frozen=True)
class Workload:
    device: torch.device
    small: bool
    """Use a tiny model and short clips. This tests the benchmark, and its times mean nothing."""
    scratch_directory: Path
    clips_directory: Path | None = None
    deadline: float = np.inf
    """The `time.time()` by which the current part must end."""

    @property
    def dtype(self) -> torch.dtype:
        return pick_dtype("auto", self.device)

    @property
    def precision(self) -> str:
        return get_precision_name(self.dtype)

    @property
    def clip_samples(self) -> int:
        return SAMPLE_RATE * (2 if self.small else 15)

    @property
    def update_clips(self) -> tuple[int, ...]:
        """A rank's share of the paper's batch on 1, 8 and 64 GPUs."""
        return (8, 4) if self.small else (256, 32, 4)

    @property
    def micro_batch_clips(self) -> int:
        """64 on a GPU of 80 GB, and fewer on a smaller one."""
        if self.small:
            return GROUP_CLIPS
        gigabytes = torch.cuda.get_device_properties(self.device).total_memory / 1e9
        return 64 if gigabytes > 70 else 32 if gigabytes > 30 else 16

    @property
    def overrides(self) -> list[str]:
        accelerator = self.device.type.replace("cuda", "gpu")
        overrides = [f"trainer.accelerator={accelerator}", "trainer.devices=1", "wandb.mode=disabled"]
        return overrides + (TINY_MODEL.split() if self.small else [])

    def make_config(self, *overrides: str) -> Config:
        return load_config([], [*self.overrides, *overrides])

    def make_equal_groups(self, clip_count: int) -> list[Tensor]:
        """Return groups of noise clips of one length."""
        return list(torch.randn(clip_count, self.clip_samples).split(GROUP_CLIPS))

    def make_speech_updates(self, update_count: int) -> list[list[Tensor]]:
        """Return updates of noise, as the sampler batches simulated lengths like LibriSpeech's."""
        lengths = simulate_speech_lengths() // (8 if self.small else 1)
        sampler = Sampler([np.maximum(lengths, SAMPLE_RATE)], self.update_clips[0], GROUP_CLIPS, seed=0)
        noise = torch.randn(GROUP_CLIPS, int(max(lengths.max(), SAMPLE_RATE)))
        return [[noise[:, : plan.samples].clone() for plan in sampler.batch(index)] for index in range(update_count)]


def simulate_speech_lengths(clip_count: int = 280_000) -> np.ndarray:
    """Return simulated lengths in samples like LibriSpeech's: mostly 12 to 17 s, with a tail down to 2 s."""
    generator = np.random.default_rng(0)
    is_long = generator.random(clip_count) < 0.7
    seconds = np.where(is_long, generator.normal(14.5, 1.2, clip_count), generator.uniform(2, 13, clip_count))
    return (SAMPLE_RATE * seconds).astype(np.uint32)
