"""The typed schema. YAML files and key=value overrides merge into it (see loading.py)."""

import math
from dataclasses import dataclass, field, fields
from typing import Literal

from ostinato.datamodules.settings import DataSettings
from ostinato.errors import unknown
from ostinato.lightning_modules.kinds import KINDS
from ostinato.lightning_modules.settings import ModelSettings, ObjectiveSettings, OptimizerSettings
from ostinato.models.settings import ComparisonSettings
from ostinato.probes.brain.settings import BrainSettings
from ostinato.probes.structure.settings import StructureSettings
from ostinato.probes.transfer.settings import TransferSettings
from ostinato.validation import Validator


@dataclass
class RunSettings:
    dir: str | None = None
    """The run folder; by default runs/CONFIG-seedN."""
    seed: int = 0
    """Sets the initial weights, the order of the data, masks and noise."""
    init_from: str | None = None
    """Start a new run from this checkpoint folder or Hugging Face id."""
    log_every_steps: int = 50
    """Training metrics are averaged over this many steps, and also written at each checkpoint."""

    def check(self) -> None:
        values = Validator("run", self)
        values.not_negative("seed")
        values.positive("log_every_steps")


@dataclass
class TrainerSettings:
    max_steps: int = 100_000
    """Updates to apply. It may be raised on resume."""
    accelerator: str = "auto"
    """auto, cpu or gpu. Evaluation uses it too."""
    devices: str = "auto"
    """Processes on each node; auto takes them from the launcher, or else uses every GPU."""
    num_nodes: str = "auto"
    """Nodes; auto takes them from the launcher."""
    precision: str = "auto"
    """32, bf16-mixed or 16-mixed; auto takes the fastest that the hardware has natively."""
    pass_seconds: float | None = None
    """The most audio in one forward and backward pass; by default what a GPU's memory holds, or 40 on a CPU."""
    timeout_minutes: int = 240
    """How long a rank waits for the others. It must outlast the longest evaluation job."""

    def check(self) -> None:
        values = Validator("trainer", self)
        values.positive("max_steps", "timeout_minutes")
        values.require(
            "pass_seconds", self.pass_seconds is None or 0 < self.pass_seconds < math.inf, "above 0, or null"
        )
        for key, count in (("devices", self.devices), ("num_nodes", self.num_nodes)):
            values.require(key, count == "auto" or (count.isdecimal() and int(count) > 0), "auto or a count")


def _significant_digits(step: int) -> int:
    return len(str(step).rstrip("0"))


@dataclass
class CheckpointSettings:
    digits: int = 2
    """Checkpoints are the steps that have at most this many significant digits; 2 gives the paper's 371."""
    keep_digits: int | None = None
    """Evaluate every checkpoint, but keep the weights of steps with at most this many significant digits."""
    resume_minutes: float = 15.0
    """Time between saves of the full training state."""
    resume_keep: int = 2
    """How many of those states to keep."""

    def check(self) -> None:
        values = Validator("checkpoints", self)
        values.positive("digits", "keep_digits", "resume_keep")
        values.not_negative("resume_minutes")

    def is_due(self, step: int, max_steps: int) -> bool:
        return step == max_steps or _significant_digits(step) <= self.digits

    def steps(self, max_steps: int) -> list[int]:
        """Every step for which `is_due` holds, in order."""
        found = {max_steps}
        for exponent in range(len(str(max_steps))):
            multiples = range(0, max_steps, 10**exponent)
            found.update(multiples[: 10**self.digits])
        return sorted(found)


@dataclass
class EvaluationSettings:
    during_training: bool = True
    """Turn off to leave evaluation to `eval RUN --follow` in another job."""
    full_steps: list[int] = field(default_factory=lambda: [-1])
    """Checkpoints that also get the structure battery, transfer probes and permuted control; -1 is the last."""
    baseline: bool = True
    """Score the references once: `transitions` on the structure trials, and SpectroTemporal on the brain data."""
    permuted: bool = False
    """Score a copy with permuted weights on the brain data, at `full_steps`."""


@dataclass
class WandbSettings:
    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    """auto follows WANDB_MODE, or else is online when you are logged in."""
    project: str = "ostinato"
    """The W&B project."""
    entity: str | None = None
    """The W&B team; by default your own."""
    group: str | None = None
    """Groups runs in W&B; by default the seeds of one config and its training settings."""
    log_user_audio: bool = False
    """Also upload example trials that are made of your own sound files."""


@dataclass
class Config:
    run: RunSettings = field(default_factory=RunSettings)
    data: DataSettings = field(default_factory=DataSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    objective: ObjectiveSettings = field(default_factory=ObjectiveSettings)
    optimizer: OptimizerSettings = field(default_factory=OptimizerSettings)
    trainer: TrainerSettings = field(default_factory=TrainerSettings)
    checkpoints: CheckpointSettings = field(default_factory=CheckpointSettings)
    evaluation: EvaluationSettings = field(default_factory=EvaluationSettings)
    structure: StructureSettings = field(default_factory=StructureSettings)
    brain: BrainSettings = field(default_factory=BrainSettings)
    transfer: TransferSettings = field(default_factory=TransferSettings)
    comparison: ComparisonSettings = field(default_factory=ComparisonSettings)
    wandb: WandbSettings = field(default_factory=WandbSettings)

    def check(self) -> None:
        """Each section's own checks, and then those that span sections. A probe checks its input when it is planned."""
        for section in fields(self):
            if hasattr(settings := getattr(self, section.name), "check"):
                settings.check()
        if self.model.kind not in KINDS:
            raise unknown("model.kind", self.model.kind, KINDS)
        Validator("checkpoints", self.checkpoints).require(
            "keep_digits",
            self.checkpoints.keep_digits is None or self.evaluation.during_training,
            "null while evaluation.during_training is false, since `eval` needs the weights of each checkpoint",
        )
        has_a_rate = bool(self.optimizer.drop_steps) or self.trainer.max_steps <= self.optimizer.decay_steps
        Validator("trainer", self.trainer).require("max_steps", has_a_rate, "at most optimizer.decay_steps")

    def keeps_weights(self, step: int) -> bool:
        """Whether the checkpoint at this step is saved, as well as evaluated."""
        return (
            _significant_digits(step) <= (self.checkpoints.keep_digits or self.checkpoints.digits)
            or step == self.trainer.max_steps
            or step in self.evaluation.full_steps
        )
