"""The kernels that only a GPU has, against plain code in float32."""

import pytest
import torch

from ostinato.hardware import supports_flash_attention
from ostinato.models.kernels.attention import attend_in_window, attend_packed
from ostinato.models.kernels.choice import AttentionKernel, KernelChoice, use_kernels
from ostinato.models.kernels.dropout import apply_dropout, draw_dropout_mask

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU")
GPU = torch.device("cuda")


@pytest.fixture
def kernel(request):
    if request.param != AttentionKernel.SDPA and not supports_flash_attention(GPU, torch.float16):
        pytest.skip("The GPU is older than Ampere")
    with use_kernels(KernelChoice(attention=request.param)):
        yield


def draw_inputs(*shapes):
    torch.manual_seed(0)
    return [torch.randn(shape, device=GPU, dtype=torch.float16, requires_grad=True) for shape in shapes]


def compute_reference_attention(query, key, value, visible):
    """The inputs are ... x frames x heads x channels."""
    scores = torch.einsum("...qhc,...khc->...hqk", query.float(), key.float()) / query.shape[-1] ** 0.5
    return torch.einsum("...hqk,...khc->...qhc", scores.masked_fill(~visible, -torch.inf).softmax(-1), value.float())


def assert_close_with_gradients(found, expected, inputs):
    direction = torch.randn_like(expected)
    results = [[output, *torch.autograd.grad(output, inputs, direction)] for output in (found.float(), expected)]
    torch.testing.assert_close(*results, atol=1e-2, rtol=1e-2)


@pytest.mark.parametrize("kernel", AttentionKernel, indirect=True)
def test_packed_sequences_attend_only_to_themselves(kernel):
    lengths = [149, 149, 70, 301]
    inputs = draw_inputs(*[(sum(lengths), 4, 64)] * 3)
    visible = torch.block_diag(*(torch.ones(length, length, dtype=torch.bool, device=GPU) for length in lengths))
    assert_close_with_gradients(
        attend_packed(*inputs, lengths, lengths, 0.0), compute_reference_attention(*inputs, visible), inputs
    )


@pytest.mark.parametrize("kernel", AttentionKernel, indirect=True)
def test_attention_dropout_uses_one_mask_in_both_directions(kernel):
    query, key = draw_inputs((64, 4, 32), (64, 4, 32))
    # With these values, the output is the matrix of attention weights after dropout.
    value = torch.eye(32, device=GPU).half().repeat(2, 1)[:, None].repeat(1, 4, 1).requires_grad_()
    output = attend_packed(query, key, value, [32, 32], [32, 32], 0.25)
    kept = (output != 0).float()
    assert kept.mean().item() == pytest.approx(0.75, abs=0.02)
    by_sequence = [each.unflatten(0, (2, 32)) for each in (query, key, value)]
    weights = compute_reference_attention(*by_sequence, torch.tensor(True, device=GPU)).flatten(0, 1)
    assert_close_with_gradients(output, weights * kept / 0.75, [query, key])


@pytest.mark.parametrize("kernel", [AttentionKernel.SDPA, AttentionKernel.FLASH], indirect=True)
@pytest.mark.parametrize(("past_frames", "window"), [(0, 1), (0, 5), (0, 150), (0, 400), (4, 5)])
def test_a_query_sees_exactly_its_window(kernel, past_frames, window):
    inputs = draw_inputs((3, 200, 4, 64), *[(3, past_frames + 200, 4, 64)] * 2)
    visible = torch.ones(200, past_frames + 200, dtype=torch.bool, device=GPU)
    visible = visible.tril(past_frames).triu(past_frames - window + 1)
    assert_close_with_gradients(
        attend_in_window(*inputs, window), compute_reference_attention(*inputs, visible), inputs
    )


def test_dropout_keeps_the_mean_and_masks_the_gradient():
    torch.manual_seed(0)
    hidden = torch.ones(1000, 768, device=GPU, requires_grad=True)
    output = apply_dropout(hidden, draw_dropout_mask(torch.nn.Dropout(0.1), hidden))
    assert (output == 0).float().mean().item() == pytest.approx(0.1, abs=0.002)
    assert output.mean().item() == pytest.approx(1, abs=0.002)
    assert torch.equal(torch.autograd.grad(output.sum(), hidden)[0], output)
