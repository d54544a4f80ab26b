"""What makes a folder this training run and no other: the settings that a resume must match, and its config file."""

import os
from collections.abc import Collection
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ostinato.config.loading import PACKAGED, load_config
from ostinato.config.schema import Config
from ostinato.datamodules.index import SPLIT_VERSION
from ostinato.errors import InputError
from ostinato.runs.folder import DATA_HASH, Run

PARENT_HASH = "run.init_from (hash of the weights)"
# Never add to these. Any other key is recorded only when it differs from its default. So a new key leaves the identity
# of stored runs as it is, and new seeds join the W&B group of old ones. Its default must keep the old behaviour.
ALWAYS_RECORDED = """model.conv_channels model.layers model.width model.inner_width model.heads model.pre_norm
    model.position_kernel model.position_groups model.codebooks model.codes model.code_width model.init_std
    model.dropout model.layerdrop objective.mask_starts_per_frame objective.mask_span_frames objective.negatives
    objective.negatives_from objective.logit_temperature objective.diversity_weight objective.feature_penalty_weight
    objective.encoder_gradient_scale objective.gumbel_start objective.gumbel_decay objective.gumbel_floor
    optimizer.learning_rate optimizer.warmup_steps optimizer.decay_steps optimizer.betas optimizer.eps
    optimizer.weight_decay optimizer.clip_norm run.seed data.batch_clips data.group_clips"""
# The keys of the data section that are recorded. The others only say where the clips are, or are in the clips' hash.
DATA_KEYS = """batch_clips group_clips crop_seconds validation_share around_words min_class_clips max_class_clips
    min_class_partners max_partner_share"""


def training_identity(run: Run, config: Config, parent_hash: str | None, data_hash: str) -> dict[str, Any]:
    """The settings that decide a run's weights. The config may resume the run only if this equals the stored identity.

    A key that the stored identity lacks is taken to have had its default.
    """
    recorded: Collection[str] = run.record()["identity"] if run.is_training_run else ALWAYS_RECORDED.split()
    defaults = _training_settings(Config())
    settings = _training_settings(config)
    identity = {key: value for key, value in settings.items() if key in recorded or value != defaults.get(key)}
    if not config.data.crop_seconds:
        # A message then says "not set" rather than "None".
        identity.pop("data.crop_seconds", None)
    return identity | {PARENT_HASH: parent_hash, DATA_HASH: data_hash}


def get_split_version(config: Config) -> int:
    """Return the split version that the run in `run.dir` began with, or the current one for a new run."""
    run = Run(Path(str(config.run.dir)))
    return run.record().get("split_version", 1) if run.is_training_run else SPLIT_VERSION


def _training_settings(config: Config) -> dict[str, Any]:
    settings = {
        f"{section}.{key}": value
        for section in ("model", "objective", "optimizer")
        for key, value in asdict(getattr(config, section)).items()
    }
    data = {f"data.{key}": getattr(config.data, key) for key in DATA_KEYS.split()}
    return settings | {"run.seed": config.run.seed} | data


def origin_to_record(run: Run, file: Path | None) -> dict[str, str] | None:
    """The config file that began the run, or `file` if that one is unknown or gone."""
    if _origin(run) or file is None or file == run.config_file.resolve():
        return _recorded_origin(run)
    if file.parent == PACKAGED.resolve():
        return {"packaged": file.name}
    # A relative path stays true when the project's folder is moved or copied.
    return {"file": os.path.relpath(file, run.path.resolve())}


def check_default_folder(run: Run, file: Path, config: Config) -> None:
    """Refuse a default folder whose run was begun by another config file of the same name, with other settings."""
    origin = _origin(run)
    if origin is None or origin == file:
        return
    if run.config_file.exists():
        stored = load_config([run.config_file.absolute()])
        if replace(stored, run=replace(stored.run, dir=config.run.dir)) == config:
            return
    raise InputError(
        f"{run.path} holds the run of {origin}, and {file} is another config of the same name. Rename it or set "
        f"run.dir to a new folder. To go on with that run under this config, set run.dir={run.path}."
    )


def _recorded_origin(run: Run) -> dict[str, str] | None:
    return run.record().get("origin") if run.record_file.exists() else None


def _origin(run: Run) -> Path | None:
    """The config file that began the run, if it was recorded and still exists."""
    origin = _recorded_origin(run)
    if not origin:
        return None
    path = PACKAGED / origin["packaged"] if "packaged" in origin else run.path / origin["file"]
    return path.resolve() if path.is_file() else None
