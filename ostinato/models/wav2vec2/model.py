"""A wav2vec2 checkpoint as a model to evaluate. transformers owns its parameters and file format."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ostinato import audio
from ostinato.console import console
from ostinato.errors import InputError
from ostinato.models.abilities import MASKED_PREDICTION, Abilities
from ostinato.models.base import Frames, TrainableModel, full_precision, layer_frames
from ostinato.models.frames import FrameGeometry
from ostinato.models.hub.pretrained import MASK_VECTOR, load_network, read_config, read_preprocessor, transformers_class
from ostinato.models.inference import ElementScores, InferenceOptions
from ostinato.models.kernels.linear import fixed_weights
from ostinato.models.stimulus import Stimulus
from ostinato.models.wav2vec2.conv_encoder import encode
from ostinato.models.wav2vec2.positions import add_positions
from ostinato.models.wav2vec2.prefixes import batches
from ostinato.models.wav2vec2.surprise import score_batch
from ostinato.models.wav2vec2.transformer import run_transformer


class Wav2Vec2(TrainableModel):
    """A Wav2Vec2ForPreTraining, Wav2Vec2ForCTC or Wav2Vec2Model, and whether its input is standardised."""

    kind = "Wav2Vec2"

    def __init__(self, name: str, network: Any, standardize: bool = True) -> None:
        super().__init__(name, network)
        self.standardize = standardize
        self.geometry = FrameGeometry.from_config(network.config)
        self.shortest = self.geometry.width
        is_pretraining = hasattr(network, "quantizer") and hasattr(self.backbone, MASK_VECTOR)
        self.abilities = MASKED_PREDICTION if is_pretraining else Abilities(element_activity=True)

    @classmethod
    def load(cls, name: str, folder: str | Path) -> Self:
        """From a Hugging Face folder, with the head that its config names."""
        folder = Path(folder)
        config = read_config(folder)
        preprocessor = read_preprocessor(folder) or {}
        if preprocessor.get("sampling_rate", cls.sample_rate) != cls.sample_rate:
            raise InputError(f"{name} expects {preprocessor['sampling_rate']} Hz. Use a wav2vec2 made for 16000 Hz.")
        known_classes = {"Wav2Vec2ForPreTraining", "Wav2Vec2ForCTC"}.intersection(config.get("architectures") or ())
        network, unloaded = load_network(name, folder, min(known_classes, default="Wav2Vec2Model"))
        # A lab's own subclass has another name, so its quantiser was not loaded. It may also do its own masking, with
        # masking turned off in its config, and transformers then builds no mask vector.
        missed_quantizer = "quantizer" in unloaded and not known_classes
        missed_mask_vector = MASK_VECTOR in unloaded and hasattr(network, "quantizer")
        if missed_quantizer or missed_mask_vector:
            masking = config.get("mask_time_prob") or 0.05
            network, _ = load_network(name, folder, "Wav2Vec2ForPreTraining", mask_time_prob=masking)
        if not preprocessor:
            _note_standardisation_once()
        return cls(name, network, standardize=preprocessor.get("do_normalize", True))

    @property
    def backbone(self) -> Any:
        """The Wav2Vec2Model, without any head."""
        return self.network.base_model

    def settings(self) -> Any:
        # The weights' hashes cover every setting that changes a shape. These settings change the output but no shape.
        keys = (
            "conv_stride",
            "contrastive_logits_temperature",
            "do_stable_layer_norm",
            "feat_extract_activation",
            "hidden_act",
            "layer_norm_eps",
            "num_attention_heads",
        )
        return {"standardize": self.standardize} | {key: getattr(self.network.config, key) for key in keys}

    def frames(self, waveforms: Tensor) -> list[Frames]:
        if self.standardize:
            waveforms = torch.from_numpy(audio.standardize(waveforms.cpu().numpy())).to(waveforms.device)
        inputs, _ = self.backbone.feature_projection(encode(self.backbone, waveforms))
        clips, length, _ = inputs.shape
        hidden_states: list[Tensor] = []
        run_transformer(
            self.backbone.encoder,
            add_positions(self.backbone.encoder, inputs).flatten(0, 1),
            [length] * clips,
            observe=lambda hidden: hidden_states.append(hidden.view(clips, length, -1)),
        )
        times = self.geometry.end_times(length, self.sample_rate)
        stages = layer_frames(hidden_states, times)
        if hasattr(self.network, "lm_head"):
            stages.append(Frames("logits", self.network.lm_head(hidden_states[-1]), times))
        return stages

    @torch.no_grad()
    def surprise(self, stimuli: Iterable[Stimulus], options: InferenceOptions) -> list[ElementScores]:
        if not self.abilities.surprise:
            raise self.no_surprise()
        with full_precision(self.device), fixed_weights():
            return [scores for batch in batches(self, stimuli, options) for scores in score_batch(batch)]

    @torch.no_grad()
    def element_activity(self, stimuli: Iterable[Stimulus], options: InferenceOptions) -> NDArray[np.float32]:
        means = []
        with full_precision(self.device), fixed_weights():
            for batch in batches(self, stimuli, options):
                outputs = batch.outputs(masked=False, every_layer=True)
                elements = [outputs[sound, batch.inside[element]] for sound, element in np.argwhere(batch.wanted)]
                means.append(torch.stack([frames.mean(dim=0) for frames in elements]).cpu().numpy())
        return np.concatenate(means)

    def no_surprise(self) -> InputError:
        return InputError(
            f"{self.name} has no quantiser, so it has no contrastive loss to measure surprise by. "
            "Use a wav2vec2 checkpoint from pretraining, not a fine-tuned one."
        )

    def save(self, folder: str | Path) -> None:
        """Write a folder that `from_pretrained` opens."""
        self.network.save_pretrained(folder)
        transformers_class("Wav2Vec2FeatureExtractor")(do_normalize=self.standardize).save_pretrained(folder)


@cache
def _note_standardisation_once() -> None:
    console.print(
        "The checkpoint has no feature extractor, so each sound is standardised, as by default in transformers. "
        'If it was trained on raw samples, add a preprocessor_config.json with {"do_normalize": false}.'
    )
