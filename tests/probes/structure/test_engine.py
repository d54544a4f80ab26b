from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from ostinato.errors import InputError
from ostinato.models.frames import FrameGeometry
from ostinato.models.inference import InferenceOptions
from ostinato.models.kernels import linear
from ostinato.models.stimulus import Stimulus
from ostinato.models.wav2vec2.model import Wav2Vec2
from ostinato.models.wav2vec2.prefixes import batches
from ostinato.models.wav2vec2.surprise import draw_negatives
from tests.plain.surprise import frames_of, plain_surprise

EXACT = InferenceOptions("32")


def score(model, stimuli, negatives, options):
    return model.surprise(stimuli, replace(options, negatives=negatives))


def random_stimuli(seed, count=1, elements=9):
    """Noisy tones of one random timing, with and without gaps, each wanting other elements."""
    rng = np.random.default_rng(seed)
    steps = np.stack([rng.choice([0, 0, 37, 900], elements), rng.integers(720, 2200, elements)], axis=1)
    spans = tuple(map(tuple, steps.cumsum().reshape(-1, 2).tolist()))
    samples = spans[-1][1] + int(rng.choice([0, 500]))
    stimuli = []
    for number in range(count):
        identities = rng.permutation(np.arange(elements) % 4)
        waveform = rng.normal(0.1, 0.05, samples)
        for (start, stop), identity in zip(spans, identities, strict=True):
            waveform[start:stop] += 3 * np.sin(np.arange(stop - start) * 0.1 * (1 + identity))
        wanted = rng.random(elements) < (0.6 if number else 1)
        stimuli.append(Stimulus(waveform.astype(np.float32), spans, identities, wanted, number))
    return stimuli


@pytest.mark.parametrize("seed", range(8))
def test_engine_equals_one_pass_per_element(tiny_network, seed):
    network = tiny_network(seed, do_stable_layer_norm=seed % 2 == 0, num_conv_pos_embeddings=(16, 15, 128)[seed % 3])
    model = Wav2Vec2("tiny", network, standardize=seed != 3)
    stimuli = random_stimuli(seed, 3) + random_stimuli(seed + 100)
    negatives, standardize, future = ("all", 20, 100)[seed % 3], seed != 4, seed >= 6
    options = InferenceOptions("32", standardize, future, batch_frames=(None, 110, 1)[seed // 3])
    for stimulus, scores in zip(stimuli, score(model, stimuli, negatives, options), strict=True):
        assert np.isfinite(scores.surprise).tolist() == stimulus.wanted.tolist()
        expected = plain_surprise(model, stimulus, negatives, standardize, future)
        np.testing.assert_allclose(scores.surprise, expected, atol=1e-4)


@pytest.mark.parametrize("activation", ["gelu", "relu"])
def test_a_model_wide_enough_for_one_dnn_agrees_too(tiny_network, activation):
    network = tiny_network(hidden_size=256, intermediate_size=256, initializer_range=0.06, hidden_act=activation)
    assert network.wav2vec2.encoder.layers[0].attention.q_proj.weight.numel() >= linear.MIN_WEIGHTS
    model, stimuli = Wav2Vec2("wide", network), random_stimuli(0)
    for _ in range(2):
        expected = plain_surprise(model, stimuli[0])
        np.testing.assert_allclose(score(model, stimuli, "all", EXACT)[0].surprise, expected, atol=1e-4)
        np.testing.assert_allclose(
            score(model, stimuli, "all", InferenceOptions("bf16"))[0].surprise, expected, atol=0.1
        )
        # Weights prepared for one call must not outlive it.
        network.wav2vec2.encoder.layers[0].attention.v_proj.weight.data.neg_()


@pytest.mark.parametrize("name", ["pre_norm", "post_norm"])
@pytest.mark.parametrize("sound", ["cycle", "gaps"])
def test_the_verb_matches_the_authors_code(materials, cli, tmp_path, name, sound):
    folder, out = materials / "reference/surprise", tmp_path / "out.csv"
    options = ["--events", folder / f"{sound}.tsv", "--out", out, "--negatives", "all", "--precision", 32]
    cli("surprise", folder / name, folder / f"{sound}.wav", *options)
    expected = pd.read_csv(folder / f"expected_{name}_{sound}.csv")
    pd.testing.assert_frame_equal(pd.read_csv(out)[expected.columns], expected, rtol=0, atol=1e-4)


def test_the_papers_example_of_frames():
    geometry = FrameGeometry(400, 320)
    assert geometry.count(160_000) == 499
    assert geometry.overlapping(32_000, 32_800, 160_000) == range(99, 103)
    assert geometry.inside(32_000, 32_800) == range(100, 102)


def test_the_future_is_hidden_unless_asked_for(tiny_network):
    # Without GroupNorm and standardisation, nothing sees the whole sound.
    model = Wav2Vec2("tiny", tiny_network(feat_extract_norm="layer"), standardize=False)
    (stimulus,) = random_stimuli(1)
    stimulus = replace(stimulus, wanted=np.arange(9) == 4)
    changed = stimulus.waveform.copy()
    changed[stimulus.spans[4][0] :] *= -0.3

    @torch.no_grad()
    def difference(options):
        (batch,) = batches(model, [stimulus, replace(stimulus, waveform=changed)], options)
        return batch.outputs(masked=True).diff(dim=0).abs().max()

    assert difference(EXACT) < 1e-5
    assert difference(InferenceOptions("32", future_visible=True)) > 1e-2


@pytest.mark.parametrize("count", [5, 500])
def test_negatives_are_other_identities_frames_drawn_without_replacement_if_possible(tiny_network, count):
    (stimulus,) = random_stimuli(2)
    overlapping, _ = frames_of(Wav2Vec2("tiny", tiny_network()), stimulus)
    spans = [range(row.argmax(), row.argmax() + row.sum()) for row in overlapping]
    times = draw_negatives(stimulus, spans, overlapping.shape[1], count)
    assert (times.sum(axis=1) == count).all()
    assert (times.max() == 1) == (count == 5)
    assert not (times[stimulus.identities] * overlapping).any()
    assert not times[:, ~overlapping.any(axis=0)].any()


def test_batches_stay_within_the_setting_and_take_stimuli_as_needed(tiny_network):
    network, sizes = tiny_network(), []
    network.wav2vec2.encoder.dropout.register_forward_hook(lambda _, __, hidden: sizes.append(len(hidden)))
    model, options = Wav2Vec2("tiny", network), InferenceOptions("32", batch_frames=200)
    score(model, random_stimuli(0, 20), 10, options)
    assert 100 < max(sizes) <= 200
    stimuli = iter(random_stimuli(0, 20))
    with torch.no_grad():
        next(batches(model, stimuli, options))
    assert len(list(stimuli)) >= 14


def test_a_collapsed_codebook_gives_no_value_rather_than_zero(tiny_network):
    network = tiny_network()
    network.quantizer.weight_proj.weight.data.zero_()
    (scores,) = score(Wav2Vec2("tiny", network), random_stimuli(0), 100, EXACT)
    assert np.isnan(scores.surprise).all()
    assert (scores.left_out == 1).all()


def test_a_model_without_a_quantiser_is_refused(tiny_network):
    with pytest.raises(InputError, match="bare has no quantiser"):
        score(Wav2Vec2("bare", tiny_network().wav2vec2), random_stimuli(0), 100, EXACT)


def test_a_callers_autocast_changes_nothing(tiny_network):
    model, stimuli = Wav2Vec2("tiny", tiny_network()), random_stimuli(0)
    with torch.autocast("cpu", torch.bfloat16):
        (inside,) = score(model, stimuli, 100, EXACT)
    np.testing.assert_array_equal(inside.surprise, score(model, stimuli, 100, EXACT)[0].surprise)


@pytest.mark.parametrize("pre_norm", [True, False])
@torch.no_grad()
def test_activity_is_each_layers_answer_to_the_unmasked_prefix(tiny_network, pre_norm):
    model = Wav2Vec2("tiny", tiny_network(do_stable_layer_norm=pre_norm), standardize=False)
    stimuli = random_stimuli(5, 2)
    encoder, expected, states = model.backbone.encoder, [], []
    for layer in encoder.layers:
        layer.register_forward_pre_hook(lambda _, inputs: states.append(inputs[0]))
    for stimulus in stimuli:
        encoded = model.backbone.feature_extractor(torch.from_numpy(stimulus.waveform)[None])
        frames, _ = model.backbone.feature_projection(encoded.mT)
        for overlapping, inside in zip(*(part[stimulus.wanted] for part in frames_of(model, stimulus)), strict=True):
            states.clear()
            last = encoder(frames[:, : np.flatnonzero(overlapping)[-1] + 1]).last_hidden_state
            expected.append(torch.cat([*states, last])[:, np.flatnonzero(inside)].mean(dim=1))
    np.testing.assert_allclose(model.element_activity(stimuli, EXACT), torch.stack(expected), atol=1e-4)
