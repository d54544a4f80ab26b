"""Runs the checks on every rank, and reports them from rank 0."""

import platform
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import torch
from pytorch_lightning import Trainer

from ostinato.audio import SAMPLE_RATE
from ostinato.checks import resuming
from ostinato.checks.forecast import clips_to_time, forecast
from ostinato.checks.outcome import Outcome
from ostinato.checks.values import REINSTALL, DeviceComparison, formats_to_check, precision_remedy
from ostinato.config.schema import Config
from ostinato.console import console
from ostinato.datamodules.cutting import MAX_SECONDS
from ostinato.datamodules.settings import groups_per_rank
from ostinato.errors import InputError
from ostinato.hardware import FORMAT_NAMES, all_gather_objects, clock, pick_device, pick_dtype
from ostinato.lightning_modules.kinds import kind_of
from ostinato.runs.folder import Run
from ostinato.training.launch import Layout, find_layout, leaving_on_failure, make_trainer
from ostinato.training.setup import check_clip_lengths
from ostinato.wording import counted

TIMEOUT_MINUTES = 5
# As large as one of the buckets in which DDP exchanges gradients.
REDUCED_VALUES = 25 * 2**20 // 4
NETWORK_REMEDY = (
    "NCCL_DEBUG=INFO shows such a fault. Between nodes, set NCCL_SOCKET_IFNAME (on CPUs GLOO_SOCKET_IFNAME) to "
    "the interface that joins them. Within a node, try NCCL_P2P_DISABLE=1."
)


class ChecksFailed(InputError):
    """Raised by rank 0, after the other ranks have finished."""


def check_machine(config: Config, require_disk: bool) -> None:
    """Run `ostinato check`. `require_disk` says whether too little disk for the config's run is a failure."""
    device = pick_device(config.trainer.accelerator)
    dtype = pick_dtype(config.trainer.precision, device)
    layout = find_layout(config.trainer, device)
    groups_per_rank(config.data, layout.world_size)
    Run(Path(str(config.run.dir))).check_writable("Set run.dir to another folder.")
    config.trainer.timeout_minutes = TIMEOUT_MINUTES
    trainer = make_trainer(config.trainer, layout, device, dtype, [])
    on_this_rank = partial(_check_rank, config, layout, trainer, dtype, require_disk)
    with leaving_on_failure(trainer, but=ChecksFailed):
        if trainer.strategy.launcher:
            trainer.strategy.launcher.launch(on_this_rank)
        else:
            on_this_rank()


def _check_rank(config: Config, layout: Layout, trainer: Trainer, dtype: torch.dtype, require_disk: bool) -> None:
    device, report = trainer.strategy.root_device, _Report(trainer)
    comparison = DeviceComparison(config, device)
    clips = clips_to_time(config)
    # Only the clips' mean length is known here, so the longest are given the benefit of the doubt.
    check_clip_lengths(comparison.task, clips.samples, MAX_SECONDS * SAMPLE_RATE)
    cpu = f"CPU, {counted(torch.get_num_threads(), 'thread')}"
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else cpu
    report.say(f"Nodes: {layout.nodes}. Devices on each: {layout.devices} ({name}). torch {torch.__version__}")
    if layout.world_size > 1:
        # NCCL ends a process that has waited too long without raising an error, so the advice must come first.
        report.say(f"Joining the ranks. This takes seconds, unless the network is at fault. {NETWORK_REMEDY}")
    try:
        trainer.strategy.setup_environment()
        report.add(_reduction(trainer))
    except RuntimeError as error:
        remedy = NETWORK_REMEDY if layout.world_size > 1 else REINSTALL
        raise InputError(f"Rank {trainer.global_rank} can't start ({error}). {remedy}") from None

    for checked in formats_to_check(device, dtype):
        name = FORMAT_NAMES[checked]
        training, surprise = partial(comparison.training, checked), partial(comparison.surprise, checked)
        report.add(_attempt(f"training, {name}", training, precision_remedy("trainer", checked)))
        if kind_of(config).abilities.surprise:
            report.add(_attempt(f"surprise, {name}", surprise, precision_remedy("structure", checked)))
    report.add(_attempt("ridge regression", comparison.ridge, REINSTALL))
    if not report.failed:
        with _shared_scratch(config, trainer) as scratch:
            report.add(resuming.shared_folder(trainer, scratch))
            if not report.failed:
                report.add(resuming.save_and_resume(config, trainer, scratch))
    if not report.failed:
        lines, disk = forecast(config, clips, layout, trainer, dtype)
        report.say("\n" + "\n".join(lines))
        if require_disk and not disk.passed:
            report.failed.append(disk)
        elif not disk.passed:
            report.say(f"The paper's run would not fit on that disk. {disk.remedy}")
    report.close()


class _Report:
    """Gathers each check's outcomes from all ranks, and prints them on rank 0."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        self.failed: list[Outcome] = []

    def say(self, text: str) -> None:
        if self.trainer.is_global_zero:
            console.print(text)

    def add(self, own: list[Outcome]) -> None:
        """Print each check once, with its worst outcome. All ranks call it."""
        by_name: dict[str, dict[str, Outcome]] = defaultdict(dict)
        for place, outcomes in all_gather_objects((f"rank {self.trainer.global_rank} on {platform.node()}", own)):
            for outcome in outcomes:
                by_name[outcome.name][place] = outcome
        for name, by_place in by_name.items():
            worst = max(by_place.values(), key=lambda outcome: (not outcome.passed, outcome.error))
            failing = [place for place, outcome in by_place.items() if not outcome.passed]
            where = f" ({', '.join(failing)})" if failing else ""
            self.say(f"{'ok' if worst.passed else 'FAILED':6}  {name:20}  {worst.finding}{where}")
            if failing:
                self.failed.append(worst)

    def close(self) -> None:
        if self.failed and self.trainer.is_global_zero:
            remedies = "".join(f"\n  {outcome.name}: {outcome.remedy}" for outcome in self.failed)
            raise ChecksFailed(f"Some checks failed.{remedies}")
        self.say("\nAll checks passed.")


def _attempt(name: str, check: Callable[[], list[Outcome]], remedy: str) -> list[Outcome]:
    """Run a check, and turn its error into a failed outcome. The check must make no collective call."""
    try:
        return check()
    except torch.OutOfMemoryError:
        return [Outcome(name, False, "out of memory", "End the other programs that use this device.")]
    except RuntimeError as error:
        return [Outcome(name, False, str(error).partition("\n")[0], remedy)]


def _reduction(trainer: Trainer) -> list[Outcome]:
    """Test and time an all-reduce. Each rank adds its own multiple of whole numbers, so the sum is exact."""
    ranks, device = trainer.world_size, trainer.strategy.root_device
    if ranks == 1:
        return []
    pattern = (torch.arange(REDUCED_VALUES, device=device) % 7).float()
    # The first reduction also opens the connections, so the second is the one that is timed.
    for _ in range(2):
        summed = pattern * (trainer.global_rank + 1)
        started = clock(device)
        torch.distributed.all_reduce(summed)
        seconds = clock(device) - started
    wrong = int((summed != pattern * (ranks * (ranks + 1) // 2)).sum())
    finding = f"{wrong} wrong sums over {ranks} ranks, at {summed.nbytes / seconds / 1e9:.1f} GB/s"
    return [Outcome("reduction", not wrong, finding, NETWORK_REMEDY, wrong)]


@contextmanager
def _shared_scratch(config: Config, trainer: Trainer) -> Iterator[Path]:
    """A temporary folder on the file system that the run will use."""
    if trainer.is_global_zero:
        parent = Run(Path(str(config.run.dir))).nearest_existing().absolute()
        with tempfile.TemporaryDirectory(prefix=".check-", dir=parent) as folder:
            yield Path(trainer.strategy.broadcast(folder))
    else:
        yield Path(trainer.strategy.broadcast(""))
