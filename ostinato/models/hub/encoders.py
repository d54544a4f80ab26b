"""Hugging Face audio encoders besides plain wav2vec2, run by transformers' feature extractors and forward passes."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from torch import Tensor, nn

from ostinato.errors import InputError
from ostinato.models.base import Frames, TorchModel, in_windows, layer_frames
from ostinato.models.frames import FrameGeometry
from ostinato.models.hub.pretrained import load_network, read_config, read_preprocessor, transformers_class
from ostinato.models.hub.repositories import PREPROCESSOR, PROCESSOR
from ostinato.models.submodules import Axes, submodule_outputs

# Config keys that say where a checkpoint came from. They change no output, so the fingerprint leaves them out.
PROVENANCE = ("_name_or_path", "transformers_version")


class Encoder(TorchModel):
    """A network and the feature extractor that prepares its input."""

    class_name: str
    """The transformers class that holds the weights."""
    extractor_name: str
    """The transformers class of the feature extractor."""
    extractor_options: ClassVar[dict[str, Any]] = {}
    has_decoder = False
    shortest = 400
    geometry: FrameGeometry
    """The analysis window on which each frame is centred. Convolutions and attention reach further."""

    def __init__(self, name: str, network: nn.Module, extractor: Any) -> None:
        super().__init__(name, network)
        self.extractor = extractor
        self.sample_rate = extractor.sampling_rate

    @classmethod
    def load(cls, name: str, folder: str | Path) -> Self:
        folder = Path(folder)
        if (preprocessor := read_preprocessor(folder)) is None:
            raise InputError(
                f"{name} has no feature extractor in {PREPROCESSOR} or {PROCESSOR}, so its input is unknown. "
                "Copy that file from the base model."
            )
        network, _ = load_network(name, folder, cls._class_for(read_config(folder)), unused=("decoder.",))
        # Dither adds random noise, which would make the features differ from one call to the next.
        extractor = transformers_class(cls.extractor_name).from_dict(preprocessor | {"dither": 0.0})
        return cls(name, network.encoder if cls.has_decoder else network, extractor)

    @classmethod
    def _class_for(cls, config: dict[str, Any]) -> str:
        return cls.class_name

    def settings(self) -> Any:
        config = {key: str(value) for key, value in self.network.config.to_dict().items() if key not in PROVENANCE}
        return config, self.extractor.to_json_string()

    def frames(self, waveforms: Tensor) -> Iterable[Frames]:
        return self._layers(self._inputs(waveforms))

    def _inputs(self, waveforms: Tensor) -> Tensor:
        """The network's input for sounds x samples. Feature extractors compute on the CPU."""
        sounds = list(waveforms.cpu().numpy())
        inputs = self.extractor(sounds, sampling_rate=self.sample_rate, return_tensors="pt", **self.extractor_options)
        return inputs[self.extractor.model_input_names[0]].to(waveforms.device)

    def _layers(self, inputs: Tensor, frames: int | None = None) -> list[Frames]:
        """The hidden states' first `frames` frames, or all of them."""
        hidden_states = [hidden[:, :frames] for hidden in self.network(inputs, output_hidden_states=True).hidden_states]
        return layer_frames(hidden_states, self.geometry.end_times(hidden_states[0].shape[1], self.sample_rate))


class WaveformEncoder(Encoder):
    """A relative of wav2vec2 that has the same convolutional encoder on the waveform."""

    extractor_name = "Wav2Vec2FeatureExtractor"

    def __init__(self, name: str, network: nn.Module, extractor: Any) -> None:
        super().__init__(name, network, extractor)
        self.geometry = FrameGeometry.from_config(network.config)
        self.shortest = self.geometry.width


class HuBERT(WaveformEncoder):
    kind = "HuBERT"
    class_name = "HubertModel"


class WavLM(WaveformEncoder):
    kind = "WavLM"
    class_name = "WavLMModel"


class Conformer(WaveformEncoder):
    kind = "Conformer"
    class_name = "Wav2Vec2ConformerModel"


class Data2Vec(WaveformEncoder):
    kind = "Data2Vec"
    class_name = "Data2VecAudioModel"


class UniSpeech(WaveformEncoder):
    kind = "UniSpeech"
    class_name = "UniSpeechModel"


class UniSpeechSAT(WaveformEncoder):
    kind = "UniSpeechSAT"
    class_name = "UniSpeechSatModel"


class AdaptedWav2Vec2(WaveformEncoder):
    """A wav2vec2 with adapter layers, such as MMS. Our own passes over wav2vec2 have no adapters."""

    kind = "AdaptedWav2Vec2"
    class_name = "Wav2Vec2Model"


class SEW(WaveformEncoder):
    """Each frame of its transformer is the mean of consecutive frames of its convolutional encoder."""

    kind = "SEW"
    class_name = "SEWModel"

    def __init__(self, name: str, network: Any, extractor: Any) -> None:
        super().__init__(name, network, extractor)
        self.geometry = joined(self.geometry, network.config.squeeze_factor)
        self.shortest = self.geometry.width


class SEWD(SEW):
    kind = "SEWD"
    class_name = "SEWDModel"


class W2vBERT(Encoder):
    """A conformer, each of whose frames is a stack of consecutive filterbank windows."""

    kind = "W2vBERT"
    class_name = "Wav2Vec2BertModel"
    extractor_name = "SeamlessM4TFeatureExtractor"
    # By default, the extractor pads an incomplete last stack and masks it. Leaving it out changes no other frame.
    extractor_options: ClassVar = {"pad_to_multiple_of": None}

    def __init__(self, name: str, network: nn.Module, extractor: Any) -> None:
        super().__init__(name, network, extractor)
        window = kaldi_window(self.sample_rate)
        self.geometry = joined(window, extractor.stride)
        # Standardising the bands takes two windows.
        self.shortest = max(self.geometry.width, window.width + window.hop)


class Whisper(Encoder):
    """The encoder hears 30 s. The frames of padding are left out of the time average."""

    kind = "Whisper"
    class_name = "WhisperModel"
    extractor_name = "WhisperFeatureExtractor"
    has_decoder = True

    def __init__(self, name: str, network: nn.Module, extractor: Any) -> None:
        super().__init__(name, network, extractor)
        self.padded_to = extractor.n_samples
        # STFT window t is centred on sample t x hop, so it ends half a window later. The encoder's convolutions are
        # centred on every second window.
        self.geometry = FrameGeometry(width=extractor.n_fft // 2, hop=2 * extractor.hop_length)

    def frames(self, waveforms: Tensor) -> Iterable[Frames]:
        def window_frames(window: Tensor) -> list[Frames]:
            frames_of_sound = math.ceil(window.shape[1] / self.geometry.hop)
            return self._layers(self._inputs(window), frames_of_sound)

        return in_windows(window_frames, waveforms, self.padded_to, self.sample_rate)


class S2T(Encoder):
    """The encoder of Speech2Text."""

    kind = "S2T"
    class_name = "Speech2TextModel"
    extractor_name = "Speech2TextFeatureExtractor"
    has_decoder = True

    def __init__(self, name: str, network: Any, extractor: Any) -> None:
        super().__init__(name, network, extractor)
        # Each convolution is centred on every second frame of its input.
        window = kaldi_window(self.sample_rate)
        self.geometry = FrameGeometry(width=window.width, hop=window.hop * 2**network.config.num_conv_layers)

    def _inputs(self, waveforms: Tensor) -> Tensor:
        # The extractor divides each band by its standard deviation, which is 0 for silence or a single frame.
        # Such a band equals its mean, so it becomes 0.
        with np.errstate(divide="ignore", invalid="ignore"):
            return super()._inputs(waveforms).nan_to_num(nan=0.0, posinf=0.0, neginf=0.0)


class AST(Encoder):
    """As in Tuckute et al.'s code, a layer's stage is its last linear map, before the residual, padding included."""

    kind = "AST"
    class_name = "ASTModel"
    extractor_name = "ASTFeatureExtractor"

    def __init__(self, name: str, network: nn.Module, extractor: Any) -> None:
        super().__init__(name, network, extractor)
        window = kaldi_window(self.sample_rate)
        self.padded_to = (extractor.max_length - 1) * window.hop + window.width

    @classmethod
    def _class_for(cls, config: dict[str, Any]) -> str:
        classifier = "ASTForAudioClassification"
        return classifier if classifier in (config.get("architectures") or ()) else cls.class_name

    def frames(self, waveforms: Tensor) -> Iterable[Frames]:
        token_axes = self._token_axes()

        def window_frames(window: Tensor) -> list[Frames]:
            outputs, output = submodule_outputs(self.network, self._inputs(window), token_axes)
            # The tokens are patches of time and frequency, and two summary tokens. Their mean has no axis of time.
            stages = layer_frames([tokens.mean(dim=1, keepdim=True) for tokens in outputs.values()], None)
            if "logits" in output:
                stages.append(Frames("logits", output.logits[:, None], None))
            return stages

        return in_windows(window_frames, waveforms, self.padded_to, self.sample_rate)

    def _token_axes(self) -> dict[str, Axes]:
        """The patch convolution and each layer's last linear map, with the axes along which their tokens lie."""
        modules = dict(self.network.named_modules())
        axes: dict[str, Axes] = {name: (2, 3) for name, module in modules.items() if isinstance(module, nn.Conv2d)}
        for name, module in modules.items():
            if type(module).__name__ == "ASTLayer":
                linear_maps = [inner for inner, part in module.named_modules() if isinstance(part, nn.Linear)]
                axes[f"{name}.{linear_maps[-1]}"] = 1
        return axes


def joined(window: FrameGeometry, count: int) -> FrameGeometry:
    """The frames that each join `count` consecutive windows."""
    return FrameGeometry(width=window.width + (count - 1) * window.hop, hop=count * window.hop)


def kaldi_window(sample_rate: int) -> FrameGeometry:
    """The windows of Kaldi's filterbank, which are 25 ms long and 10 ms apart."""
    return FrameGeometry(width=sample_rate // 40, hop=sample_rate // 100)
