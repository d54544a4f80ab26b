"""The selection of kernels, with a plain implementation in place of a GPU's flash attention."""

from contextlib import nullcontext
from functools import partial
from warnings import catch_warnings, simplefilter

import numpy as np
import pytest
import torch

from ostinato.config.loading import load_config
from ostinato.datamodules.batches import Group
from ostinato.datamodules.datamodule import find_common_lengths
from ostinato.lightning_modules import kernel_selection
from ostinato.lightning_modules.kernel_measurement import KernelMeter, Measurement
from ostinato.lightning_modules.kernel_selection import KernelSelector, find_best_choice, merge_measurements
from ostinato.lightning_modules.kinds import kind_of
from ostinato.models.kernels.choice import (
    DEFAULT_KERNELS,
    AttentionKernel,
    KernelChoice,
    compilable,
    get_kernel_choice,
    use_kernels,
)

FLASH, CUDNN = (KernelChoice(attention=kernel) for kernel in (AttentionKernel.FLASH, AttentionKernel.CUDNN))
COMPILED = KernelChoice(compiled=True)


def attend_by_offsets(query, key, value, offsets, _, *__, window_size_left, window_size_right, window_error=0, **___):
    """What torch documents for its flash attention operator, without dropout."""
    rows = torch.arange(len(query))
    sequence, lags = torch.bucketize(rows, offsets, right=True), rows[:, None] - rows
    visible = sequence[:, None] == sequence
    if window_size_left is not None:
        visible &= (lags <= window_size_left + window_error) & (-lags <= window_size_right)
    by_head = (each.transpose(0, 1) for each in (query, key, value))
    return (torch.nn.functional.scaled_dot_product_attention(*by_head, visible).transpose(0, 1),)


@pytest.fixture
def use_flash(monkeypatch):
    monkeypatch.setattr(kernel_selection, "supports_flash_attention", lambda *_: True)
    return lambda operator: monkeypatch.setattr(torch.ops.aten, "_flash_attention_forward", operator)


def make_task_and_groups(tiny, *overrides, lengths=(16_000, 12_800)):
    config = load_config([tiny], overrides)
    task, generator = kind_of(config).task_class()(config), np.random.default_rng(0)
    return task, [task.prepare(Group(0, torch.randn(2, length)), generator) for length in lengths]


def select_kernels(task, groups, common_lengths=()):
    selector = KernelSelector(task, frozenset(common_lengths))
    selector.select_kernels(groups, nullcontext, loss_scale=1.0)
    return selector


@pytest.mark.parametrize("kind", ["wav2vec2", "causal"])
def test_flash_attention_is_given_the_right_offsets_and_window(tiny, use_flash, gpu_paths, kind):
    use_flash(attend_by_offsets)
    task, groups = make_task_and_groups(tiny, f"model.kind={kind}", "model.context_seconds=0.1")
    measurements = select_kernels(task, groups).measurements
    assert list(measurements) == [DEFAULT_KERNELS, FLASH]
    assert measurements[FLASH].gradient_error < 1e-5
    assert all(parameter.grad is None for parameter in task.network.parameters())


def test_a_window_that_is_one_frame_too_long_is_rejected(tiny, use_flash, capsys):
    use_flash(partial(attend_by_offsets, window_error=1))
    selector = select_kernels(*make_task_and_groups(tiny, "model.kind=causal", "model.context_seconds=0.1"))
    assert selector.choice == DEFAULT_KERNELS
    assert "relative error" in selector.measurements[FLASH].failure
    assert selector.measurements[FLASH].failure in capsys.readouterr().out


def test_a_gradient_that_is_not_a_number_is_rejected(tiny, use_flash):
    def attend_with_bad_gradient(query, *arguments, **options):
        query.register_hook(lambda gradient: gradient * torch.nan)
        return attend_by_offsets(query, *arguments, **options)

    use_flash(attend_with_bad_gradient)
    assert "gradient" in select_kernels(*make_task_and_groups(tiny, "model.kind=causal")).measurements[FLASH].failure


def test_cudnn_serves_only_the_common_lengths(tiny, use_flash, monkeypatch):
    seconds = {DEFAULT_KERNELS: 3.0, FLASH: 2.0, CUDNN: 1.0}
    monkeypatch.setattr(KernelMeter, "_measure_candidate", lambda _, choice, *__: Measurement(seconds[choice]))
    task, (common, rare) = make_task_and_groups(tiny)
    selector = select_kernels(task, [common], common_lengths=[16_000])
    for groups, expected in (([common], CUDNN), ([common, rare], FLASH)):
        with selector.use_selected_kernels(groups):
            assert get_kernel_choice() == expected
    with torch.no_grad(), selector.use_selected_kernels([common]):
        assert get_kernel_choice() == DEFAULT_KERNELS


def test_plain_torch_leaves_nothing_to_measure(tiny, use_flash, monkeypatch):
    monkeypatch.setenv("OSTINATO_PLAIN_TORCH", "1")
    assert not select_kernels(*make_task_and_groups(tiny)).measurements


def test_a_length_is_common_if_a_tenth_of_the_clips_have_it():
    assert find_common_lengths([500] * 60 + [499] * 10 + [498] * 9 + list(range(21))) == {499, 500}


def test_the_comparison_lowers_a_loss_scale_that_overflows(tiny):
    task, groups = make_task_and_groups(tiny, "model.kind=causal")
    meter = KernelMeter(task, nullcontext, 1e20)
    assert not torch.nn.utils.get_total_norm(meter.run_backward_pass(DEFAULT_KERNELS, groups, 1e20)[1]).isfinite()
    assert not meter.measure_candidates([DEFAULT_KERNELS], groups)[DEFAULT_KERNELS].failure


@pytest.mark.parametrize("too_large", [DEFAULT_KERNELS, FLASH], ids=["the reference", "a candidate"])
def test_the_comparison_shrinks_a_micro_batch_that_does_not_fit(tiny, use_flash, monkeypatch, too_large):
    use_flash(attend_by_offsets)
    task, groups = make_task_and_groups(tiny, "model.kind=causal")
    compute_sums = task.sums

    def compute_sums_of_one_group(groups, step):
        if len(groups) > 1 and get_kernel_choice().attention == too_large.attention:
            raise torch.OutOfMemoryError
        return compute_sums(groups, step)

    monkeypatch.setattr(task, "sums", compute_sums_of_one_group)
    assert [each.failure for each in select_kernels(task, groups).measurements.values()] == ["", ""]


def test_an_input_that_no_graph_accepts_runs_eagerly_with_a_warning(monkeypatch):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager"))
    monkeypatch.setattr("ostinato.models.kernels.choice.INDUCTOR_OPTIONS", None)
    double_rows = compilable(lambda rows: 2 * rows)
    with use_kernels(COMPILED):
        double_rows(torch.ones(3, 2))
        with torch.compiler.set_stance(kernel_selection.STANCE_AFTER_WARM_UP), catch_warnings(record=True) as caught:
            simplefilter("always")
            assert double_rows(torch.ones(5, 2)).sum() == 20
            assert not caught
            assert double_rows(torch.ones(5, 4)).sum() == 40
            assert len(caught) == 1


@pytest.mark.parametrize(
    ("other_rank", "prefer_compiled", "expected"),
    [
        pytest.param(Measurement(1.5), False, COMPILED, id="faster"),
        pytest.param(Measurement(2.5), False, DEFAULT_KERNELS, id="slower on one rank"),
        pytest.param(Measurement(2.5), True, COMPILED, id="slower but requested"),
        pytest.param(Measurement(failure="no compiler"), True, DEFAULT_KERNELS, id="failed on one rank"),
    ],
)
def test_the_slowest_rank_decides(other_rank, prefer_compiled, expected):
    by_rank = [{DEFAULT_KERNELS: Measurement(2.0), COMPILED: each} for each in (Measurement(1.0), other_rank)]
    assert find_best_choice(merge_measurements(by_rank), prefer_compiled) == expected
