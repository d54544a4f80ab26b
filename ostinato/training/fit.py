"""A training run, from its checked `Setup` to its closing table."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback
from pytorch_lightning.callbacks import ProgressBar

from ostinato.callbacks.display import Display
from ostinato.callbacks.health import UnhealthyRun
from ostinato.callbacks.recorder import RunRecorder
from ostinato.console import console
from ostinato.evaluation.precision import planned_precision
from ostinato.locks import exclusive
from ostinato.runs.identity import origin_to_record
from ostinato.runs.metrics import MetricsFile
from ostinato.runs.states import newest_state, rewind
from ostinato.runs.variants import record_plan
from ostinato.training.launch import leaving_on_failure, make_trainer
from ostinato.training.setup import OTHER_FOLDER, Setup, announce
from ostinato.training.signals import StopSignals


def train(setup: Setup, signals: StopSignals, callbacks: Sequence[Callback] = (), **trainer_options: Any) -> None:
    """Train to the end or until told to stop. After a stop signal, every rank raises SystemExit."""
    run, config, module = setup.run, setup.config, setup.module
    recorder = RunRecorder(run, module, setup.plan, signals, list(callbacks))
    # Two progress bars would draw over each other.
    display = Display(config, setup.plan, with_bar=not any(isinstance(each, ProgressBar) for each in callbacks))
    trainer = make_trainer(
        config.trainer,
        setup.layout,
        setup.device,
        setup.dtype,
        # The user's callbacks come first, so that the states that are saved for them include the current batch.
        [*callbacks, recorder, display],
        max_steps=config.trainer.max_steps,
        log_every_n_steps=config.run.log_every_steps,
        # A ModelCheckpoint without a folder of its own would otherwise write among the run's checkpoints.
        default_root_dir=run.path / "lightning",
        **trainer_options,
    )
    if not trainer.is_global_zero:
        # Launchers kill every rank when one fails, so these end quietly and leave rank 0 time to report.
        with suppress(UnhealthyRun), leaving_on_failure(trainer, but=UnhealthyRun):
            trainer.fit(module, datamodule=setup.data)
        if module.stop_agreed:
            sys.exit(0)
        return

    # These import matplotlib, which only rank 0 needs.
    from ostinato.reports.closing import print_summary
    from ostinato.reports.wandb.publishing import Publisher

    with leaving_on_failure(trainer, but=UnhealthyRun), ExitStack() as stack:
        stack.enter_context(exclusive(run.lock_file, f"Another fit is writing to {run.path}. {OTHER_FOLDER}"))
        recorder.state_file = _prepare_folder(setup)
        publisher = stack.enter_context(Publisher(run, config, training=True))
        display.metrics = stack.enter_context(MetricsFile(run, publisher.publish))
        with recorder.writer:
            trainer.fit(module, datamodule=setup.data)
        if not module.stop_agreed:
            display.metrics.refresh(final=True)
            print_summary(run, config, setup.plan.full, publisher.location)
    if module.stop_agreed or module.counters.step < config.trainer.max_steps:
        console.print(f"Stopped at step {module.counters.step}, with the state saved. Repeat the command to resume.")
    if module.stop_agreed:
        sys.exit(signals.exit_status)


def _prepare_folder(setup: Setup) -> Path | None:
    """Describe the run in its folder, and rewind the folder to its newest state. Returns that state's file, if any."""
    run, config = setup.run, setup.config
    run.check(setup.identity, OTHER_FOLDER)
    step, state_file = newest_state(run) or (None, None)
    announce(setup, step)
    origin, precision = origin_to_record(run, setup.config_file), planned_precision(setup.plan.full)
    details = {"origin": origin, "structure_precision": precision, "split_version": setup.data.split_version}
    run.describe(setup.name, setup.identity, config, **details)
    # With no step left to train, `fit` only evaluates, and like `eval` it leaves the shown results alone.
    if (step or 0) < config.trainer.max_steps and (changed := record_plan(run, setup.plan.full)):
        console.print(
            f"Note: The settings of {len(changed)} evaluation jobs have changed, and their new results will be "
            "shown. The earlier ones are kept; `ostinato eval` with their settings and --show brings them back."
        )
    if config.run.init_from:
        setup.module.task.save_architecture(run.network_file)
    rewind(run, step or 0)
    return state_file
