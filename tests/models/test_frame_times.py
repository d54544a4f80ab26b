"""Frame times against the samples that each frame really depends on."""

import numpy as np
import pytest
import torch
from torch import nn

from ostinato.models.cochlear.cochdnn import CochCNN9, CochDNN, CochResNet50
from ostinato.models.cochlear.cochleagram import FRAMES, TAPS, Cochleagram
from ostinato.models.loading import load_model
from ostinato.models.wav2vec2.model import Wav2Vec2
from tests.models.tiny_encoders import publish

# No statistic of the whole sound, and a symmetric positional convolution, so that a click has a local effect.
LOCAL = {"feat_extract_norm": "layer", "num_conv_pos_embeddings": 3}


@torch.no_grad()
def window_end_after_click(model):
    """Samples from a click to the middle of the times of the frames that it changes, over clicks across 40 ms.

    This is half the analysis window if each time is the end of the window on which its frame is centred.
    """
    clicks = np.arange(8_010, 8_650, 20)
    noise = 0.1 * torch.randn(16_000, generator=torch.Generator().manual_seed(0)).repeat(len(clicks), 1)
    with_clicks = noise.clone()
    with_clicks[np.arange(len(clicks)), clicks] += 2
    _, before, _ = next(iter(model.frames(noise)))
    _, after, times = next(iter(model.frames(with_clicks)))
    assert len(times) == after.shape[1]
    changed = (after != before).any(dim=2).numpy()
    assert 0 < changed.sum(axis=1).max() < len(times) / 2
    return np.mean([times[frames].mean() for frames in changed]) * model.sample_rate - clicks.mean()


def test_wav2vec2(tiny_network):
    model = Wav2Vec2("", tiny_network(**LOCAL), standardize=False)
    assert window_end_after_click(model) == pytest.approx(200, abs=20)


@pytest.mark.parametrize(
    ("kind", "changes", "window"),
    [
        ("hubert", LOCAL, 400),
        ("conformer", LOCAL, 400),
        ("data2vec", {"num_conv_pos_embeddings": 2}, 400),
        ("sew", LOCAL | {"num_conv_pos_embeddings": 1}, 720),
        ("sew-d", LOCAL | {"num_conv_pos_embeddings": 1}, 720),
        ("w2v-bert", {}, 560),
        ("s2t", {}, 400),
        ("whisper", {}, 400),
    ],
)
def test_hugging_face_encoders(kind, changes, window, tmp_path):
    publish(kind, tmp_path, **changes)
    model = load_model(str(tmp_path))
    model.extractor.do_normalize = model.extractor.do_ceptral_normalize = False
    if kind == "w2v-bert":
        model.extractor_options = model.extractor_options | {"do_normalize_per_mel_bins": False}
    assert window_end_after_click(model) == pytest.approx(window / 2, abs=20)


def test_a_stage_without_times_has_one_frame(tmp_path):
    publish("ast", tmp_path)
    stages = list(load_model(str(tmp_path)).frames(torch.randn(2, 8_000)))
    assert [(values.shape[:2], times) for _, values, times in stages] == [((2, 1), None)] * 4


def test_the_cochleagram_places_a_click_alike_in_overlapping_windows():
    waveforms = torch.zeros(1, 60_000)
    waveforms[0, 30_000] = 1
    windows = list(Cochleagram().frames(waveforms))
    assert len(windows) == 2
    for _, values, times in windows:
        envelope = values[0, :, 150].numpy() ** (1 / 0.3)
        peak = slice(envelope.argmax() - 6, envelope.argmax() + 7)
        assert np.average(times[peak], weights=envelope[peak]) * 20_000 == pytest.approx(30_000 + TAPS / 2, abs=10)


@pytest.mark.parametrize("architecture", [CochCNN9, CochResNet50])
def test_cochdnn_frames_are_centred_on_their_receptive_fields(architecture, monkeypatch):
    # With positive weights and mean pooling, every input that a frame can see has a gradient.
    monkeypatch.setattr(nn.functional, "max_pool2d", nn.functional.avg_pool2d)
    with torch.device("meta"):
        network = architecture()
        model = CochDNN("", network)
        stages = list(model.read(torch.empty(1, 211, FRAMES), sound_share=1.0))
    network.fullyconnected = None
    network.to_empty(device="cpu").requires_grad_(False)
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            module.weight.fill_(1 / module.weight[0].numel())
        elif isinstance(module, nn.BatchNorm2d):
            module.reset_parameters()
    # Long enough for the deepest receptive field, and longer by a multiple of every stride, so it is padded alike.
    inputs = torch.ones(1, 1, 1, FRAMES + 4 * 96, requires_grad=True)
    timed = [stage for stage in stages if stage.times is not None]
    assert [stage.stage for stage in stages if stage.times is None] == ["relufc"] * (architecture is CochCNN9)
    for (stage, values, times), (_, activity) in zip(timed, network(inputs), strict=False):
        assert len(times) == values.shape[1]
        (gradient,) = torch.autograd.grad(activity[..., len(times) - 1].sum(), inputs, retain_graph=True)
        seen = np.flatnonzero(gradient)
        assert times[-1] == pytest.approx(((seen[0] + seen[-1]) / 2 * 100 + TAPS) / 20_000), stage
