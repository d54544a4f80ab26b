import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from transformers import Wav2Vec2ForPreTraining

from ostinato.config.loading import load_config
from ostinato.errors import InputError
from ostinato.hardware import pick_device, pick_dtype
from ostinato.lightning_modules.update_loop import UpdateLoop
from ostinato.training.setup import set_up

NO_EVALUATION = "evaluation.during_training=false"


def test_a_run_holds_checkpoints_metrics_and_results(fit, saved):
    printed = fit("run", "trainer.max_steps=12")
    steps = [*range(11), 12]
    assert sorted(path.name for path in Path("run/checkpoints").iterdir()) == [f"step-{step:06d}" for step in steps]
    metrics = pd.read_csv("run/metrics.csv")
    assert list(metrics) == ["step", "audio_hours", "metric", "value"]
    wide = metrics.pivot(index="step", columns="metric", values="value")
    for name in ("validation/loss", "structure/repeated_tones/cycle5/effect", "train/audio_hours"):
        assert list(wide[name].dropna().index) == steps
    logged = "loss contrastive_loss diversity_loss feature_penalty accuracy perplexity gumbel_temperature learning_rate"
    assert (
        wide.loc[12, [f"train/{name}" for name in f"{logged} gradient_norm audio_seconds_per_second".split()]]
        .notna()
        .all()
    )
    assert 12 * 8 * 2 <= metrics["audio_hours"].max() * 3600 <= 12 * 8 * 3
    assert "cycle5" in printed.split("Steps 0 to 12")[1] and "run/metrics.csv" in printed

    _, report = Wav2Vec2ForPreTraining.from_pretrained("run/checkpoints/step-000012", output_loading_info=True)
    assert not any(report.values())
    assert len({path.stat().st_mode for path in Path("run/checkpoints/step-000012").iterdir()}) == 1


def test_evaluation_and_validation_do_not_change_training(fit, saved):
    fit("with")
    fit("without", NO_EVALUATION, "data.validation_clips=0")
    np.testing.assert_equal(saved.weights("with"), saved.weights("without"))
    pd.testing.assert_frame_equal(saved.metrics("with", "train/"), saved.metrics("without"), check_exact=True)


@pytest.mark.parametrize("clip_norm", [0.05, 1e6])
def test_an_update_is_adamw_on_the_gradient_per_masked_frame(fit, tiny, saved, clip_norm):
    # A large epsilon makes the update proportional to the gradient, so that a wrong scale shows.
    overrides = [NO_EVALUATION, "trainer.max_steps=2", f"optimizer.clip_norm={clip_norm}", "optimizer.eps=0.1"]
    fit("run", *overrides)

    setup = set_up("plain", load_config([tiny], [*overrides, "run.dir=unused"]))
    module, network = setup.module, setup.module.network
    optimizer = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.98), eps=0.1, weight_decay=0.01)
    norms = []
    for rate, batch in zip([1e-3, 2e-3], setup.data.loader(0, 1), strict=False):
        (
            module.task.sums(batch.groups, module.counters.step)["loss"]
            / sum(group.is_masked.sum() for group in batch.groups)
        ).backward()
        norms.append(float(torch.nn.utils.clip_grad_norm_(network.parameters(), clip_norm)))
        optimizer.param_groups[0]["lr"] = rate
        optimizer.step()
        optimizer.zero_grad()
        module.counters.step += 1

    assert saved.metrics("run", "train/gradient_norm")["value"].tolist() == pytest.approx(norms, rel=1e-4)
    trained = Wav2Vec2ForPreTraining.from_pretrained("run/checkpoints/step-000002").state_dict()
    torch.testing.assert_close(trained, network.state_dict(), atol=3e-7, rtol=1e-6)


def test_crops_shorten_training_and_validation_and_belong_to_the_run(fit, saved, monkeypatch):
    lengths, mask = set(), UpdateLoop.prepare
    monkeypatch.setattr(UpdateLoop, "prepare", lambda *given: lengths.add(given[1].waveforms.shape[1]) or mask(*given))
    fit("run", NO_EVALUATION, "data.crop_seconds=1")
    assert lengths == {16_000}
    assert saved.metrics("run", "train/audio_hours")["value"].max() * 3600 == pytest.approx(3 * 8)
    with pytest.raises(SystemExit, match=r"data\.crop_seconds: 1.0 there, not set here"):
        fit("run", NO_EVALUATION)


def test_skipped_fp16_updates_advance_no_schedule(fit, saved):
    # Steep enough to overflow at the first loss scales.
    steep = "objective.logit_temperature=0.002"
    fit("run", NO_EVALUATION, steep, "trainer.precision=16-mixed")
    last = saved.metrics("run").query("step == 3").set_index("metric")["value"]
    assert last["train/skipped_updates"] > 0
    assert last["train/loss_scale"] == 65536 / 2 ** last["train/skipped_updates"]
    assert saved.metrics("run", "train/learning_rate")["value"].tolist() == pytest.approx([1e-3, 2e-3, 2e-3], rel=1e-4)

    # The logged norm is that of the unscaled gradient.
    fit("plain", NO_EVALUATION, steep)
    ratio = (
        saved.metrics("run", "train/gradient_norm")["value"] / saved.metrics("plain", "train/gradient_norm")["value"]
    )
    assert ratio.between(0.2, 5).all()


def test_bf16_stays_close_to_fp32(fit, saved):
    for precision in ("32", "bf16-mixed"):
        fit(precision, NO_EVALUATION, f"trainer.precision={precision}", "model.dropout=0")
    exact, half = (saved.metrics(run, "train/loss")["value"].to_numpy() for run in ("32", "bf16-mixed"))
    assert (exact != half).any()
    np.testing.assert_allclose(half, exact, rtol=0.05)


def test_a_dry_run_prints_the_plan_and_creates_nothing(fit):
    cluster = ["trainer.accelerator=gpu", "trainer.devices=8", "trainer.num_nodes=8", "structure.battery=[words]"]
    printed = fit(
        "run", "--dry-run", *cluster, "data.batch_clips=256", "trainer.max_steps=100000", "checkpoints.digits=2"
    )
    for fact in (
        "groups of 2; 2 groups per device, on 8 nodes with 8 devices",
        "Checkpoints: 371",
        "Disk:",
        "Corpus:",
        "Each of 370 checkpoints",
    ):
        assert fact in printed
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trainer.devices=5", "at most 4 devices"),
        ("trainer.pass_seconds=0", "above 0, or null"),
        ("data.crop_seconds=-2", "0.1 or more"),
        ("data.crop_seconds=.nan", "0.1 or more"),
        ("data.crop_seconds=0.1", "raise data.crop_seconds"),
        ("checkpoints.keep_digits=0", "above 0"),
        ("trainer.num_nodes=2", "submit or torchrun"),
        ("trainer.precision=8", "Unknown precision"),
        ("brain.data=nowhere", "download fmri"),
        ("evaluation.full_steps=[7]", "no checkpoint is saved"),
        ("structure.alphabets.mine=nowhere", "nowhere"),
        ("objective.mask_span_frames=500", "objective.mask_span_frames"),
    ],
)
def test_bad_input_stops_before_the_run_is_made(fit, override, message):
    with pytest.raises(SystemExit, match=message):
        fit("run", override)
    assert not Path("run").exists()


def test_music_without_data_says_how_to_get_fma(cli):
    with pytest.raises(SystemExit, match=r"(?s)download fma.*prepare fma"):
        cli("fit", "--config", "music.yaml")


def test_too_little_disk_is_refused(fit, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(SystemExit, match=r"checkpoints need more space .* 1.0 kB free"):
        fit("run")
    assert not Path("run/run.json").exists()


def test_a_folder_of_other_work_is_left_alone(fit):
    Path("mine").mkdir()
    Path("mine/config.yaml").write_text("precious")
    with pytest.raises(SystemExit, match="would be overwritten"):
        fit("mine")
    with pytest.raises(SystemExit, match="not a writable folder"):
        fit("mine/config.yaml/run")
    assert Path("mine/config.yaml").read_text() == "precious"


def test_other_training_settings_are_refused_with_the_differences(fit):
    fit("run", NO_EVALUATION)
    before = Path("run/config.yaml").read_text()
    with pytest.raises(SystemExit, match=r"model.layers: 2 there, 1 here\n  run.seed: 0 there, 1 here"):
        fit("run", "model.layers=1", "run.seed=1")
    with pytest.raises(SystemExit, match="hash of the clips"):
        fit("run", "data.hours_per_corpus=0.005")
    with pytest.raises(SystemExit, match=r"past trainer\.max_steps"):
        fit("run", "trainer.max_steps=2")
    assert Path("run/config.yaml").read_text() == before


def test_a_second_launch_is_refused_until_the_first_has_died(fit):
    hold = (
        "import pathlib, ostinato.locks as r\nwith r.exclusive(pathlib.Path(input()), ''): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", hold], cwd=Path(__file__).parents[2], **pipes) as holder:
        print(Path("run/.lock").absolute(), file=holder.stdin, flush=True)
        holder.stdout.readline()
        with pytest.raises(SystemExit, match="Another fit"):
            fit("run")
        holder.kill()
    assert "run, new" in fit("run", NO_EVALUATION)


def test_a_new_run_starts_from_saved_weights(fit, saved):
    fit("first", NO_EVALUATION)
    weights = "run.init_from=first/checkpoints/step-000003"
    fit("second", NO_EVALUATION, weights, "model.dropout=0.2")
    start = Path("second/checkpoints/step-000000")
    assert (start / "model.safetensors").read_bytes() == Path(
        "first/checkpoints/step-000003/model.safetensors"
    ).read_bytes()
    assert json.loads((start / "config.json").read_text())["hidden_dropout"] == 0.2
    with pytest.raises(SystemExit, match=r"add: model\.heads=2 model\.pre_norm=True"):
        fit("third", weights, "model.heads=4", "model.pre_norm=false")
    with pytest.raises(SystemExit, match=r"run\.init_from"):
        fit("first", weights)


@pytest.mark.parametrize(
    ("capability", "dtype"), [((7, 0), torch.float16), ((8, 0), torch.bfloat16), ((6, 0), torch.float32)]
)
def test_precision_follows_compute_capability(monkeypatch, capability, dtype):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: capability)
    assert pick_dtype("auto", torch.device("cuda")) == dtype
    if dtype != torch.bfloat16:
        with pytest.raises(InputError, match="16-mixed"):
            pick_dtype("bf16-mixed", torch.device("cuda"))


def test_a_torch_without_v100_kernels_names_the_fix(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: (7, 0))
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "sm_120", "compute_120"])
    with pytest.raises(InputError, match="make install TORCH=v100"):
        pick_device()
