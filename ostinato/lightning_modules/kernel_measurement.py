"""Compares kernels with the default ones on one micro-batch, in loss, gradients and time."""

import math
import statistics
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ostinato.hardware import clock, seed_device
from ostinato.lightning_modules import pass_size
from ostinato.lightning_modules.gradient_comparison import GRADIENT_LIMITS, LOSS_LIMITS, group_gradients_by_layer
from ostinato.lightning_modules.task import PreparedGroup, Task
from ostinato.models.kernels.choice import DEFAULT_KERNELS, KernelChoice, use_kernels
from ostinato.models.kernels.products import product_dtype

TIMED_REPEATS = 5
# At the start of a run in fp16, the gradient overflows until the loss scale has come down.
LOSS_SCALE_FACTORS = (1, 2**-4, 2**-8, 2**-12, 2**-16)
# A layer's gradient error is relative to its norm, or to this fraction of the whole gradient's norm if that is larger.
# A gradient that nearly cancels, such as the queries' in a deep untrained layer, is mostly round-off in any kernel.
MIN_NORM_FRACTION = 0.01
# Each model, precision and set of dropout masks adds a few graphs, and a process may train many models.
MAX_GRAPH_COUNT = 256


class Measurement(NamedTuple):
    seconds: float = math.inf
    """The time of a forward and a backward pass."""
    failure: str = ""
    """Why the kernels can't be used, or "" if they can."""
    gradient_error: float = math.nan
    """The largest relative difference of a layer's gradient from the default kernels'."""


class _Result(NamedTuple):
    loss_scale: float
    loss: float
    gradients: dict[str, Tensor]


@dataclass(frozen=True)
class KernelMeter:
    """It changes no weight and no stored gradient, so DDP takes no part in its backward passes."""

    task: Task[Any]
    autocast: Callable[[], AbstractContextManager[Any]]
    """Opens the trainer's precision context."""
    loss_scale: float
    """Multiplies the summed loss before the backward pass."""

    @property
    def dtype(self) -> torch.dtype:
        with self.autocast():
            return product_dtype(next(self.task.network.parameters()))

    def measure_candidates(
        self, candidates: Sequence[KernelChoice], groups: Sequence[PreparedGroup]
    ) -> dict[KernelChoice, Measurement]:
        """Measure each candidate on the micro-batch `groups`. This also compiles and warms up the compiled ones."""
        try:
            return self._measure_in_turn(candidates, groups)
        except RuntimeError as error:
            if not pass_size.is_out_of_memory(error):
                raise
        if len(groups) > 1:
            return self.measure_candidates(candidates, groups[: len(groups) // 2])
        return dict.fromkeys(candidates, Measurement(failure="the comparison ran out of memory on a single group"))

    def run_backward_pass(
        self, choice: KernelChoice, groups: Sequence[PreparedGroup], loss_scale: float = 1.0
    ) -> tuple[Tensor, Sequence[Tensor]]:
        """Return the summed loss of `groups`, and the gradient of each trained parameter times `loss_scale`."""
        seed_device(self.task.device, groups[0].seed)
        with self.autocast(), use_kernels(choice):
            loss = self.task.sums(groups, step=0)["loss"]
        parameters = [parameter for parameter in self.task.network.parameters() if parameter.requires_grad]
        return loss.detach(), torch.autograd.grad(loss * loss_scale, parameters)

    def _measure_in_turn(
        self, candidates: Sequence[KernelChoice], groups: Sequence[PreparedGroup]
    ) -> dict[KernelChoice, Measurement]:
        expected = self._compute_reference(groups)
        if expected is None:
            return dict.fromkeys(candidates, Measurement(failure="the eager code gives no finite gradient to compare"))
        measurements: dict[KernelChoice, Measurement] = {}
        for choice in candidates:
            # All compiled candidates share their regions, so a failed compilation is not repeated.
            first_compiled = measurements.get(KernelChoice(compiled=True))
            if choice.compiled and first_compiled and first_compiled.failure:
                measurements[choice] = first_compiled
                continue
            try:
                with _configure_compiler() if choice.compiled else nullcontext():
                    measurements[choice] = self._measure_candidate(choice, groups, expected)
            except Exception as error:
                # A missing compiler, a full cache directory and a compiler's fault share no error type.
                if isinstance(error, RuntimeError) and pass_size.is_out_of_memory(error):
                    raise
                cause = getattr(error, "inner_exception", error)
                first_line = str(cause).strip().partition("\n")[0]
                measurements[choice] = Measurement(failure=first_line.rstrip(".: ") or type(cause).__name__)
        return measurements

    def _compute_reference(self, groups: Sequence[PreparedGroup]) -> _Result | None:
        """Return the default kernels' result, or None if no loss scale gives a finite gradient."""
        for factor in LOSS_SCALE_FACTORS:
            result = self._compute_result(DEFAULT_KERNELS, groups, factor * self.loss_scale)
            if torch.nn.utils.get_total_norm(result.gradients.values()).isfinite():
                # Half the scale leaves other kernels' rounding a margin below overflow.
                return self._compute_result(DEFAULT_KERNELS, groups, result.loss_scale / 2)
        return None

    def _compute_result(self, choice: KernelChoice, groups: Sequence[PreparedGroup], loss_scale: float) -> _Result:
        loss, gradients = self.run_backward_pass(replace(choice, attention_dropout=False), groups, loss_scale)
        return _Result(loss_scale, loss.item(), group_gradients_by_layer(self.task.network, gradients))

    def _measure_candidate(
        self, choice: KernelChoice, groups: Sequence[PreparedGroup], expected: _Result
    ) -> Measurement:
        comparison = _compare_results(self._compute_result(choice, groups, expected.loss_scale), expected, self.dtype)
        if comparison.failure:
            return comparison
        if choice.compiled:
            # The dummy group is a small micro-batch that skips no layer, so every graph exists after it.
            self.run_backward_pass(choice, [self.task.dummy_group()])
        durations = []
        for _ in range(TIMED_REPEATS if self.task.device.type == "cuda" else 1):
            started = clock(self.task.device)
            self.run_backward_pass(choice, groups, expected.loss_scale)
            durations.append(clock(self.task.device) - started)
        return comparison._replace(seconds=statistics.median(durations))


def _compare_results(found: _Result, expected: _Result, dtype: torch.dtype) -> Measurement:
    """Return a measurement without a time, which has a failure if the results differ by more than round-off."""
    min_norm = MIN_NORM_FRACTION * torch.nn.utils.get_total_norm(expected.gradients.values())
    layer_errors = [
        (found.gradients[name] - gradient).norm() / gradient.norm().clamp_min(min_norm)
        for name, gradient in expected.gradients.items()
    ]
    gradient_error = torch.stack(layer_errors).max().item()
    loss_error = abs(found.loss - expected.loss) / max(abs(expected.loss), math.ulp(0))
    errors = {"loss": (loss_error, LOSS_LIMITS[dtype]), "gradient": (gradient_error, GRADIENT_LIMITS[dtype])}
    for name, (error, limit) in errors.items():
        if not error <= limit:
            failure = f"its {name} has a relative error of {error:.1e}, above the limit of {limit:g}"
            return Measurement(failure=failure, gradient_error=gradient_error)
    return Measurement(gradient_error=gradient_error)


@contextmanager
def _configure_compiler() -> Iterator[None]:
    with torch._dynamo.config.patch(recompile_limit=MAX_GRAPH_COUNT), warnings.catch_warnings():
        # A run in float32 is meant to be exact, so Inductor's advice to enable TF32 doesn't apply.
        warnings.filterwarnings("ignore", "TensorFloat32 tensor cores")
        yield
