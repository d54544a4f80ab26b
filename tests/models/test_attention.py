import pytest
import torch

from ostinato.models.kernels import attention
from ostinato.models.kernels.products import HAS_ONEDNN


@pytest.mark.skipif(not HAS_ONEDNN, reason="this build of torch has no oneDNN operators")
@torch.no_grad()
def test_a_long_sequence_gets_the_values_of_the_plain_formula(monkeypatch, large_paths):
    monkeypatch.delattr(attention.functional, "scaled_dot_product_attention")
    torch.manual_seed(0)
    query, key, value = (torch.randn(2, frames, 3, 16).transpose(1, 2) for frames in (1100, 1300, 1300))
    expected = (query.double() @ key.double().mT / 4).softmax(dim=-1) @ value.double()
    torch.testing.assert_close(attention.attend(query, key, value, 0.0), expected.float())


@pytest.mark.parametrize(("past", "window"), [(0, 150), (40, 20)])
def test_windowed_attention_in_bf16_has_the_plain_values_and_gradients(monkeypatch, past, window):
    torch.manual_seed(0)
    lags = torch.arange(past, past + 300)[:, None] - torch.arange(past + 300)
    visible, upstream = (lags >= 0) & (lags < window), torch.randn(2, 3, 300, 16)
    inputs = [torch.randn(2, 3, frames, 16).bfloat16().requires_grad_() for frames in (300, past + 300, past + 300)]
    expected = attention.functional.scaled_dot_product_attention(*(each.float() for each in inputs), visible)
    monkeypatch.delattr(attention.functional, "scaled_dot_product_attention")
    found = attention.attend(*inputs, 0.0, visible).float()
    ours, plain = ([output, *torch.autograd.grad(output, inputs, upstream)] for output in (found, expected))
    for one, other in zip(ours, plain, strict=True):
        assert (one - other).float().norm() < 0.01 * other.float().norm()
