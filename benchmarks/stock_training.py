"""The peer of the training and learning benchmarks: transformers' Wav2Vec2ForPreTraining as it comes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers.models.wav2vec2.modeling_wav2vec2 import _compute_mask_indices, _sample_negative_indices

from ostinato.lightning_modules.settings import ObjectiveSettings
from ostinato.lightning_modules.wav2vec2.objective import Terms
from ostinato.lightning_modules.wav2vec2.packing import PackedPass
from tests.plain.training import stock_output


def collate_stock_batch(network: Any, clips: Sequence[Tensor]) -> dict[str, Tensor]:
    """Return the model's arguments for one padded batch, on the host, as a data loader's workers would make them.

    Padding is never masked. The model gets no attention mask, as transformers advises for one with GroupNorm, and
    as is fastest.
    """
    config, waveforms = network.config, pad_sequence(list(clips), batch_first=True)
    frames = network._get_feat_extract_output_lengths(torch.tensor([len(clip) for clip in clips]))
    is_real = torch.arange(int(frames.max())) < frames[:, None]
    is_masked = _compute_mask_indices(is_real.shape, config.mask_time_prob, config.mask_time_length, is_real.long(), 2)
    negatives = _sample_negative_indices(is_real.shape, config.num_negatives, is_masked)
    batch = {
        "input_values": waveforms,
        "mask_time_indices": torch.from_numpy(is_masked),
        "sampled_negative_indices": torch.from_numpy(negatives),
    }
    return {name: values.pin_memory() if network.device.type == "cuda" else values for name, values in batch.items()}


def compute_stock_loss(network: Any, batch: dict[str, Tensor]) -> Tensor:
    """Return the mean loss of a masked frame."""
    on_device = {name: values.to(network.device, non_blocking=True) for name, values in batch.items()}
    return network(**on_device).loss / on_device["mask_time_indices"].sum()


def stock_terms(network: Any, packed: PackedPass, _: ObjectiveSettings, temperature: float, __: Any) -> Terms:
    """`pass_terms` by transformers' forward pass, which has no feature penalty, gradient multiplier or accuracy."""
    terms = []
    for group in packed.groups:
        output, (masked_frames, choices) = stock_output(network, group, temperature), group.choices.shape
        absent = torch.zeros_like(output.loss)
        chance, perplexity = absent + masked_frames * np.log(choices), masked_frames * output.codevector_perplexity
        terms.append((output.loss, output.contrastive_loss, chance, output.diversity_loss, absent, absent, perplexity))
    return Terms(*map(sum, zip(*terms, strict=True)))
