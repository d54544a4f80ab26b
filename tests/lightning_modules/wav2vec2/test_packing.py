"""What a packed pass asks of a GPU, seen on the meta device, and how groups are split into passes."""

from contextlib import nullcontext
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import Wav2Vec2Config, Wav2Vec2ForPreTraining

from benchmarks.gpu.workload import simulate_speech_lengths
from ostinato.config.schema import Config
from ostinato.datamodules.sampler import Sampler
from ostinato.lightning_modules import pass_size
from ostinato.lightning_modules.wav2vec2.task import Wav2Vec2Task
from ostinato.models.wav2vec2.positions import add_positions_packed


class Operations(TorchDispatchMode):
    """Notes each operation that is not a view, with its arguments."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        if not operation.is_view and operation is not torch.ops.aten._unsafe_view.default:
            self.calls.append((operation, arguments))
        return operation(*arguments, **keywords or {})

    def convolved_shapes(self):
        return [
            arguments[0].shape for operation, arguments in self.calls if operation.__name__ == "convolution.default"
        ]


@pytest.fixture
def base(monkeypatch):
    """The base model. A meta tensor has no values, so any wait for the device fails, as does a stray CPU tensor."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda _=None: False)
    dropouts = {"feat_proj_dropout": 0.1, "feat_quantizer_dropout": 0.1, "activation_dropout": 0.0}
    with torch.device("meta"):
        return Wav2Vec2ForPreTraining(Wav2Vec2Config(layerdrop=0.05, **dropouts)).to("meta").train()


def librispeech_passes():
    sampler = Sampler([simulate_speech_lengths()], 256, 4, seed=0)
    return [[(4, draw.samples) for draw in sampler.batch(number)[8 * number :][:8]] for number in range(3)]


@pytest.mark.parametrize(
    ("shapes", "limit"),
    [
        ([(4, 240_000)] * 8, 60),
        *((shapes, 120) for shapes in librispeech_passes()),
        ([(4, 240_000 - 6_400 * group) for group in range(8)], 120),
    ],
)
def test_operations_a_clip(base, draw_groups, run_pass, shapes, limit):
    groups = draw_groups(base, shapes)
    assert any(group.dropped_layers for group in groups)
    with Operations() as operations:
        run_pass(base, groups).loss.backward()
    print(f"{len(operations.calls) / 32:.1f} operations a clip, on {len(set(shapes))} lengths")
    assert len(operations.calls) / 32 <= limit
    assert all(parameter.grad.is_meta for parameter in base.parameters())
    assert len(operations.convolved_shapes()) == 1


def test_cudnn_meets_few_shapes(base):
    generator = np.random.default_rng(0)
    with Operations() as operations, torch.no_grad():
        for _ in range(300):
            lengths = [int(generator.integers(99, 1000))] * 4 * int(generator.integers(1, 22))
            add_positions_packed(base.wav2vec2.encoder, torch.empty(sum(lengths), 768, device="meta"), lengths)
    assert len(operations.convolved_shapes()) == 300
    assert len(set(operations.convolved_shapes())) <= 30


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.integers(1, 50), min_size=1, max_size=30), st.integers(1, 200))
def test_passes_hold_every_group_once_within_the_limit(sizes, limit):
    passes = pass_size.split_into_passes(sizes, limit)
    assert [size for part in passes for size in sizes[part]] == sizes
    assert all(sum(sizes[part]) <= limit or len(sizes[part]) == 1 for part in passes)
    assert all(sum(sizes[one.start : other.stop]) > limit for one, other in pairwise(passes))


def test_passes_are_as_equal_as_possible():
    assert [part.stop - part.start for part in pass_size.split_into_passes([60] * 64, 21 * 60)] == [16] * 4


def test_the_size_follows_memory_until_a_tensor_would_be_too_large_to_index(base):
    per_sample = 31e6 / 16_000
    clips = [pass_size.samples_that_fit(base, per_sample, gigabytes * 2**30) / 240_000 for gigabytes in (1, 16, 32, 80)]
    assert clips == pytest.approx([0, 23.6, 49.4, 127.0], abs=0.1)
    assert Wav2Vec2Task(Config(), base).max_pass_samples // 240_000 == 87
