"""Selects the kernels of a run at start-up: the fastest whose loss and gradients agree with the default kernels'."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any, Final

import torch

from ostinato.console import console
from ostinato.hardware import all_gather_objects, supports_flash_attention
from ostinato.lightning_modules.compile_cache import CompileCache
from ostinato.lightning_modules.kernel_measurement import KernelMeter, Measurement
from ostinato.lightning_modules.task import PreparedGroup, Task
from ostinato.models.kernels.choice import DEFAULT_KERNELS, AttentionKernel, KernelChoice, use_kernels
from ostinato.models.kernels.switch import is_plain_torch_requested

# Once the warm-up is over, an input that no graph accepts runs eagerly, so the compiler cannot fail during a run.
STANCE_AFTER_WARM_UP: Final = "eager_on_recompile"

Measurements = dict[KernelChoice, Measurement]


class KernelSelector:
    """cuDNN's attention builds a plan for each new shape, so it is used only on clips of `common_lengths` samples."""

    def __init__(self, task: Task[Any], common_lengths: frozenset[int]) -> None:
        self.task, self.common_lengths = task, common_lengths
        self.measurements: Measurements = {}
        """Over all ranks. It is empty if there was nothing to choose from."""
        self.choice = DEFAULT_KERNELS
        self.choice_for_other_lengths = DEFAULT_KERNELS

    def select_kernels(
        self, groups: Sequence[PreparedGroup], autocast: Callable[[], AbstractContextManager[Any]], loss_scale: float
    ) -> None:
        """Measure the candidates on the micro-batch `groups`. All ranks call it, and all make the same choice.

        `autocast` and `loss_scale` are those of `KernelMeter`.
        """
        config, meter = self.task.config, KernelMeter(self.task, autocast, loss_scale)
        by_rank = all_gather_objects(self._list_candidates(groups, meter.dtype))
        candidates = [choice for choice in by_rank[0] if all(choice in listed for listed in by_rank)]
        if candidates == [DEFAULT_KERNELS]:
            if config.trainer.compile == "true":
                _print_once(f"Kernels: eager code, because model.kind={config.model.kind} has no compiled form.")
            return
        cache = CompileCache(config, self.task.device, meter.dtype)
        if compiles := any(choice.compiled for choice in candidates):
            _print_once("Compiling. Without a cache from an earlier job, this takes a minute or more.")
            cache.load()
        self.measurements = merge_measurements(all_gather_objects(meter.measure_candidates(candidates, groups)))
        self.choice = find_best_choice(self.measurements, prefer_compiled=config.trainer.compile == "true")
        without_cudnn = {
            choice: measurement
            for choice, measurement in self.measurements.items()
            if choice.attention != AttentionKernel.CUDNN
        }
        self.choice_for_other_lengths = find_best_choice(without_cudnn, prefer_compiled=self.choice.compiled)
        if compiles and _get_rank() == 0:
            cache.save()
        _print_once(describe_selection(self.choice, self.measurements))

    @contextmanager
    def use_selected_kernels(self, groups: Sequence[PreparedGroup]) -> Iterator[None]:
        """Open the context for a forward pass on `groups`. A pass without gradients uses the default kernels."""
        choice = self.choice if self._has_common_lengths(groups) else self.choice_for_other_lengths
        choice = choice if torch.is_grad_enabled() else DEFAULT_KERNELS
        with use_kernels(choice), torch.compiler.set_stance(STANCE_AFTER_WARM_UP) if choice.compiled else nullcontext():
            yield

    def _list_candidates(self, groups: Sequence[PreparedGroup], dtype: torch.dtype) -> list[KernelChoice]:
        setting, device = self.task.config.trainer.compile, self.task.device
        candidates = [DEFAULT_KERNELS]
        if supports_flash_attention(device, dtype) and not is_plain_torch_requested():
            candidates += [
                KernelChoice(attention=kernel)
                for kernel in self.task.attention_kernels
                if kernel != AttentionKernel.CUDNN or self._has_common_lengths(groups)
            ]
        if self.task.is_compilable and (setting == "true" or (setting == "auto" and device.type == "cuda")):
            candidates += [replace(choice, compiled=True) for choice in candidates]
        return candidates

    def _has_common_lengths(self, groups: Sequence[PreparedGroup]) -> bool:
        return all(group.waveforms.shape[-1] in self.common_lengths for group in groups)


def merge_measurements(by_rank: Sequence[Measurements]) -> Measurements:
    """An update takes as long as the slowest rank, and kernels that fail on any rank are used on none."""
    merged = {}
    for choice in by_rank[0]:
        measurements = [rank_measurements[choice] for rank_measurements in by_rank]
        failures = (f"on rank {rank}, {each.failure}" for rank, each in enumerate(measurements) if each.failure)
        merged[choice] = Measurement(
            seconds=max(each.seconds for each in measurements),
            failure=next(failures, "") if len(by_rank) > 1 else measurements[0].failure,
            gradient_error=max(each.gradient_error for each in measurements),
        )
    return merged


def find_best_choice(measurements: Measurements, prefer_compiled: bool) -> KernelChoice:
    usable = [choice for choice, measurement in measurements.items() if not measurement.failure]
    if prefer_compiled and any(choice.compiled for choice in usable):
        usable = [choice for choice in usable if choice.compiled]
    return min(usable, key=lambda choice: measurements[choice].seconds, default=DEFAULT_KERNELS)


def describe_selection(choice: KernelChoice, measurements: Measurements) -> str:
    """Return one line with the choice, its speed, and the reason for one failure if there is any."""
    line = f"Kernels: {choice}"
    if choice != DEFAULT_KERNELS and not measurements[DEFAULT_KERNELS].failure:
        line += f", at {measurements[DEFAULT_KERNELS].seconds / measurements[choice].seconds:.2f}x the default's speed"
    if failed := [candidate for candidate, measurement in measurements.items() if measurement.failure]:
        # A failure of the compiled code itself costs the most speed, so it is the one to name.
        if (compiled := KernelChoice(compiled=True)) in failed:
            line += f". Compiled code is not used: {measurements[compiled].failure}"
        else:
            line += f". It can't use {failed[0]}: {measurements[failed[0]].failure}"
    return f"{line}."


def _get_rank() -> int:
    return torch.distributed.get_rank() if torch.distributed.is_initialized() else 0


def _print_once(line: str) -> None:
    if _get_rank() == 0:
        console.print(line)
