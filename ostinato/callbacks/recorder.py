"""The one callback that writes a run, so that the order of its writes is stated in one place."""

import signal
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import ModelCheckpoint, ProgressBar

from ostinato.callbacks.checkpoint_schedule import CheckpointSchedule
from ostinato.callbacks.evaluate import Evaluate
from ostinato.callbacks.health import Health
from ostinato.callbacks.resumable import Resumable
from ostinato.callbacks.training_log import TrainingLog
from ostinato.evaluation.plan import Plan
from ostinato.lightning_modules.update_loop import UpdateLoop
from ostinato.runs.background import BackgroundWriter
from ostinato.runs.folder import Run
from ostinato.training.signals import StopSignals


class RunRecorder(Callback):
    """Every hook runs on every rank. `user_callbacks` are saved and restored with the run."""

    def __init__(
        self, run: Run, module: UpdateLoop, plan: Plan, signals: StopSignals, user_callbacks: list[Callback]
    ) -> None:
        self.module, self.config, self.signals, self.user_callbacks = module, module.config, signals, user_callbacks
        self.writer = BackgroundWriter()
        self.state_file: Path | None = None
        """The state to resume from. It is set on rank 0, which has checked it."""
        self.training_log = TrainingLog(run, module)
        self.checkpoints = CheckpointSchedule(run, module, self.writer)
        self.health = Health(run, module, self.writer)
        self.evaluation = Evaluate(run, module, plan, signals, self.checkpoints)
        parts = {"TrainingLog": self.training_log, "Health": self.health}
        self.states = Resumable(run, module, self.writer, parts, user_callbacks)
        self._any_rank_has_callbacks = False
        for callback in user_callbacks:
            if isinstance(callback, ModelCheckpoint) and callback._save_on_train_epoch_end is None:
                # Seeing no validation loader, it would wait for the epoch's end and call the last weights the best.
                callback._save_on_train_epoch_end = False

    def on_fit_start(self, trainer: Any, _: Any) -> None:
        if state_file := trainer.strategy.broadcast(self.state_file):
            self.states.restore(state_file)
            trainer.datamodule.first_batch = self.module.counters.batches
        else:
            # From here on, checkpoints without a state mean that something was lost.
            self.states.save()
        if self._has_finished:
            # Lightning would skip on_train_start, where a finished run catches up on its evaluations.
            trainer.fit_loop.epoch_loop.max_steps = -1
        self._any_rank_has_callbacks = trainer.strategy.reduce_boolean_decision(bool(self.user_callbacks), all=False)
        self._spread_callbacks_stop()

    def on_train_start(self, trainer: Trainer, _: Any) -> None:
        # This replaces Lightning's signal handlers, which broadcast from inside the signal and can hang.
        self.signals.listen()
        if trainer.received_sigterm:
            self.signals.received = signal.SIGTERM
        metrics = self.training_log.record_start()
        self.checkpoints.save_at_start()
        self._share(metrics | self.evaluation.catch_up())
        self._spread_callbacks_stop()
        trainer.should_stop |= self._has_finished

    def on_train_batch_start(self, *_: Any, **__: Any) -> None:
        self.module.stop_requested = self.signals.received is not None

    def on_train_batch_end(self, trainer: Trainer, _module: Any, _outputs: Any, batch: Any, *_: Any) -> None:
        module, step = self.module, self.module.counters.step
        module.refresh_early_statistics(batch)
        at_checkpoint = module.latest.applied and self.config.checkpoints.is_due(step, self.config.trainer.max_steps)
        self.writer.raise_if_failed()
        self._share(self.training_log.record_update(at_checkpoint))
        if at_checkpoint and self.config.keeps_weights(step):
            self.checkpoints.save()
        self.health.check()
        self._spread_callbacks_stop()
        # The state follows the log and the checkpoint, so that a state on disk implies both. It precedes evaluation,
        # which may take hours, so that a kill during evaluation loses no training.
        trainer.should_stop |= module.stop_agreed or self._has_finished
        if trainer.should_stop or self.states.is_due:
            self.states.save()
        if at_checkpoint:
            self._share(self.evaluation.evaluate_current())
            # After a stop signal the evaluation may be unfinished, and a callback would judge stale or missing values.
            if not module.stop_agreed:
                self._announce_validation()

    def on_train_end(self, trainer: Trainer, _: Any) -> None:
        # Lightning runs checkpoint callbacks after this one, so one of them may have ended the training unseen.
        if not self.states.is_current:
            self.states.save()
        # This follows the state, which matters more if a pre-empted job is killed before both are written.
        self.checkpoints.save_at_end()
        # A script may go on to read the last checkpoint on any rank.
        self.writer.wait()
        trainer.strategy.barrier()

    @property
    def _has_finished(self) -> bool:
        return self.module.counters.step >= self.config.trainer.max_steps

    def _spread_callbacks_stop(self) -> None:
        """Stop every rank if a user's callback has stopped any. The others would wait for that rank until the timeout.

        This costs a wait for the device, which a run without such callbacks is spared.
        """
        if self._any_rank_has_callbacks:
            trainer = self.module.trainer
            trainer.should_stop = trainer.strategy.reduce_boolean_decision(trainer.should_stop, all=False)

    def _share(self, metrics: dict[str, float]) -> None:
        """Give the user's callbacks and loggers what goes into metrics.csv for this step."""
        if metrics:
            self.module.share_metrics(metrics)
            for logger in self.module.trainer.loggers:
                logger.log_metrics(metrics, self.module.counters.step)
                logger.save()

    def _announce_validation(self) -> None:
        """Call the hook in which callbacks such as EarlyStopping read the validation metrics."""
        # A progress bar expects the other hooks of Lightning's validation loop to have run.
        listeners = [callback for callback in self.user_callbacks if not isinstance(callback, ProgressBar)]
        for callback in listeners:
            callback.on_validation_end(self.module.trainer, self.module)
        self._spread_callbacks_stop()
        if listeners and (self.states.is_current or self.module.trainer.should_stop):
            # Their states may have changed, and a resume from this step doesn't call the hook again.
            self.states.save()
