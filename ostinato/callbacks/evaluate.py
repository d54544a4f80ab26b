"""Evaluates each checkpoint as it is reached, with the jobs shared among the ranks."""

from collections import ChainMap
from functools import cached_property, partial

from ostinato.callbacks.checkpoint_schedule import CheckpointSchedule, snapshot
from ostinato.console import console
from ostinato.evaluation.plan import Plan
from ostinato.evaluation.runner import Evaluator
from ostinato.hardware import all_gather_objects
from ostinato.lightning_modules.update_loop import UpdateLoop
from ostinato.runs.checkpoints import Checkpoint, open_checkpoints
from ostinato.runs.folder import Run
from ostinato.training.signals import StopSignals

# A job that fails at every checkpoint must not fill the disk that checkpoints.keep_digits was set to spare.
KEPT_FAILURES_IN_A_ROW = 3


class Evaluate:
    """All ranks call `catch_up` and `evaluate_current`, which return the current step's newly computed metrics."""

    def __init__(
        self, run: Run, module: UpdateLoop, plan: Plan, signals: StopSignals, checkpoints: CheckpointSchedule
    ) -> None:
        self.run, self.module, self.plan, self.signals, self.checkpoints = run, module, plan, signals, checkpoints
        self.failures_in_a_row = 0

    @cached_property
    def evaluator(self) -> Evaluator:
        trainer = self.module.trainer
        return Evaluator(
            self.run,
            self.plan,
            self.module.device,
            trainer.global_rank,
            trainer.world_size,
            should_stop=lambda: self.module.stop_agreed or self.signals.received is not None,
        )

    def catch_up(self) -> dict[str, float]:
        """Run whatever is pending: step 0, work that a stop cut short, failed jobs, and evaluations added since."""
        config, step = self.module.config, self.module.counters.step
        # All ranks use rank 0's listing, since another node's view of the folder may lag.
        folders = self.module.trainer.strategy.broadcast(self.checkpoints.list_checkpoints_to_evaluate())
        self.evaluator.evaluate_baseline()
        earlier_folders = [folder for other_step, folder in folders.items() if other_step != step]
        earlier = open_checkpoints(earlier_folders) if self.plan.full else []
        # Ranks take whole jobs in turn, so that none waits between checkpoints and a kill loses little.
        with self.evaluator.showing_progress("Evaluating earlier checkpoints", [each.step for each in earlier]):
            for turn, checkpoint in enumerate(earlier):
                self.evaluator.evaluate(checkpoint, first_rank=turn * len(self.plan.light))
        if step in folders or config.checkpoints.is_due(step, config.trainer.max_steps):
            return self.evaluate_current()
        self._agree_on_stopping()
        return {}

    def evaluate_current(self) -> dict[str, float]:
        module, failed_before = self.module, self.evaluator.failed
        # The weights come from memory: their folder may be unwritten, or not yet visible from this node.
        current = Checkpoint(
            module.counters.step, partial(snapshot, module, module.device), module.counters.audio_hours
        )
        with self.evaluator.showing_progress(f"Evaluating step {current.step:,}", [current.step]):
            self.evaluator.evaluate_together(current, all_gather_objects)
        self._agree_on_stopping()
        if not module.config.keeps_weights(current.step):
            self._keep_weights_if_unfinished(self.evaluator.failed > failed_before)
        return dict(ChainMap(*all_gather_objects(self.evaluator.new_metrics)))

    def _keep_weights_if_unfinished(self, failed_on_this_rank: bool) -> None:
        """Save this step's weights after all if it has jobs left, which could never be done without them."""
        trainer = self.module.trainer
        any_failed = trainer.strategy.reduce_boolean_decision(failed_on_this_rank, all=False)
        self.failures_in_a_row = self.failures_in_a_row + 1 if any_failed else 0
        if 0 < self.failures_in_a_row <= KEPT_FAILURES_IN_A_ROW or self.module.stop_agreed:
            self.checkpoints.save()
            if trainer.is_global_zero:
                step = self.module.counters.step
                console.print(f"The weights of step {step} are kept, since its evaluation is unfinished.")

    def _agree_on_stopping(self) -> None:
        # A rank that was told to stop has left jobs undone, and the run must not end as if it were complete.
        strategy = self.module.trainer.strategy
        self.module.stop_agreed = strategy.reduce_boolean_decision(self.evaluator.should_stop(), all=False)
