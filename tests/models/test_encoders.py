"""Small random networks, saved as their publishers save them, against transformers' own pipeline."""

import numpy as np
import pytest
import torch
import transformers

from ostinato import audio
from ostinato.errors import InputError
from ostinato.models.loading import load_model
from tests.models.tiny_encoders import publish


@pytest.mark.parametrize("kind", ["hubert", "wavlm", "s2t", "whisper"])
def test_stages_are_the_hidden_states_without_padding(kind, tmp_path, noises):
    network, inputs = publish(kind, tmp_path)
    encoder = network.model.encoder if kind in ("s2t", "whisper") else network.base_model
    sounds, model = noises(0.5, 0.3, 0.5), load_model(str(tmp_path))
    ours = model.activations(sounds)
    assert list(ours) == ["embedding", "layer_1", "layer_2"]
    for row, whisper_frames in enumerate([25, 15, 25]):
        hidden_states = encoder(inputs(sounds[row]), output_hidden_states=True).hidden_states
        for units, hidden in zip(ours.values(), hidden_states, strict=True):
            expected = hidden[0, : whisper_frames if kind == "whisper" else None].mean(0)
            np.testing.assert_allclose(units[row], expected, atol=1e-5)
    assert model.fingerprint == load_model(str(tmp_path)).fingerprint
    control = model.permuted(0).activations(sounds)
    assert list(control) == list(ours)
    assert not np.allclose(control["layer_2"], ours["layer_2"], atol=1e-3)


def test_ast_stages_are_taken_before_the_residual(tmp_path, noises):
    network, inputs = publish("ast", tmp_path)
    expected = []
    for module in network.modules():
        if isinstance(module, torch.nn.Conv2d):
            module.register_forward_hook(lambda _, __, output: expected.append(output.mean((2, 3))))
        elif getattr(module, "in_features", None) == 24:
            module.register_forward_hook(lambda _, __, output: expected.append(output.mean(1)))
    (sound,) = noises(0.6)
    logits = network(inputs(sound)).logits
    ours = load_model(str(tmp_path)).activations([sound])
    assert list(ours) == ["embedding", "layer_1", "layer_2", "logits"]
    for units, theirs in zip(ours.values(), [*expected, logits], strict=True):
        np.testing.assert_allclose(units, theirs, atol=1e-5)


@pytest.mark.parametrize(("kind", "window"), [("whisper", 32_000), ("ast", 16_240)])
def test_a_long_sound_is_averaged_over_windows_and_not_cut(kind, window, tmp_path):
    publish(kind, tmp_path)
    model, halves = load_model(str(tmp_path)), torch.randn(2, window) * torch.tensor([[0.3], [0.01]])
    with torch.no_grad():
        torch.testing.assert_close(
            model.time_averages(halves.view(1, -1).numpy())["layer_2"][0],
            model.time_averages(halves.numpy())["layer_2"].mean(0),
        )


@pytest.mark.parametrize("kind", ["hubert", "whisper", "ast"])
def test_a_config_that_asks_for_tuples_changes_nothing(kind, tmp_path, noises):
    network, _ = publish(kind, tmp_path)
    expected, sounds = load_model(tmp_path), noises(0.2)
    network.config.return_dict = False
    network.config.save_pretrained(tmp_path)
    model = load_model(tmp_path)
    np.testing.assert_equal(model.activations(sounds), expected.activations(sounds))
    assert model.fingerprint == expected.fingerprint


def test_an_encoder_without_its_preprocessor_is_refused(tmp_path):
    publish("wavlm", tmp_path)
    (tmp_path / "preprocessor_config.json").unlink()
    with pytest.raises(InputError, match="preprocessor_config"):
        load_model(str(tmp_path))


@pytest.mark.parametrize("waveform", [np.zeros(8_000), np.sin(np.arange(400))], ids=["silence", "one frame"])
def test_a_band_without_variance_gives_s2t_an_input_of_zero(waveform, tmp_path):
    network, _ = publish("s2t", tmp_path)
    ours = load_model(str(tmp_path)).time_averages(waveform[None].astype(np.float32))["layer_2"]
    zeros = torch.zeros(1, 1 + (len(waveform) - 400) // 160, 80)
    np.testing.assert_allclose(ours, network.model.encoder(zeros).last_hidden_state.mean(1), atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("conformer", {"position_embeddings_type": "relative"}),
        ("conformer", {"position_embeddings_type": "rotary"}),
        ("data2vec", {}),
        ("x-vector", {}),
        ("unispeech", {}),
        ("unispeech-sat", {}),
        ("wav2vec2", {"adapter_attn_dim": 4, "do_stable_layer_norm": True}),
        ("wav2vec2", {"add_adapter": True}),
        ("sew", {}),
        ("sew-d", {}),
        ("w2v-bert", {}),
        ("w2v-bert", {"add_adapter": True}),
    ],
)
@torch.no_grad()
def test_wav2vec2s_relatives_give_transformers_own_frames(kind, changes, tmp_path, noises):
    network, _ = publish(kind, tmp_path, **changes)
    extractor, model = transformers.AutoFeatureExtractor.from_pretrained(tmp_path), load_model(tmp_path)
    # For w2v-BERT and SEW, one sound has an even number of windows, one an odd number, and one a single frame.
    sounds = noises(0.5, 0.31, model.shortest / 16_000)
    averages = model.activations(sounds)
    assert list(averages) == ["embedding", "layer_1", "layer_2"]
    for row, sound in enumerate(sounds):
        waveform = audio.read(sound)
        inputs = extractor(waveform, sampling_rate=16_000, return_tensors="pt")
        real = inputs["attention_mask"][0].bool() if kind == "w2v-bert" else slice(None)
        hidden_states = network.base_model(**inputs, output_hidden_states=True).hidden_states
        stages = model.frames(torch.from_numpy(waveform)[None])
        for (stage, values, times), hidden in zip(stages, hidden_states, strict=True):
            torch.testing.assert_close(values, hidden[:, real], atol=1e-5, rtol=1e-5)
            np.testing.assert_allclose(averages[stage][row], hidden[0, real].mean(0), atol=1e-5)
            assert len(times) == values.shape[1] and 0 <= len(waveform) - round(times[-1] * 16_000) < model.geometry.hop
    control = model.permuted(0).activations(sounds)["layer_2"]
    assert np.isfinite(control).all() and not np.allclose(control, averages["layer_2"], atol=1e-3)
