"""CochCNN9 and CochResNet50 (Tuckute et al. 2023), with the parameter names of the authors' checkpoints.

Each network yields its stages in turn. The task heads are in classifier.py, since no stage needs them.
`width_scale` multiplies every layer's channels, and is 1 in the authors' networks.
"""

import math
import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from ostinato.errors import InputError
from ostinato.models.base import Frames
from ostinato.models.cochlear.cochleagram import CochlearModel, stage_frames
from ostinato.models.hub.pretrained import assign_weights
from ostinato.models.kernels.products import product, product_dtype
from ostinato.models.legacy_weights import is_legacy_file, load_legacy_file

NETWORK_PREFIX = "model.1."
HEADS = ("classification.", "fc.")
# Frequency x time, for CochCNN9's pooling and its later convolutions.
KERNEL = (2, 5)
NUMPY_SCALAR = ("numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar", "numpy.dtype")


def same_padding(size: int, kernel: int, stride: int) -> tuple[int, int]:
    """TensorFlow's "same" padding before and after one axis. The smaller half comes first."""
    outputs = math.ceil(size / stride)
    total = max((outputs - 1) * stride + kernel - size, 0)
    return total // 2, total - total // 2


def pad_same(images: Tensor, kernel: tuple[int, ...], stride: int) -> Tensor:
    """Apply `same_padding` to the last two axes, which are frequency and time."""
    in_frequency = same_padding(images.shape[-2], kernel[0], stride)
    in_time = same_padding(images.shape[-1], kernel[1], stride)
    return functional.pad(images, (*in_time, *in_frequency))


def _max_pool(images: Tensor) -> Tensor:
    """With "same" padding, but no padded copy: `ceil_mode` supplies the extra row or column after the image."""
    before = [same_padding(size, kernel, 2)[0] for size, kernel in zip(images.shape[-2:], KERNEL, strict=True)]
    return functional.max_pool2d(images, KERNEL, 2, before, ceil_mode=True)


def _scaled(width: int, scale: float) -> int:
    return max(round(width * scale), 1)


def convolve_one_channel(images: Tensor, kernel: Tensor, stride: int) -> Tensor:
    """A convolution without padding, as one matrix product. Its output is in the channels-last layout."""
    patches = images[:, 0].unfold(1, kernel.shape[2], stride).unfold(2, kernel.shape[3], stride)
    rows = patches.to(product_dtype(images), memory_format=torch.contiguous_format).flatten(3).flatten(0, 2)
    return product(rows, kernel.flatten(1).T).unflatten(0, patches.shape[:3]).permute(0, 3, 1, 2)


class SameConv(nn.Conv2d):
    """A convolution with "same" padding, which torch offers only for a stride of 1."""

    def __init__(self, inputs: int, outputs: int, kernel: tuple[int, int], stride: int = 1) -> None:
        super().__init__(inputs, outputs, kernel, stride, bias=False)
        self.along_time = kernel[1], stride

    def forward(self, images: Tensor) -> Tensor:
        return super().forward(pad_same(images, self.kernel_size, self.stride[0]))


class CochCNN9(nn.Module):
    def __init__(self, width_scale: float = 1.0) -> None:
        super().__init__()
        *widths, self.features = (_scaled(width, width_scale) for width in (96, 256, 512, 1024, 512, 4096))
        self.batchnorm0, self.conv0 = nn.BatchNorm2d(1), SameConv(1, widths[0], (7, 14), 3)
        self.batchnorm1, self.conv1 = nn.BatchNorm2d(widths[0]), SameConv(widths[0], widths[1], (4, 8), 2)
        self.batchnorm2, self.conv2 = nn.BatchNorm2d(widths[1]), SameConv(widths[1], widths[2], KERNEL)
        self.conv3 = SameConv(widths[2], widths[3], KERNEL)
        self.conv4 = SameConv(widths[3], widths[4], KERNEL)
        self.fullyconnected = nn.Linear(widths[4] * 5 * 9, self.features)

    def forward(self, x: Tensor) -> Iterator[tuple[str, Tensor]]:
        x = self.conv0(self.batchnorm0(x)).relu()
        yield "relu0", x
        x = _max_pool(x)
        yield "maxpool0", x
        x = self.conv1(self.batchnorm1(x)).relu()
        yield "relu1", x
        x = _max_pool(x)
        yield "maxpool1", x
        x = self.conv2(self.batchnorm2(x)).relu()
        yield "relu2", x
        x = self.conv3(x).relu()
        yield "relu3", x
        x = self.conv4(x).relu()
        yield "relu4", x
        x = functional.avg_pool2d(pad_same(x, KERNEL, 2), KERNEL, 2)
        yield "avgpool", x
        yield "relufc", self.fullyconnected(x.flatten(1)).relu()[..., None]

    def last_stage(self, x: Tensor) -> Tensor:
        """Sounds x features, for the heads. It equals `forward`'s last stage, and is arranged for training's speed."""
        # ReLU and max pooling commute, and the pooled image is a quarter of the size.
        x = _max_pool(self._first_convolution(x)).relu()
        x = _max_pool(self.conv1(self.batchnorm1(x))).relu()
        x = self.batchnorm2(x)
        for convolution in (self.conv2, self.conv3, self.conv4):
            x = convolution(x).relu_()
        x = functional.avg_pool2d(pad_same(x, KERNEL, 2), KERNEL, 2)
        return product(x.flatten(1), self.fullyconnected.weight.T, self.fullyconnected.bias).relu()

    def _first_convolution(self, x: Tensor) -> Tensor:
        """conv0(batchnorm0(x)), in the channels-last layout, without the costly gradient of conv0's input.

        Only batch norm's weight w and bias b need that gradient. With z the standardised input, and 1 an image of
        ones, conv0(w z + b) = w conv0(z) + b conv0(1), so w and b can multiply the kernel instead.
        """
        norm, kernel = self.batchnorm0, self.conv0.weight
        standardised = functional.batch_norm(
            x, norm.running_mean, norm.running_var, training=self.training, momentum=norm.momentum or 0.0
        )
        padded = pad_same(standardised, self.conv0.kernel_size, 3)
        ones = pad_same(torch.ones_like(x[:1]), self.conv0.kernel_size, 3)
        return convolve_one_channel(padded, norm.weight * kernel, 3) + convolve_one_channel(ones, norm.bias * kernel, 3)

    def frame_centres(self, frames: int) -> dict[str, NDArray]:
        """For each stage with an axis of time: the input frame on which each of its frames is centred."""
        pooling = KERNEL[1], 2
        kernels_and_strides = {
            "relu0": self.conv0.along_time,
            "maxpool0": pooling,
            "relu1": self.conv1.along_time,
            "maxpool1": pooling,
            "relu2": self.conv2.along_time,
            "relu3": self.conv3.along_time,
            "relu4": self.conv4.along_time,
            "avgpool": pooling,
        }
        centres = {}
        first_centre, spacing = 0.0, 1
        for stage, (kernel, stride) in kernels_and_strides.items():
            # "Same" padding is not symmetric, so each layer may shift the centres.
            padding_before, _ = same_padding(frames, kernel, stride)
            first_centre += spacing * ((kernel - 1) / 2 - padding_before)
            spacing *= stride
            frames = math.ceil(frames / stride)
            centres[stage] = first_centre + spacing * np.arange(frames)
        return centres


class Bottleneck(nn.Module):
    """ResNet-50's residual block."""

    def __init__(self, inputs: int, width: int, stride: int = 1) -> None:
        super().__init__()
        outputs = 4 * width
        self.conv1, self.bn1 = nn.Conv2d(inputs, width, 1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)
        self.conv3, self.bn3 = nn.Conv2d(width, outputs, 1, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if inputs != outputs:
            self.downsample.extend([nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)])

    def forward(self, x: Tensor) -> Tensor:
        narrow = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())).relu_()
        return self.bn3(self.conv3(narrow)).add_(self.downsample(x)).relu_()


class CochResNet50(nn.Module):
    def __init__(self, width_scale: float = 1.0) -> None:
        super().__init__()

        def group(inputs: int, width: int, blocks: int, stride: int) -> nn.Module:
            rest = [Bottleneck(4 * width, width) for _ in range(blocks - 1)]
            return nn.Sequential(Bottleneck(inputs, width, stride), *rest)

        stem = _scaled(64, width_scale)
        self.conv1, self.bn1 = nn.Conv2d(1, stem, 7, 2, 3, bias=False), nn.BatchNorm2d(stem)
        self.layer1 = group(stem, stem, 3, 1)
        self.layer2 = group(4 * stem, 2 * stem, 4, 2)
        self.layer3 = group(8 * stem, 4 * stem, 6, 2)
        self.layer4 = group(16 * stem, 8 * stem, 3, 2)
        self.features = 32 * stem

    def forward(self, x: Tensor) -> Iterator[tuple[str, Tensor]]:
        x = self.bn1(self.conv1(x)).relu()
        yield "conv1_relu1", x
        x = functional.max_pool2d(x, 3, 2, 1)
        yield "maxpool1", x
        for name in ("layer1", "layer2", "layer3", "layer4"):
            x = self.get_submodule(name)(x)
            yield name, x
        yield "avgpool", x.mean(dim=2)

    def last_stage(self, x: Tensor) -> Tensor:
        """Sounds x features, for the heads: the time average of `forward`'s last stage, computed channels-last."""
        x = convolve_one_channel(functional.pad(x, (3, 3, 3, 3)), self.conv1.weight, 2)
        x = functional.max_pool2d(self.bn1(x), 3, 2, 1).relu()
        return self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean(dim=(2, 3))

    def frame_centres(self, frames: int) -> dict[str, NDArray]:
        """For each stage: the input frame on which each of its frames is centred."""
        # Every kernel is padded by half its width, so frame t is centred on t times the product of the strides.
        strides = {"conv1_relu1": 2, "maxpool1": 4, "layer1": 4, "layer2": 8, "layer3": 16, "layer4": 32, "avgpool": 32}
        return {stage: np.arange(0, frames, stride) for stage, stride in strides.items()}


ARCHITECTURES: dict[str, Callable[[float], nn.Module]] = {"cochcnn9": CochCNN9, "cochresnet50": CochResNet50}


def body_frames(body: Any, cochleagrams: Tensor, sound_share: float) -> Iterator[Frames]:
    """The stages of either architecture, as `CochlearModel.read` gives them."""
    centres = body.frame_centres(cochleagrams.shape[-1])
    for stage, activity in body(cochleagrams[:, None]):
        yield stage_frames(stage, activity, sound_share, centres.get(stage))


class CochDNN(CochlearModel):
    """One of the two architectures, with its authors' weights."""

    kind = "CochDNN"

    @classmethod
    def load(cls, name: str, architecture: Callable[[], nn.Module], path: str | Path) -> Self:
        """The architecture with every weight from one of the authors' checkpoints."""
        weights = _read_weights(Path(path))
        with torch.device("meta"):
            network = architecture()
        return cls(name, assign_weights(f"{path}, as {name},", network, weights))

    def read(self, cochleagrams: Tensor, sound_share: float) -> Iterator[Frames]:
        return body_frames(self.network.body, cochleagrams, sound_share)


class _IgnoredScalar:
    """Stands in for a NumPy scalar, such as a logged accuracy, which would make torch refuse the whole file."""

    def __init__(self, *arguments: object) -> None: ...

    def __setstate__(self, state: object) -> None: ...


def _read_weights(path: Path) -> dict[str, Tensor]:
    """The network's tensors from a checkpoint file, without the task heads."""
    try:
        if is_legacy_file(path):
            checkpoint = load_legacy_file(path)
        else:
            with torch.serialization.safe_globals([(_IgnoredScalar, name) for name in NUMPY_SCALAR]):
                checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, OSError, EOFError, RuntimeError, LookupError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is damaged, or holds objects that could run code"
        raise InputError(f"{path} can't be read: {cause}. Set comparison.weights to a file of tensors.") from None
    weights = checkpoint
    if isinstance(checkpoint, dict):
        weights = checkpoint.get("model", checkpoint.get("state_dict", checkpoint))
    if not isinstance(weights, dict):
        raise InputError(f"{path} holds no named weights. Set comparison.weights to one of the authors' checkpoints.")
    tensors = {str(key).removeprefix("module."): value for key, value in weights.items() if torch.is_tensor(value)}
    # The authors' files also hold the cochleagram's buffers and a second copy of the network.
    own = {key.removeprefix(NETWORK_PREFIX): value for key, value in tensors.items() if key.startswith(NETWORK_PREFIX)}
    return {key: value for key, value in (own or tensors).items() if not key.startswith(HEADS)}
