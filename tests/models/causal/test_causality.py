"""The causal model's values: equal to a plain version, blind to later audio and to gain, and true probabilities."""

import itertools

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch

import ostinato
from ostinato.datamodules.batches import Group
from ostinato.files import digest
from ostinato.models.causal import model as causal
from ostinato.models.causal.front_end import GEOMETRY, SILENCE, Tokens
from ostinato.models.causal.memory import Memory
from ostinato.models.causal.network import LOGITS, Prediction
from ostinato.models.inference import InferenceOptions
from ostinato.models.stimulus import Stimulus
from ostinato.models.wav2vec2.model import Wav2Vec2
from tests.plain.causal import plain_front_end, plain_surprise_matrix

RATE = 16_000


def every_value(model, waveform):
    """Surprise, entropy, features and events' surprise, each as (when it is complete, values)."""
    frames, features = ostinato.frame_surprise(model, waveform, RATE), ostinato.features(model, waveform, RATE)
    events = pd.DataFrame({"onset": np.arange(0.013, len(waveform) / RATE - 0.2, 0.17), "duration": 0.15})
    scored = ostinato.surprise(model, ostinato.Recording("sound", waveform, events))
    return [
        (frames["time"].to_numpy(), frames[["surprise", "entropy"]].to_numpy()),
        (features["times"], np.hstack([features["embedding"], features["layer_2"]])),
        ((events["onset"] + 0.15).to_numpy(), scored["surprise"].to_numpy()),
    ]


@pytest.mark.parametrize("seed", range(4))
def test_later_audio_changes_no_value(model, sound, seed):
    waveform = sound(seed, 7)
    cut = np.random.default_rng(seed).integers(RATE, 6 * RATE)
    changed = np.concatenate([waveform[:cut], 30 * sound(seed + 10, 7)[cut:] + 0.1])
    versions = (every_value(model, each) for each in (waveform, changed, waveform[:cut]))
    for (times, whole), (_, other), (_, shorter) in zip(*versions, strict=True):
        before = times <= cut / RATE
        np.testing.assert_allclose(other[before], whole[before], rtol=0, atol=1e-5)
        np.testing.assert_allclose(shorter, whole[: len(shorter)], rtol=0, atol=1e-5)
        assert len(shorter) and np.abs(other[~before] - whole[~before]).max() > 0.1


@pytest.mark.parametrize("rate", [8000, 44_100])
def test_resampling_lets_no_later_audio_through_even_after_digital_silence(model, rate):
    """The sound begins a sample after frame 49 ends. Another sound in its place changes no value up to that frame."""
    pd.DataFrame({"onset": [0.8], "duration": [0.205]}).to_csv("events.csv", index=False)
    versions = []
    for seed in range(2):
        noise = np.random.default_rng(seed).uniform(-0.5, 0.5, rate // 2)
        waveform = np.concatenate([np.zeros(int(1.005 * rate) + 1), noise]).astype(np.float32)
        soundfile.write("sound.wav", waveform, rate, "FLOAT")
        frames, features = ostinato.frame_surprise(model, "sound.wav"), ostinato.features(model, "sound.wav")
        pd.testing.assert_frame_equal(ostinato.frame_surprise(model, waveform, rate), frames)
        np.testing.assert_equal(ostinato.features(model, waveform, rate), features)
        recording = ostinato.Recording.read("sound.wav", "events.csv", model=model)
        assert not recording.waveform[:16_080].any()
        versions.append(np.column_stack([frames["surprise"], features["layer_2"]]))
    np.testing.assert_array_equal(versions[0][:50], versions[1][:50])
    assert np.abs(versions[0][50] - versions[1][50]).max() > 0.1


@pytest.mark.parametrize("gain", [1e-12, 0.003, 7.7, -1, 32768])
def test_a_fixed_gain_changes_nothing(model, sound, gain):
    waveform = sound(0, 4)
    for (_, values), (_, scaled) in zip(every_value(model, waveform), every_value(model, gain * waveform), strict=True):
        np.testing.assert_allclose(scaled, values, rtol=0, atol=1e-5)


@pytest.mark.parametrize("piece_frames", [3, 50, 1000])
def test_scoring_in_pieces_equals_scoring_whole(model, sound, monkeypatch, piece_frames):
    waveform = sound(1, 11)
    expected = every_value(model, waveform)
    monkeypatch.setattr(causal, "PIECE_FRAMES", piece_frames)
    for (_, whole), (_, pieces) in zip(expected, every_value(model, waveform), strict=True):
        np.testing.assert_allclose(pieces, whole, rtol=0, atol=1e-5)
    blocks = np.split(waveform, np.sort(np.random.default_rng(0).integers(len(waveform), size=40)))
    scores = model.frame_surprise(blocks, InferenceOptions())
    np.testing.assert_allclose(scores.surprise, expected[0][1][:, 0], rtol=0, atol=1e-5)


def test_the_front_end_equals_a_plain_one_past_its_window(model, sound):
    waveform = np.concatenate([np.zeros(2000, np.float32), sound(2, 12)])
    bands, tokens = model.network.front_end(torch.from_numpy(waveform)[None].unfold(1, 400, 320), Memory())
    inputs, levels, shapes = plain_front_end(model.network.front_end, waveform)
    torch.testing.assert_close(bands[0], inputs)
    assert tokens.level[0].tolist() == levels and len(set(levels)) > 15
    audible = tokens.level[0] != SILENCE
    assert tokens.shapes[0][audible].tolist() == torch.tensor(shapes)[audible].tolist()


def test_frames_events_and_the_loss_equal_a_plain_pass(model, causal_task, sound):
    waveform = sound(3, 2.9)
    matrix = plain_surprise_matrix(model.network, waveform)
    frames = ostinato.frame_surprise(model, waveform, RATE)
    np.testing.assert_allclose(frames["surprise"], matrix.diagonal(), atol=1e-4)
    np.testing.assert_allclose(frames["time"], 0.025 + 0.02 * np.arange(144))

    # The first event has no past, the third overlaps the second, and the last outlasts the heads.
    events = pd.DataFrame({"onset": [0, 0.507, 0.52, 2.4], "duration": [0.1, 0.2, 0.05, 0.5]})
    expected = [matrix[0, :4].mean(), matrix[25, 26:35].mean(), matrix[25, 26:28].mean()]
    expected.append(np.mean([*matrix[119, 120:131], *matrix[131, 131:143], matrix[143, 143]]))
    scored = ostinato.surprise(model, ostinato.Recording("sound", waveform, events))
    np.testing.assert_allclose(scored["surprise"], expected, atol=1e-4)
    np.testing.assert_allclose(scored["surprise_sum"], np.multiply(expected, [4, 9, 2, 24]), atol=1e-3)

    task = causal_task()
    group = task.prepare(Group(0, torch.from_numpy(waveform)[None]), np.random.default_rng(0))
    sums = {name: total.item() / task.weight(group) for name, total in task.sums([group], 0).items()}
    assert sums["loss"] == pytest.approx(np.nanmean(matrix[1:, 1:], axis=0).mean(), rel=1e-5)
    assert sums["next_frame_loss"] == pytest.approx(matrix.diagonal()[1:].mean(), rel=1e-5)


@pytest.mark.parametrize("horizon", [3, 12])
def test_a_batch_of_random_elements_equals_a_plain_pass(causal_task, sound, monkeypatch, horizon):
    """The elements overlap, span pieces, reach both ends of their sounds, and start at any place within a frame."""
    monkeypatch.setattr(causal, "PIECE_FRAMES", 7)
    task, generator = causal_task(f"objective.horizon_frames={horizon}"), np.random.default_rng(0)
    model, stimuli, surprises, activity = task.as_model("small", task.network), [], [], []
    for seed, samples in enumerate([16_080, 16_080, 9000]):
        onsets = [0, 321, *sorted(generator.integers(400, samples - 720, 20)), samples - 720]
        spans = tuple((onset, min(onset + generator.integers(720, 6000), samples)) for onset in onsets)
        wanted = np.arange(len(spans)) % 5 != 3
        stimuli.append(Stimulus(sound(seed, 2)[:samples], spans, np.zeros(len(spans), np.int64), wanted))
        matrix = plain_surprise_matrix(model.network, stimuli[-1].waveform)
        times, *layers = ostinato.features(model, stimuli[-1].waveform, RATE).values()
        ends = np.rint(times * RATE)
        for (onset, offset), is_wanted in zip(spans, wanted, strict=True):
            heard, inside = (ends <= onset).sum(), (ends - 400 >= onset) & (ends <= offset)
            # Each of these rows has values for the next `horizon` frames only, so each frame has exactly one.
            by_frame = np.nansum(matrix[heard::horizon], axis=0)
            surprises.append(by_frame[inside].mean() if is_wanted else np.nan)
            activity += [np.stack(layers, axis=1)[inside].mean(axis=0)] * int(is_wanted)
    scored = np.concatenate([scores.surprise for scores in model.surprise(stimuli, InferenceOptions())])
    assert np.isfinite(scored).sum() == len(activity)
    np.testing.assert_allclose(scored, surprises, atol=1e-4)
    np.testing.assert_allclose(model.element_activity(stimuli, InferenceOptions()), activity, atol=1e-4)


@pytest.mark.parametrize("kind", ["causal", "wav2vec2"])
def test_an_events_surprise_covers_its_end(model, tiny_network, kind):
    """Two 500 ms sounds differ by two octaves from 300 ms on, which is past the causal model's horizon."""
    model = model if kind == "causal" else Wav2Vec2("tiny", tiny_network())
    time = np.arange(8000) / RATE
    standard, deviant, other = (
        np.pad(0.3 * np.sin(2 * np.pi * np.where(time < 0.3, *hertz) * time), (0, 1600))
        for hertz in ((500, 500), (500, 2000), (900, 900))
    )
    events = pd.DataFrame({"onset": [0, 0.6, 1.2], "duration": 0.5, "trial_type": ["other", "word", "word"]})
    recordings = [
        ostinato.Recording("sound", np.concatenate([other, standard, last]), events) for last in (standard, deviant)
    ]
    last_events = ostinato.surprise(model, recordings, precision="32").iloc[[2, 5]]
    assert np.ptp(last_events["surprise"]) > 0.01
    np.testing.assert_allclose(last_events["surprise_sum"], 24 * last_events["surprise"])


def test_groups_of_unequal_length_and_speed_train_alike_together_and_apart(causal_task, sound):
    task, generator = causal_task("objective.speedups=[1,3]"), np.random.default_rng(1)
    clips = [np.stack([sound(n, seconds), sound(n + 9, seconds)]) for n, seconds in enumerate([2, 1.9, 1.9, 2, 1])]
    groups = [task.prepare(Group(0, torch.from_numpy(each)), generator) for each in clips]
    assert {group.speedup for group in groups} == {1, 3}
    together, apart = task.sums(groups, 0), [task.sums([group], 0) for group in groups]
    torch.testing.assert_close(together, {name: sum(sums[name] for sums in apart) for name in together})
    parameters = list(task.network.parameters())
    gradients = (torch.autograd.grad(loss, parameters) for loss in (together["loss"], sum(s["loss"] for s in apart)))
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)


def test_a_prediction_is_a_distribution_with_the_stated_entropy():
    frames = torch.tensor([(SILENCE, 0, 0), *itertools.product(range(1, 24), range(64), range(64))])
    logits = 2 * torch.randn(LOGITS, generator=torch.Generator().manual_seed(0))
    surprise = Prediction(logits.expand(len(frames), -1)).surprise(Tokens(frames[:, 0], frames[:, 1:])).double()
    assert (-surprise).exp().sum() == pytest.approx(1, abs=1e-5)
    assert ((-surprise).exp() * surprise).sum() == pytest.approx(Prediction(logits).entropy().item(), rel=1e-5)


def test_the_tokens_hear_level_and_silence(model):
    gains = np.array([1] * 40 + [0.25, 0, 2]).repeat(3200)
    tone = torch.tensor(gains * np.sin(2 * np.pi * 500 / RATE * np.arange(len(gains))))
    _, tokens = model.network.front_end(tone[None].unfold(1, GEOMETRY.width, GEOMETRY.hop), Memory())
    steady, softer, silent, louder = range(393, 433, 10)
    assert tokens.level[0, [steady, softer, silent, louder]].tolist() == [15, 11, SILENCE, 17]
    assert tokens.shapes[0, steady].tolist() == tokens.shapes[0, softer].tolist() == tokens.shapes[0, louder].tolist()


def test_every_causal_model_has_the_same_tokens(causal_task, sound):
    """The hash may never change: surprise would no longer be comparable with that of stored runs."""
    windows = torch.from_numpy(sound(0, 3))[None].unfold(1, 400, 320)
    for overrides in ((), ("run.seed=5", "model.layers=1", "model.codes=8")):
        _, tokens = causal_task(*overrides).network.front_end(windows, Memory())
        assert digest(tokens.level.tolist(), tokens.shapes.tolist())[:12] == "f24779a1e512"
