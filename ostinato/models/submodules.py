"""Any torch network as a model, with the outputs of named submodules as its stages."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ostinato import audio
from ostinato.errors import InputError, unknown
from ostinato.files import digest
from ostinato.models.base import Frames, TorchModel

Axes = int | tuple[int, ...]


class Submodules(TorchModel):
    """A network that takes sounds x samples, or whatever `front_end` makes of them.

    names: submodules as `named_modules()` spells them, in depth order.
    time_axis: the axis or axes of their outputs to average, for all of them or by name. The first axis must be
        the sounds, and the others become units. An output of sounds x units is taken as it is.
    front_end: runs before the network, on the same device. The permuted control leaves it intact.
    """

    kind = "Submodules"

    def __init__(
        self,
        network: nn.Module,
        names: Sequence[str],
        *,
        time_axis: Axes | Mapping[str, Axes],
        sample_rate: int = audio.SAMPLE_RATE,
        front_end: Callable[[Tensor], Tensor] | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name or type(network).__name__, network)
        known = [path for path, _ in network.named_modules(remove_duplicate=False) if path]
        if not names:
            raise InputError(f"No submodule of {self.name} is named. Choose from: {', '.join(known)}.")
        for stage in names:
            if stage not in known:
                raise unknown("submodule", stage, known)
            if isinstance(time_axis, Mapping) and stage not in time_axis:
                raise InputError(f"time_axis has no entry for '{stage}'. Add one.")
        self.axes = {stage: time_axis[stage] if isinstance(time_axis, Mapping) else time_axis for stage in names}
        self.sample_rate, self.front_end = sample_rate, front_end or nn.Identity()
        if (parameter := next(network.parameters(), None)) is not None:
            self.to(parameter.device)

    def to(self, device: torch.device | str) -> "Submodules":
        if isinstance(self.front_end, nn.Module):
            self.front_end.to(device).eval()
        return super().to(device)

    def settings(self) -> Any:
        # The user's code can't be hashed, but its response to a fixed sound can.
        return self.sample_rate, [(stage, digest(units)) for stage, units in self._activations_for_noise().items()]

    def frames(self, waveforms: Tensor) -> list[Frames]:
        # The network doesn't state where its frames lie, so they are taken to be evenly spread over the sound.
        seconds = waveforms.shape[1] / self.sample_rate
        outputs, _ = submodule_outputs(self.network, self.front_end(waveforms), self.axes)
        return [
            Frames(stage, values, np.linspace(0, seconds, values.shape[1] + 1)[1:] if values.shape[1] > 1 else None)
            for stage, values in outputs.items()
        ]


def submodule_outputs(network: nn.Module, inputs: Tensor, axes: Mapping[str, Axes]) -> tuple[dict[str, Tensor], Any]:
    """The named submodules' outputs as sounds x frames x units, and the network's own output.

    The first of a submodule's `axes` becomes the frames, and any others are averaged.
    """
    outputs: dict[str, Tensor] = {}

    def record(name: str, module: nn.Module, arguments: Any, output: Any) -> None:
        if name in outputs:
            raise InputError(f"'{name}' runs more than once in a pass. Name a submodule that runs once.")
        output = output[0] if isinstance(output, tuple | list | Mapping) else output
        if not torch.is_tensor(output) or output.ndim < 2 or len(output) != len(inputs):
            raise InputError(f"The output of '{name}' is no tensor with the sounds on its first axis. Name another.")
        time_axes = np.ravel(axes[name]).tolist()
        if output.ndim == 2:
            frames = output[:, None]
        elif not all(0 < abs(axis) < output.ndim for axis in time_axes):
            raise InputError(f"'{name}' gives shape {tuple(output.shape)}: {axes[name]} can't be its time_axis.")
        else:
            averaged = output.float().mean(dim=time_axes[1:], keepdim=True) if time_axes[1:] else output
            frames = averaged.movedim(time_axes[0], 1).flatten(2)
        # A later in-place activation would change the output, so it is copied.
        outputs[name] = frames.clone()

    with ExitStack() as hooks:
        for name in axes:
            hooks.enter_context(network.get_submodule(name).register_forward_hook(partial(record, name)))
        output = network(inputs)
    if idle := [name for name in axes if name not in outputs]:
        raise InputError(f"'{idle[0]}' didn't run in the forward pass. Name a submodule that does.")
    return {name: outputs[name] for name in axes}, output
