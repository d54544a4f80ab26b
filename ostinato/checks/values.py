"""Loss, gradients, surprise and ridge regression on a device, against the CPU's full precision, on simulated input.

Each expected value is also computed by another code path than the tested one, so the check can fail on a CPU too.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ostinato.audio import standardize
from ostinato.checks.outcome import Outcome
from ostinato.config.schema import Config, RunSettings
from ostinato.datamodules.synthetic import melody
from ostinato.hardware import FORMAT_NAMES, pick_dtype
from ostinato.lightning_modules.gradient_comparison import GRADIENT_LIMITS, LOSS_LIMITS, group_gradients_by_layer
from ostinato.lightning_modules.kinds import kind_of
from ostinato.lightning_modules.task import PreparedGroup
from ostinato.models.base import full_precision
from ostinato.probes.brain.encoding import VoxelEncoding, predict
from ostinato.probes.brain.splits import make_splits
from ostinato.probes.structure.api import surprise
from ostinato.probes.structure.recordings import build_trials

CPU = torch.device("cpu")
# Further layers would only repeat the same kernels.
LAYERS = 2
GROUP_SAMPLES = (32_000, 32_000, 25_600)
# In nats: several times the error that rounding gives, and far below that of a wrong kernel.
SURPRISE_LIMITS = {torch.float32: 1e-3, torch.bfloat16: 2e-2, torch.float16: 5e-3}
RIDGE_LIMIT = 1e-6
REINSTALL = "Install the tested versions (pip install -c constraints.txt .), update the driver, or use another node."


def formats_to_check(device: torch.device, configured: torch.dtype) -> list[torch.dtype]:
    """float32, each half precision that the device has natively, and the config's."""
    native = [pick_dtype("auto", device), *([torch.float16] if device.type == "cuda" else [])]
    return list(dict.fromkeys([torch.float32, *native, configured]))


class DeviceComparison:
    """The config's architecture with random weights. Dropout is off, because devices draw different random numbers."""

    def __init__(self, config: Config, device: torch.device) -> None:
        self.device = device
        small = replace(config, model=replace(config.model, layers=LAYERS, dropout=0.0), run=RunSettings(seed=0))
        self.task = kind_of(config).task_class()(small)
        self._comparable = self.task.for_comparing_devices()
        self.trials = build_trials("repeated_tones/cycle5", trials=2)[:1]

    def training(self, dtype: torch.dtype) -> list[Outcome]:
        """One packed pass on the device, against a pass for each group on the CPU."""
        loss, gradients = self._loss_and_gradients([self._groups], self.device, dtype)
        expected_loss, expected = self._expected_training
        errors = torch.stack([(gradients[name] - expected[name]).norm() / expected[name].norm() for name in expected])
        name, remedy = FORMAT_NAMES[dtype], precision_remedy("trainer", dtype)
        loss_error, gradient_error = abs(loss / expected_loss - 1), errors.max().item()
        return [
            Outcome.within(f"loss, {name}", loss_error, LOSS_LIMITS[dtype], "relative error", remedy),
            Outcome.within(
                f"gradients, {name}",
                gradient_error,
                GRADIENT_LIMITS[dtype],
                "largest relative error of a layer",
                remedy,
            ),
        ]

    def surprise(self, dtype: torch.dtype) -> list[Outcome]:
        """Packed prefixes on the device, against one prefix at a time on the CPU."""
        name = FORMAT_NAMES[dtype]
        error = np.abs(self._surprise(self.device, name.removeprefix("fp"), None) - self._expected_surprise).mean()
        limit, remedy = SURPRISE_LIMITS[dtype], precision_remedy("structure", dtype)
        return [Outcome.within(f"surprise, {name}", float(error), limit, "mean error in nats", remedy)]

    def ridge(self) -> list[Outcome]:
        """The solver for many voxels on the device, against the one for a few targets on the CPU. Both are float64."""
        generator = np.random.default_rng(0)
        units = generator.standard_normal((60, 24))
        responses = units @ generator.standard_normal((24, 256)) + 3 * generator.standard_normal((60, 256))
        splits = make_splits(60)[:2]
        found = VoxelEncoding(responses[:, :, None], splits).score([units], self.device).uncorrected
        error = np.abs(found - predict([units], responses, splits, CPU)[0]).max()
        return [Outcome.within("ridge regression", float(error), RIDGE_LIMIT, "largest error in R2", REINSTALL)]

    @cached_property
    def _groups(self) -> list[PreparedGroup]:
        generator, groups = np.random.default_rng(0), []
        for number, samples in enumerate(GROUP_SAMPLES):
            clips = np.stack([melody(2 * number + clip, looping=True)[:samples] for clip in range(2)])
            waveforms = torch.from_numpy(standardize(clips))
            groups.append(self._comparable.prepare(self.task.stand_in(number, waveforms), generator))
        return groups

    @cached_property
    def _expected_training(self) -> tuple[float, dict[str, Tensor]]:
        return self._loss_and_gradients([[group] for group in self._groups], CPU, torch.float32)

    @cached_property
    def _expected_surprise(self) -> np.ndarray:
        return self._surprise(CPU, "32", batch_frames=1)

    def _loss_and_gradients(
        self, passes: Sequence[Sequence[PreparedGroup]], device: torch.device, dtype: torch.dtype
    ) -> tuple[float, dict[str, Tensor]]:
        task, total = copy.deepcopy(self._comparable), 0.0
        network = task.network.to(device)
        with full_precision(device):
            for groups in passes:
                with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
                    loss = task.sums(groups, step=0)["loss"]
                loss.backward()
                total += loss.item()
        gradients = [parameter.grad.cpu() for parameter in network.parameters() if parameter.requires_grad]
        return total, group_gradients_by_layer(network, gradients)

    def _surprise(self, device: torch.device, precision: str, batch_frames: int | None) -> np.ndarray:
        model = self.task.as_model("check", copy.deepcopy(self.task.network)).to(device)
        return surprise(model, self.trials, precision=precision, batch_frames=batch_frames)["surprise"].to_numpy()


def precision_remedy(section: str, dtype: torch.dtype) -> str:
    if dtype == torch.float32:
        return REINSTALL
    return f"Set {section}.precision to a format that has passed. Or: {REINSTALL}"
