"""Other ways to compute the positional convolution, the encoder's convolutions and attention, beside the ones in use.

Each is timed forward and backward on one micro-batch. A first call on a new shape shows what cuDNN's planning costs.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.gpu.workload import Row, Workload
from ostinato.hardware import clock, supports_flash_attention
from ostinato.lightning_modules.wav2vec2.network import initial_network
from ostinato.models.frames import FrameGeometry
from ostinato.models.kernels.attention import attend_packed
from ostinato.models.kernels.choice import AttentionKernel, KernelChoice, use_kernels
from ostinato.models.kernels.convolution import channels_last, convolve, convolve_rows

REPEATS = 3
FFT_SIZE = 512
BLOCK_FRAMES = 8
# Of an output against the first method's, relative. Rounding to bf16 gives about 0.003.
MAX_ERROR = 0.02

Method = Callable[[Tensor], Tensor]


def time_candidates(workload: Workload) -> Iterator[Row]:
    config = workload.make_config()
    backbone = initial_network(config.model, config.objective, seed=0).wav2vec2.to(workload.device)
    clip_count, geometry = workload.micro_batch_clips, FrameGeometry.from_config(backbone.config)
    frame_count = geometry.count(workload.clip_samples)

    positional = backbone.encoder.pos_conv_embed.conv
    methods = {
        "channels first": partial(convolve_channels_first, positional),
        "channels last": lambda rows: convolve(positional, rows[None], channels_last(positional.weight))[0, :-1],
        "FFT": partial(convolve_by_fft, positional),
        f"blocks of {BLOCK_FRAMES} frames": partial(convolve_in_blocks, positional),
    }
    row_count = clip_count * (frame_count + positional.padding[0]) // BLOCK_FRAMES * BLOCK_FRAMES
    yield from _compare_methods(
        "Positional convolution", methods, positional, (row_count, config.model.width), workload
    )

    second = backbone.feature_extractor.conv_layers[1].conv
    methods = {
        "matrix products": lambda rows: convolve_rows(second, rows)[:-1],
        "channels last": lambda rows: convolve(second, rows[None], channels_last(second.weight))[0],
    }
    row_count = clip_count * workload.clip_samples // backbone.config.conv_stride[0]
    yield from _compare_methods(
        "The encoder's second convolution", methods, second, (row_count, second.in_channels), workload
    )

    has_all_kernels = supports_flash_attention(workload.device, workload.dtype)
    for kernel in AttentionKernel if has_all_kernels else [AttentionKernel.SDPA]:
        shape = (clip_count * frame_count, config.model.heads, config.model.width // config.model.heads)
        method = partial(_attend_to_self, kernel, clip_count)
        yield Row(f"Attention with dropout, {kernel}", _time_method(method, [], shape, clip_count, workload)[0])


def convolve_channels_first(convolution: Any, rows: Tensor) -> Tensor:
    return convolution(rows.T[None])[0, :, :-1].T.contiguous()


def convolve_by_fft(convolution: Any, rows: Tensor) -> Tensor:
    """Overlap-save, in float32."""
    (taps,), (padding,), groups = convolution.kernel_size, convolution.padding, convolution.groups
    hop = FFT_SIZE - taps
    blocks = functional.pad(rows.float(), (0, 0, padding, padding + -len(rows) % hop)).unfold(0, FFT_SIZE, hop)
    # Groups x frequencies x blocks x input channels, and groups x frequencies x input channels x output channels.
    spectra = torch.fft.rfft(blocks).unflatten(1, (groups, -1)).permute(1, 3, 0, 2)
    filters = torch.fft.rfft(convolution.weight, FFT_SIZE).conj().unflatten(0, (groups, -1)).permute(0, 3, 2, 1)
    output = torch.fft.irfft((spectra @ filters).permute(2, 0, 3, 1).flatten(1, 2), FFT_SIZE)
    return output[..., :hop].mT.flatten(0, 1)[: len(rows)] + convolution.bias


def convolve_in_blocks(convolution: Any, rows: Tensor) -> Tensor:
    """Treat BLOCK_FRAMES frames as one, which gives a convolution with more channels in a group and fewer taps."""
    (padding,), groups, width = convolution.padding, convolution.groups, rows.shape[1]
    weight = convolution.weight.mT.unflatten(0, (groups, -1))
    shifted = [functional.pad(weight, (0, 0, shift, BLOCK_FRAMES - shift)) for shift in range(BLOCK_FRAMES)]
    weight = torch.stack(shifted, dim=1).view(BLOCK_FRAMES * width, 1, -1, BLOCK_FRAMES * width // groups)
    blocks = rows.view(-1, BLOCK_FRAMES, groups, width // groups).transpose(1, 2).reshape(1, 1, -1, len(weight))
    image, kernel = blocks.permute(0, 3, 1, 2), weight.permute(0, 3, 1, 2)
    output = functional.conv2d(image, kernel, padding=(0, padding // BLOCK_FRAMES), groups=groups)[0, :, 0].T
    return output.unflatten(1, (groups, BLOCK_FRAMES, -1)).transpose(1, 2).reshape(rows.shape) + convolution.bias


def _attend_to_self(kernel: AttentionKernel, clip_count: int, rows: Tensor) -> Tensor:
    lengths = [len(rows) // clip_count] * clip_count
    with use_kernels(KernelChoice(attention=kernel)):
        return attend_packed(rows, rows, rows, lengths, lengths, dropout_rate=0.1)


def _compare_methods(
    title: str, methods: dict[str, Method], module: Any, shape: tuple[int, ...], workload: Workload
) -> Iterator[Row]:
    expected = None
    for name, method in methods.items():
        result, output = _time_method(method, list(module.parameters()), shape, BLOCK_FRAMES, workload)
        expected = output if expected is None else expected
        if not (error := (output - expected).norm() / expected.norm()) < MAX_ERROR:
            raise RuntimeError(f"{title}, {name}: the output has a relative error of {error:.1e}")
        yield Row(f"{title}, {name}", result)


def _time_method(
    method: Method, parameters: list[Tensor], shape: tuple[int, ...], row_step: int, workload: Workload
) -> tuple[str, Tensor]:
    """Return the times as text, and the start of the output. The new shape has `row_step` fewer rows."""
    device, dtype = workload.device, workload.dtype
    inputs = torch.randn(shape, generator=torch.Generator(device).manual_seed(0), device=device, dtype=dtype)

    def time_pass(rows: Tensor) -> tuple[float, Tensor]:
        rows, started = rows.detach().requires_grad_(), clock(device)
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            output = method(rows)
        torch.autograd.grad(output, [rows, *parameters], output.detach())
        return 1000 * (clock(device) - started), output.detach()[:1000].float()

    _, output = time_pass(inputs)
    warm = min(time_pass(inputs)[0] for _ in range(REPEATS))
    return f"{warm:.1f} ms, and {time_pass(inputs[row_step:])[0]:.0f} ms on a new shape", output
