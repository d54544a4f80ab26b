"""Writing in the background, and keeping the weights of fewer checkpoints than are evaluated."""

import signal
import threading
from pathlib import Path

import numpy as np
import pytest
from pytorch_lightning.callbacks import LambdaCallback

import ostinato
from ostinato.callbacks import checkpoint_schedule
from ostinato.callbacks.display import Display
from ostinato.config.loading import load_config
from ostinato.evaluation.runner import Evaluator
from ostinato.runs.folder import by_step

NO_EVALUATION = "evaluation.during_training=false"
EVERY_STEP = ["trainer.max_steps=14", "checkpoints.digits=2", "structure.experiments=[repeated_tones/cycle5]"]
FEWER = "checkpoints.keep_digits=1"


class Crash(BaseException):
    pass


def kept(run):
    return [step for step in by_step(Path(run, "checkpoints")) if step > 9]


def test_training_goes_on_while_a_checkpoint_is_written(fit, monkeypatch):
    fit("calm", NO_EVALUATION, "trainer.max_steps=13")
    save, after_batch, moved_on = checkpoint_schedule.save_checkpoint, Display.on_train_batch_end, threading.Event()

    def slow(run, model, step, hours):
        assert step != 10 or moved_on.wait(60)
        save(run, model, step, hours)

    def note_step(self, trainer, module, *_):
        after_batch(self, trainer, module)
        if module.counters.step == 12:
            moved_on.set()

    monkeypatch.setattr(checkpoint_schedule, "save_checkpoint", slow)
    monkeypatch.setattr(Display, "on_train_batch_end", note_step)
    fit("run", NO_EVALUATION, "trainer.max_steps=13")
    written, expected = (Path(run, "checkpoints/step-000010/model.safetensors").read_bytes() for run in ("run", "calm"))
    assert written == expected


def test_no_state_is_written_after_a_checkpoint_that_failed(fit, monkeypatch):
    save = checkpoint_schedule.save_checkpoint

    def failing(run, model, step, hours):
        if step == 2:
            raise OSError(None, "Disk quota exceeded")
        save(run, model, step, hours)

    monkeypatch.setattr(checkpoint_schedule, "save_checkpoint", failing)
    with pytest.raises(SystemExit, match="quota"):
        fit("run", NO_EVALUATION, "checkpoints.resume_minutes=0")
    assert max(by_step(Path("run/resume"), ".pt")) == max(by_step(Path("run/checkpoints"))) == 1


def test_the_paper_keeps_47_of_371():
    config = load_config(["music.yaml"], [FEWER])
    assert sum(map(config.keeps_weights, config.checkpoints.steps(100_000))) == 47


def test_every_step_is_evaluated_and_fewer_are_kept(fit, cli, saved):
    fit("all", *EVERY_STEP, "evaluation.full_steps=[12]")
    assert "15, of which 13 will be saved" in fit("fewer", *EVERY_STEP, "evaluation.full_steps=[12]", FEWER)
    assert kept("fewer") == [10, 12, 14]
    cli("eval", "fewer")
    saved.assert_identical("fewer", "all")


@pytest.mark.parametrize("trouble", ["stop", "failure", "crash"])
def test_an_unfinished_evaluation_is_never_lost_with_its_weights(fit, saved, monkeypatch, trouble):
    fit("calm", *EVERY_STEP)
    is_wanted = Evaluator._is_wanted

    def troubled(self, store, weights):
        if store.step == 12:
            if trouble != "stop":
                raise RuntimeError if trouble == "failure" else Crash
            signal.raise_signal(signal.SIGUSR1)
        return is_wanted(self, store, weights)

    with monkeypatch.context() as patch:
        patch.setattr(Evaluator, "_is_wanted", troubled)
        if trouble == "failure":
            assert "weights of step 12 are kept" in fit("run", *EVERY_STEP, FEWER)
        else:
            with pytest.raises(Crash if trouble == "crash" else SystemExit):
                fit("run", *EVERY_STEP, FEWER, "checkpoints.resume_minutes=0")
    fit("run", *EVERY_STEP, FEWER)
    assert (12 in kept("run")) == (trouble != "crash") and 11 not in kept("run")
    saved.assert_identical("run", "calm")


def test_a_job_that_always_fails_does_not_keep_every_checkpoint(fit, monkeypatch):
    monkeypatch.setattr(Evaluator, "_is_wanted", lambda *_: 1 / 0)
    fit("run", *EVERY_STEP[1:], "trainer.max_steps=19", FEWER)
    assert kept("run") == [10, 11, 12, 13, 19]


def test_fewer_weights_are_refused_when_another_job_evaluates(fit):
    with pytest.raises(SystemExit, match="`eval` needs the weights"):
        fit("run", FEWER, NO_EVALUATION)


SPARSE = ["trainer.max_steps=14", "checkpoints.digits=1", "structure.experiments=[repeated_tones/cycle5]"]


def fit_until(step, config, *overrides, signal_number=None):
    """Train the run `run`, and stop it at `step` by a signal, or else as EarlyStopping does."""

    def stop(trainer, *_):
        if trainer.global_step == step and not signal_number:
            trainer.should_stop = True
        # The ranks agree on a signal during the next update.
        if trainer.global_step == step - 1 and signal_number:
            signal.raise_signal(signal_number)

    ostinato.fit(config, "run.dir=run", *overrides, callbacks=[LambdaCallback(on_train_batch_end=stop)])


def test_the_weights_of_an_early_stop_are_a_checkpoint_despite_keep_digits(fit, tiny, saved):
    fit_until(12, tiny, *EVERY_STEP, FEWER)
    fit("plain", NO_EVALUATION, "trainer.max_steps=12")
    assert kept("run") == [10, 12]
    np.testing.assert_equal(saved.weights("run"), saved.weights("plain"))


def test_a_resume_keeps_the_checkpoints_of_stops_without_evaluating_them(fit, tiny, saved):
    for step in (11, 13):
        with pytest.raises(SystemExit):
            fit_until(step, tiny, *SPARSE, signal_number=signal.SIGUSR1)
    fit("run", *SPARSE)
    fit("plain", *SPARSE)
    assert kept("run") == [10, 11, 13, 14]
    saved.assert_identical("run", "plain")


def test_eval_scores_the_checkpoint_of_a_stop(fit, cli, tiny):
    fit_until(11, tiny, *SPARSE, NO_EVALUATION)
    assert "Steps 0 to 11" in cli("eval", "run")
    fit("run", *SPARSE, NO_EVALUATION)
    assert kept("run") == [10, 11, 14]


def test_a_stop_whose_state_is_damaged_resumes_from_the_state_before(fit, tiny):
    fit_until(11, tiny, *SPARSE, NO_EVALUATION)
    Path("run/resume/step-000011.pt").write_bytes(b"")
    assert "resuming at step 0" in fit("run", *SPARSE, NO_EVALUATION)
