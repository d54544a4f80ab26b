"""`ostinato check` passes on a sound machine, and each of its checks fails on a fault of its own kind."""

import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from ostinato.checks import machine, resuming, values
from ostinato.config.loading import load_config
from ostinato.lightning_modules.update_loop import UpdateLoop
from ostinato.lightning_modules.wav2vec2 import objective
from ostinato.models.wav2vec2 import first_layer, transformer
from ostinato.probes.brain import ridge
from ostinato.training.launch import find_layout, make_trainer

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def _brief_timing(monkeypatch):
    monkeypatch.setattr("ostinato.checks.forecast.MIN_TIMING_SECONDS", 0)


@pytest.fixture
def comparison():
    """With its expected values already computed, so that a test's fault doesn't reach them."""
    made = values.DeviceComparison(load_config(["demo.yaml"]), CPU)
    assert failed(made.training(torch.float32) + made.surprise(torch.float32)) == []
    return made


def failed(outcomes):
    return [outcome.name for outcome in outcomes if not outcome.passed]


def test_it_needs_no_data_leaves_nothing_and_predicts_the_config(cli, tiny):
    printed = cli("check", "--config", tiny, "data.shards=missing", "brain.data=missing", "data.crop_seconds=3")
    for name in ("loss, fp32", "gradients, fp32", "surprise, fp32", "ridge regression", "save and resume"):
        assert re.search(rf"^ok +{name}", printed, re.MULTILINE)
    speed, step = (re.search(rf"{words} ([\d,.]+) s", printed)[1] for words in ("Speed:", "steps of"))
    assert float(speed.replace(",", "")) * float(step) == pytest.approx(8 * 3, rel=0.05)
    for fact in ("3.0 s (assumed", "structure only", "Memory:", "Disk:", "All checks passed"):
        assert fact in printed
    assert not list(Path().iterdir())


def test_three_ranks_which_must_resume_to_the_bit(start):
    process = start("run", "trainer.devices=3", verb="check")
    printed, _ = process.communicate(timeout=300)
    assert process.returncode == 0, printed
    assert "0 wrong sums over 3 ranks" in printed and "the mean in data.shards" in printed
    assert printed.count("All checks passed") == 1


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("precision", ["auto", "16-mixed"])
def test_a_gpu(cli, precision):
    assert "All checks passed" in cli("check", "trainer.devices=1", f"trainer.precision={precision}")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_the_code_for_a_gpu_passes(comparison, monkeypatch, dtype):
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    assert failed(comparison.training(dtype) + comparison.surprise(dtype)) == []


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_wrong_attention_kernel_fails(comparison, monkeypatch, dtype):
    attend_packed = transformer.attend_packed
    monkeypatch.setattr(transformer, "attend_packed", lambda *given: attend_packed(*given).roll(1, dims=1))
    names = failed(comparison.training(dtype) + comparison.surprise(dtype))
    assert {"gradients", "surprise"} <= {name.partition(",")[0] for name in names}


def test_a_wrong_solver_fails(comparison, monkeypatch):
    project = ridge._project_products
    monkeypatch.setattr(ridge, "_project_products", lambda *given: -project(*given))
    assert failed(comparison.ridge()) == ["ridge regression"]


@pytest.mark.parametrize("fault", ["error", "nan"])
def test_a_broken_precision_is_named_with_its_remedy(cli, tiny, monkeypatch, capsys, fault):
    split = first_layer._split

    def broken(given, dtype):
        if fault == "error":
            raise RuntimeError("no kernel image is available")
        return split(given * torch.nan, dtype)

    monkeypatch.setattr(first_layer, "_split", broken)
    with pytest.raises(SystemExit, match=r"bf16: Set trainer\.precision to a format that has passed"):
        cli("check", "--config", tiny, "trainer.precision=bf16")
    assert re.search(r"(?s)ok +loss, fp32.*FAILED +\w+, bf16", capsys.readouterr().out)


def test_a_resume_that_loses_the_optimiser_fails(cli, tiny, monkeypatch):
    restore = UpdateLoop.restore

    def forgetful(self, state):
        restore(self, state)
        self.trainer.optimizers[0].state.clear()

    monkeypatch.setattr(UpdateLoop, "restore", forgetful)
    with pytest.raises(SystemExit, match=r"save and resume: Install"):
        cli("check", "--config", tiny)


def test_a_gpus_varying_last_digits_do_not_fail_the_resume(tiny, tmp_path, monkeypatch):
    similarities, generator = objective._similarities, torch.Generator().manual_seed(0)

    def jittered(predictions, targets, packed):
        if predictions.requires_grad:
            for each in (predictions, targets):
                each.register_hook(lambda exact: exact * (1 + 1e-7 * torch.randn(exact.shape, generator=generator)))
        return similarities(predictions, targets, packed)

    monkeypatch.setattr(objective, "_similarities", jittered)
    config = load_config([tiny], ["trainer.precision=bf16"])
    trainer = make_trainer(config.trainer, find_layout(config.trainer, CPU), CPU, torch.float32, [])
    (outcome,) = resuming.save_and_resume(config, trainer, tmp_path)
    assert 0 < outcome.error < resuming.GPU_LIMIT / 10


def test_a_folder_that_a_rank_cannot_see_fails(tmp_path):
    (outcome,) = resuming.shared_folder(SimpleNamespace(global_rank=1), tmp_path / "on another node")
    assert not outcome.passed and "every node" in outcome.remedy and not list(tmp_path.iterdir())


def test_a_crop_too_short_to_mask_is_refused(cli, tiny):
    with pytest.raises(SystemExit, match=r"raise data\.crop_seconds"):
        cli("check", "--config", tiny, "data.crop_seconds=0.1")


def test_a_wrong_reduction_fails(monkeypatch):
    monkeypatch.setattr(torch.distributed, "all_reduce", lambda _: None)
    trainer = SimpleNamespace(world_size=2, global_rank=0, strategy=SimpleNamespace(root_device=CPU))
    assert failed(machine._reduction(trainer)) == ["reduction"]


def test_too_little_disk_for_the_config_fails(cli, tiny, monkeypatch):
    usage = shutil.disk_usage
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage(path)._replace(free=10**8))
    with pytest.raises(SystemExit, match=r"disk: .*checkpoints\.keep_digits=1"):
        cli("check", "--config", tiny, "trainer.max_steps=100000", "checkpoints.digits=2")
