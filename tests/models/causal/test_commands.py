"""The causal model through `fit`, `eval`, `surprise` and `check`, as users call them."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
from transformers import AutoConfig

import ostinato
from ostinato.checks.values import DeviceComparison
from ostinato.config.loading import load_config
from ostinato.lightning_modules.causal.task import CausalTask, context_frames
from ostinato.models.wav2vec2.model import Wav2Vec2

CAUSAL = ("model.kind=causal", "model.context_seconds=1")
NO_EVALUATION = "evaluation.during_training=false"


@pytest.fixture
def checkpoint(model):
    model.save(Path("checkpoint"))
    return "checkpoint"


def test_a_run_resumes_exactly_and_evaluates_alike_afterwards(fit, cli, saved):
    settings = [*CAUSAL, "objective.speedups=[1,2]", "data.crop_seconds=2"]
    printed = fit("whole", *settings, "trainer.max_steps=4")
    assert "validation/next_frame_loss" in printed and re.search(r"causal has no use for .*model\.codes", printed)
    fit("resumed", *settings, "trainer.max_steps=2")
    fit("resumed", *settings, "trainer.max_steps=4")
    saved.assert_identical("whole", "resumed")
    cli("eval", "whole", "--out", "again")
    pd.testing.assert_frame_equal(saved.metrics("again", "structure/"), saved.metrics("whole", "structure/"))
    with pytest.raises(ValueError, match="ostinato_causal"):
        AutoConfig.from_pretrained("whole/checkpoints/step-000004")
    fit("child", *settings, NO_EVALUATION, "run.init_from=whole/checkpoints/step-000004", "trainer.max_steps=1")
    first, parent = ("child/checkpoints/step-000000", "whole/checkpoints/step-000004")
    assert ostinato.load_model(first).fingerprint == ostinato.load_model(parent).fingerprint


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
def test_half_precision_stays_close_to_fp32(fit, saved, precision):
    fit("exact", *CAUSAL, NO_EVALUATION)
    fit("half", *CAUSAL, NO_EVALUATION, f"trainer.precision={precision}")
    exact, half = (saved.metrics(run, "validation/loss")["value"] for run in ("exact", "half"))
    assert (exact != half).any()
    np.testing.assert_allclose(half, exact, rtol=0.01)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([], r"too little to learn a context of 7.5 s. Set model.context_seconds=2\.\d+ or less"),
        (["model.heads=16", "data.crop_seconds=1"], "even multiple of model.heads"),
        (["objective.horizon_frames=2"], "3 or more"),
        (["objective.speedups=[0]"], "whole numbers from 1"),
        (["objective.speedups=[1,99]", "data.crop_seconds=1"], "only one frame"),
    ],
)
def test_bad_settings_are_refused_before_the_run_is_made(fit, overrides, message):
    with pytest.raises(SystemExit, match=message):
        fit("run", "model.kind=causal", *overrides)
    assert not Path("run").exists()


def test_a_run_on_white_noise_is_flagged_as_being_at_chance(fit, cli):
    Path("noise").mkdir()
    for number, noise in enumerate(np.random.default_rng(0).normal(0, 0.1, (100, 32_000))):
        soundfile.write(f"noise/{number}.wav", noise, 16_000)
    cli("prepare", "folder", "noise", "--out", "shards")
    settings = ["data.shards=shards", "data.crop_seconds=1", "data.batch_clips=2", "model.layers=1"]
    settings += ["objective.horizon_frames=3", "optimizer.learning_rate=3e-3", "trainer.max_steps=300"]
    assert "training is at chance" in fit("run", "model.kind=causal", NO_EVALUATION, *settings)


def test_a_few_long_clips_are_not_enough_to_learn_a_long_context(fit, cli, sound):
    Path("sounds").mkdir()
    for number, seconds in enumerate([2] * 70 + [6] * 2):
        soundfile.write(f"sounds/{number}.wav", sound(number, seconds), 16_000)
    cli("prepare", "folder", "sounds", "--out", "shards")
    with pytest.raises(SystemExit, match=r"clips of up to 2\.0 s.*context_seconds=1\.51 or less"):
        fit("run", "model.kind=causal", "model.context_seconds=4", "data.shards=shards")


def test_the_default_context_never_changes_and_suits_audioset():
    """A run that resumed under another default would go on with another context."""
    for overrides, frames in (
        ([], 375),
        (["data.synthetic=looping"], 75),
        (["data.crop_seconds=4"], 150),
        (["data.crop_seconds=12", "objective.speedups=[4,8]"], 112),
    ):
        assert context_frames(load_config([], ["model.kind=causal", *overrides])) == frames
    CausalTask(load_config([], ["model.kind=causal"]), torch.nn.Identity()).check_clip_lengths(32_000, 160_000)


def test_a_parent_with_another_context_is_refused_with_the_setting_to_use(model):
    with pytest.raises(ostinato.InputError, match=r"Set model\.context_seconds=0\.4\."):
        CausalTask.from_parent(load_config(["demo-causal.yaml"]), model)


def test_two_ranks_train_as_one_does(fit, start, saved):
    settings = [*CAUSAL, NO_EVALUATION, "objective.speedups=[1,2]", "model.dropout=0"]
    two = start("two", *settings, "trainer.devices=2")
    fit("one", *settings)
    printed, _ = two.communicate(timeout=300)
    assert two.returncode == 0 and "2 devices" in printed, printed
    saved.assert_same_training("one", "two")


def test_the_stated_cost_is_the_audio_that_is_heard(model, monkeypatch):
    from ostinato.probes.structure.jobs import jobs
    from ostinato.probes.structure.settings import StructureSettings

    heard, pieces = [], model._pieces
    monkeypatch.setattr(model, "_pieces", lambda blocks: heard.extend(map(torch.numel, blocks)) or pieces(blocks))
    experiments = ["words/tones", "repeated_tones/future_visible/cycle5", "local_global", "decoding"]
    for job in jobs(StructureSettings(experiments, [], trials=2, decoding_sequences=40), False, model.abilities):
        heard.clear()
        assert np.isfinite(list(job.run(model).metrics.values())).any() and "negatives" not in job.settings
        assert sum(heard) / 16_000 == pytest.approx(job.audio_seconds)


def test_surprise_without_events_takes_any_length_and_equals_python(checkpoint, cli, sound):
    waveform = sound(0, 125)
    soundfile.write("story.wav", waveform, 16_000, "FLOAT")
    assert "6,249 frames" in cli("surprise", checkpoint, "story.wav", "--out", "frames.csv")
    expected = ostinato.frame_surprise(ostinato.load_model(checkpoint), waveform, 16_000)
    pd.testing.assert_frame_equal(pd.read_csv("frames.csv"), expected)
    assert list(expected) == ["time", "surprise", "entropy"] and expected.notna().all(axis=None)

    # Events need no identity, and a silent one has a value too.
    silent = np.flatnonzero(np.abs(waveform.reshape(-1, 1600)).max(axis=1) == 0)[0] / 10
    Path("events.tsv").write_text(f"onset\tduration\n{silent}\t0.1\n124\t0.5\n")
    cli("surprise", checkpoint, "story.wav", "--events", "events.tsv", "--out", "events.csv")
    assert pd.read_csv("events.csv")["surprise"].gt(0).all()


def test_wav2vec2_without_events_is_refused_with_the_alternative(tiny_network, cli, sound):
    Wav2Vec2("tiny", tiny_network()).save(Path("masked"))
    soundfile.write("sound.wav", sound(0, 1), 16_000)
    with pytest.raises(SystemExit, match=r"only for events.*depends on later audio.*model\.kind=causal"):
        cli("surprise", "masked", "sound.wav", "--out", "out.csv")


def test_bad_sounds_and_checkpoints_are_named(checkpoint, cli):
    soundfile.write("click.wav", np.sin(np.arange(100)), 16_000)
    Path("text.wav").write_text("not a sound")
    for name, message in (("click.wav", "shorter than one frame"), ("text.wav", "text.wav is unusable")):
        for command in (["surprise", "--out", "out.csv"], ["features", "--out", "out"]):
            with pytest.raises(SystemExit, match=message):
                cli(command[0], checkpoint, name, *command[1:])
    assert not Path("out.csv").exists() and not Path("out").exists()
    file = Path(checkpoint, "config.json")
    config = json.loads(file.read_text())
    for change, message in (
        ({"format": 2}, "newer ostinato"),
        ({"architecture": config["architecture"] | {"layers": 3}}, "don't fit the architecture"),
        ({"architecture": {}}, "can't be loaded"),
    ):
        file.write_text(json.dumps(config | change))
        with pytest.raises(ostinato.InputError, match=message):
            ostinato.load_model(checkpoint)


def test_the_permuted_control_keeps_the_filterbank(model, sound):
    control = model.permuted(0)
    assert torch.equal(control.network.front_end.filterbank, model.network.front_end.filterbank)
    ours, theirs = (each.time_averages(sound(0, 1)[None])["layer_2"] for each in (model, control))
    assert np.abs(ours - theirs).max() > 0.1


def test_check_compares_the_causal_network():
    comparison = DeviceComparison(load_config(["demo-causal.yaml"]), torch.device("cpu"))
    for dtype in (torch.float32, torch.bfloat16):
        assert [o for o in comparison.training(dtype) + comparison.surprise(dtype) if not o.passed] == []


@pytest.mark.parametrize(("verb", "out"), [("surprise", "out/flat.csv"), ("features", "out")])
@pytest.mark.parametrize("offset", [0.0, 0.3])
def test_a_sound_of_silence_or_dc_is_refused_and_nothing_is_written(checkpoint, cli, verb, out, offset):
    soundfile.write("flat.wav", np.full(50_000, offset), 22_050)
    Path("out").mkdir()
    with pytest.raises(SystemExit, match=r"flat\.wav is silent"):
        cli(verb, checkpoint, "flat.wav", "--out", out)
    assert not list(Path("out").iterdir())
