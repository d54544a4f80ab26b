"""One update of a task's network, from this rank's share of a global batch."""

import gc
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.strategies import DDPStrategy
from torch import Tensor

from ostinato.allocator import keep_freed_memory
from ostinato.audio import SAMPLE_RATE
from ostinato.console import console
from ostinato.datamodules.batches import Batch, Group
from ostinato.errors import InputError
from ostinato.hardware import seed_device, send_to_device
from ostinato.lightning_modules import pass_size
from ostinato.lightning_modules.kernel_selection import KernelSelector
from ostinato.lightning_modules.running_statistics import RunningStatistics
from ostinato.lightning_modules.task import PreparedGroup, Task

# The summed loss is divided by this before the backward pass, so that its gradient fits fp16.
NOMINAL_WEIGHT = 1024
TRAINING_STREAM, VALIDATION_STREAM = 101, 102
# After a pass has run out of memory, later ones are at most this share of its size.
SHRINK_FACTOR = 0.75
# Up to this step, batch norm's statistics are measured afresh after each update.
FRESH_STATISTICS_STEPS = 100


@dataclass
class Counters:
    step: int = 0
    """Updates applied. It sets schedules, checkpoints and the end, and equals Lightning's global_step."""
    batches: int = 0
    """Batches drawn, including those whose update was skipped. It sets the data and all random choices."""
    samples: int = 0
    """Samples of audio in the updates applied."""
    skips_in_a_row: int = 0

    @property
    def audio_hours(self) -> float:
        return self.samples / SAMPLE_RATE / 3600


@dataclass(frozen=True)
class Update:
    """What a batch did, over all ranks."""

    applied: bool
    """False if the gradient overflowed."""
    means: dict[str, float]
    """The task's metrics, and the gradient's norm."""
    schedules: dict[str, float]
    """Values that are logged as they stand rather than averaged, such as the learning rate."""
    audio_seconds: float
    wall_seconds: float


@dataclass(frozen=True)
class _Totals:
    """Sums over all ranks."""

    sums: dict[str, float]
    weight: float
    samples: int
    stop_requests: int

    @property
    def means(self) -> dict[str, float]:
        return {name: total / self.weight for name, total in self.sums.items()}


class UpdateLoop(LightningModule):
    def __init__(self, task: Task[Any], common_lengths: frozenset[int] = frozenset()) -> None:
        """`common_lengths` are the clip lengths, in samples, that recur throughout the run."""
        super().__init__()
        # Lightning's own accumulation averages over batches, but we weight by item over all groups and ranks.
        self.automatic_optimization = False
        self.task, self.network, self.config = task, task.network, task.config
        self.pass_samples = math.ceil((self.config.trainer.pass_seconds or 0) * SAMPLE_RATE)
        """The most audio in a pass. 0 until it has been chosen for the device."""
        self.kernel_selector = KernelSelector(task, common_lengths)
        self.counters = Counters()
        self.statistics = RunningStatistics(self.network)
        self.latest: Update
        self.stop_requested = False
        """Whether this rank wants to stop. The next update tells the other ranks."""
        self.stop_agreed = False
        self._update_started = 0.0

    def prepare(self, group: Group, batch_number: int | None) -> PreparedGroup:
        """The group with its random choices. Held-out groups have no batch number, and always get the same choices."""
        stream = (VALIDATION_STREAM,) if batch_number is None else (TRAINING_STREAM, self.config.run.seed, batch_number)
        return self.task.prepare(group, np.random.default_rng([*stream, group.position]))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.task.optimizer([weights for weights in self.network.parameters() if weights.requires_grad])

    def on_fit_start(self) -> None:
        if next(self.network.parameters()).is_cpu:
            keep_freed_memory()
            self.pass_samples = self.pass_samples or pass_size.CPU_PASS_SAMPLES
        else:
            pass_size.leave_room_for_libraries(self.device)
            self.pass_samples = self.pass_samples or pass_size.samples_that_fit(
                self.network, self._bytes_per_sample(), pass_size.free_bytes(self.device)
            )
        self.pass_samples = min(self.pass_samples, self.task.max_pass_samples)

    def on_train_start(self) -> None:
        # Lightning calls the module's hooks after the callbacks', so the callbacks' time is not counted as training.
        self._update_started = time.perf_counter()

    def on_train_batch_start(self, batch: Batch[PreparedGroup], batch_index: int) -> None:
        if batch_index == 0:
            first_pass, *_ = pass_size.split_into_passes([group.samples for group in batch.groups], self.pass_samples)
            self.kernel_selector.select_kernels(
                batch.groups[first_pass],
                self.trainer.precision_plugin.forward_context,
                self.scaler.get_scale() / NOMINAL_WEIGHT,
            )
            self._update_started = time.perf_counter()

    def on_train_batch_end(self, *_: Any) -> None:
        self._update_started = time.perf_counter()
        if not self.latest.applied:
            # Lightning is about to count this batch as a step on its loggers' axis.
            self.trainer.fit_loop.epoch_loop._batches_that_stepped -= 1

    def training_step(self, batch: Batch[PreparedGroup], batch_index: int) -> None:
        strategy = self.trainer.strategy
        self.statistics.start_update(self.counters.step)
        if isinstance(strategy, DDPStrategy):
            if batch_index == 0:
                self._settle_buckets()
            # DDP exchanges gradients during the last backward pass, which can't be repeated if memory runs out.
            # So the last pass holds a single group, and is as small as a pass can be.
            with strategy.block_backward_sync():
                sums = self._run_groups(batch.groups[:-1])
            sums += self._run_groups(batch.groups[-1:])
        else:
            sums = self._run_groups(batch.groups)
        self._update(sums, batch.groups)

    @torch.no_grad()
    def validate(self, groups: Iterable[Group]) -> dict[str, float]:
        """The task's means over every rank's held-out groups. All ranks call it.

        It replaces Lightning's validation loop, which can only run at a fixed interval, not at log-spaced steps.
        """
        prepared = [self.prepare(group, None) for group in groups]
        self.network.eval()
        with self.trainer.precision_plugin.forward_context():
            sums = self._run_groups(prepared)
        self.network.train()
        totals, _ = self._reduce(sums, prepared)
        return totals.means if totals.weight else {}

    @torch.no_grad()
    def refresh_early_statistics(self, batch: Batch[PreparedGroup]) -> None:
        """Measure batch norm's statistics with the weights that this batch has just updated. All ranks call it.

        Running averages describe earlier weights, and the first updates change the weights a great deal. An early
        checkpoint with those averages gives activations that are off by orders of magnitude. Training never reads them.
        """
        step = self.counters.step
        if not (self.statistics.layers and self.latest.applied and step <= FRESH_STATISTICS_STEPS):
            return
        self.statistics.start_update(step, afresh=True)
        with self.trainer.precision_plugin.forward_context():
            sums = self._run_groups(batch.groups)
        totals, _ = self._reduce(sums, batch.groups)
        self.statistics.finish_update(totals.weight, step, math.isfinite(totals.sums["loss"]))

    def share_metrics(self, metrics: dict[str, float]) -> None:
        """Put metrics in `trainer.callback_metrics`. `self.log` would copy each to the device, and wait for it."""
        values = torch.tensor(list(metrics.values()), dtype=torch.float64)
        self.trainer.callback_metrics.update(zip(metrics, values, strict=True))

    @property
    def scaler(self) -> torch.amp.GradScaler:
        return getattr(self.trainer.precision_plugin, "scaler", None) or torch.amp.GradScaler("cpu", enabled=False)

    def training_state(self) -> dict[str, Any]:
        """All that a resume needs. The random state and the position in the data follow from the counters."""
        return {
            "network": self.network.state_dict(),
            "optimizer": self.trainer.optimizers[0].state_dict(),
            "scaler": self.scaler.state_dict(),
            "counters": asdict(self.counters),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self.trainer.optimizers[0].load_state_dict(state["optimizer"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
        self.counters = Counters(**state["counters"])
        # Lightning sets global_step and its loggers' axis only from checkpoints in its own format.
        loop = self.trainer.fit_loop.epoch_loop
        loop.manual_optimization.optim_step_progress.total.completed = self.counters.step
        loop._batches_that_stepped = self.counters.step

    def _run_groups(self, groups: Sequence[PreparedGroup]) -> Tensor:
        """The task's sums over the groups, in as few passes as memory allows. In training, gradients add up too."""
        total = torch.zeros(len(self.task.sum_names), dtype=torch.float64, device=self.device)
        for part in pass_size.split_into_passes([group.samples for group in groups], self.pass_samples):
            if (sums := self._try_pass(groups[part])) is None:
                self._shrink_passes(groups[part])
                # The pass that failed may have added a part of its gradient, so all the groups are run again.
                self._discard_passes()
                return self._run_groups(groups)
            total += sums
        return total

    def _try_pass(self, groups: Sequence[PreparedGroup]) -> Tensor | None:
        """The sums of one pass, or None if the device ran out of memory."""
        try:
            seed_device(self.device, groups[0].seed)
            with self.kernel_selector.use_selected_kernels(groups):
                sums = self.task.sums(groups, self.counters.step)
            if self.network.training:
                if torch.is_grad_enabled():
                    with torch.autocast(self.device.type, enabled=False):
                        self.manual_backward(sums["loss"] / NOMINAL_WEIGHT)
                self.statistics.add_pass(sum(map(self.task.weight, groups)))
            return torch.stack([sums[name] for name in self.task.sum_names]).detach()
        except RuntimeError as error:
            if pass_size.is_out_of_memory(error):
                return None
            raise

    def _discard_passes(self) -> None:
        """Forget what the passes of the current update have added up."""
        if self.network.training:
            self.network.zero_grad()
            self.statistics.discard_passes()

    def _shrink_passes(self, failed: Sequence[PreparedGroup]) -> None:
        if len(failed) == 1:
            clips = len(failed[0].waveforms)
            samples = failed[0].samples / clips
            raise InputError(
                f"The device ran out of memory on a single group, of {clips} clips of {samples / SAMPLE_RATE:.1f} s. "
                "End other programs that use it, or use a larger device, and repeat the command. "
                "A new run needs less with a lower data.crop_seconds or data.group_clips."
            )
        self.pass_samples = int(SHRINK_FACTOR * sum(group.samples for group in failed))
        console.print(
            f"Rank {self.global_rank} ran out of memory. "
            f"It goes on with passes of up to {self.pass_samples / SAMPLE_RATE:,.0f} s of audio."
        )
        gc.collect()
        torch.cuda.empty_cache()

    def _reduce(self, sums: Tensor, groups: Sequence[PreparedGroup], *local: Tensor) -> tuple[_Totals, list[float]]:
        """The totals over all ranks, and the values of this rank's `local` scalars. All ranks call it.

        Reading them all together makes this the host's only wait for the device in an update.
        """
        counts = [sum(map(self.task.weight, groups)), sum(group.samples for group in groups), self.stop_requested]
        shared = torch.cat([sums, send_to_device([np.array(counts)], torch.float64, self.device)])
        # Lightning's own reduce adds a barrier, and so a second wait for the device.
        if self.trainer.world_size > 1:
            torch.distributed.all_reduce(shared)
        values = torch.cat([shared, *(scalar[None] for scalar in local)]).tolist()
        *summed, weight, samples, stop_requests = values[: len(shared)]
        named = dict(zip(self.task.sum_names, summed, strict=True))
        return _Totals(named, weight, int(samples), int(stop_requests)), values[len(shared) :]

    def _update(self, sums: Tensor, groups: Sequence[PreparedGroup]) -> None:
        """Unscale the gradient, divide it by the batch's weight, clip it, and step unless it has overflowed."""
        optimizer, scaler, counters = self.trainer.optimizers[0], self.scaler, self.counters
        scaler.unscale_(optimizer)
        gradients = [weights.grad for weights in self.network.parameters() if weights.requires_grad]
        norm = torch.nn.utils.get_total_norm(gradients, foreach=True)
        totals, (raw_norm, loss_scale) = self._reduce(sums, groups, norm, scaler.scale(torch.ones_like(norm)))

        # DDP has averaged the gradients over the ranks, so multiplying by their number gives the sum.
        to_mean = NOMINAL_WEIGHT * self.trainer.world_size / totals.weight
        gradient_norm = raw_norm * to_mean
        applied = math.isfinite(gradient_norm)
        rate = self.config.optimizer.rate(counters.step + 1)
        schedules = {"learning_rate": rate} | self.task.schedules(counters.step)
        if applied:
            clipping = min(1.0, self.config.optimizer.clip_norm / (gradient_norm + 1e-6))
            torch._foreach_mul_(gradients, to_mean * clipping)
            for parameter_group in optimizer.param_groups:
                parameter_group["lr"] = rate
            # Lightning's wrapper advances global_step, updates the loss scale and calls the users' hooks.
            self.optimizers().step()  # type: ignore[union-attr]
            counters.step += 1
            counters.samples += totals.samples
        else:
            scaler.update()
        optimizer.zero_grad()
        self.statistics.finish_update(totals.weight, counters.step, applied)
        counters.batches += 1
        counters.skips_in_a_row = 0 if applied else counters.skips_in_a_row + 1
        schedules["skipped_updates"] = counters.batches - counters.step
        if scaler.is_enabled():
            schedules["loss_scale"] = loss_scale
        self.stop_agreed = totals.stop_requests > 0
        means = totals.means | {"gradient_norm": gradient_norm}
        seconds = time.perf_counter() - self._update_started
        self.latest = Update(applied, means, schedules, totals.samples / SAMPLE_RATE, seconds)
        if applied:
            self.share_metrics({f"train/{name}": value for name, value in (means | schedules).items()})

    @torch.enable_grad()
    def _bytes_per_sample(self) -> float:
        """The memory that a training pass keeps for each sample of audio: what a second clip adds to a first."""
        clip = self.task.dummy_group()
        with self.trainer.precision_plugin.forward_context(), self._keeping_buffers():
            one, two = (pass_size.activation_bytes(partial(self.task.sums, [clip] * clips, 0)) for clips in (1, 2))
        return (two - one) / clip.samples

    def _settle_buckets(self) -> None:
        """DDP regroups the gradients before its second exchange, which changes how the ranks' sum is rounded.

        After two exchanges that are thrown away, the first update of a resumed run rounds like any other.
        """
        with self._keeping_buffers():
            for _ in range(2):
                self._run_groups([self.task.dummy_group()])
                self._discard_passes()

    @contextmanager
    def _keeping_buffers(self) -> Iterator[None]:
        """Undo what passes on dummy audio do to running statistics, such as batch norm's."""
        before = [buffer.clone() for buffer in self.network.buffers()]
        yield
        for buffer, values in zip(self.network.buffers(), before, strict=True):
            buffer.copy_(values)
