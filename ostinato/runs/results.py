"""Each evaluation job's stored result: a folder with result.json and Parquet tables.

A job's results with its first settings are in results/step-N/JOB/. Those with any other settings are in
results/step-N/variants/JOB@HASH/, so that none takes the place of another.
"""

import errno
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ostinato.files import atomic, digest
from ostinato.probes.registry import PROBES
from ostinato.runs.folder import Run, by_step, step_name
from ostinato.runs.records import DamagedRecord, read_record, write_record

if TYPE_CHECKING:
    import pandas as pd

    from ostinato.probes.jobs import Job, Result

CHECKPOINT_RECORD = "ostinato.json"
RESULT_RECORD = "result.json"
BASELINE = "baseline"
PERMUTED = "permuted"
VARIANTS = "variants"
FAILURE_SUFFIX = ".failed.txt"
HASH_DIGITS = 10
# The version of the names in a result's metrics and tables. A result.json that states none is in format 1.
RESULT_FORMAT = 2

# The contents of result.json files, by their folders.
Records = dict[Path, dict[str, Any]]


@dataclass(frozen=True)
class ResultStore:
    """Where one job's result on one checkpoint goes. The step of a baseline is None."""

    run: Run
    step: int | None
    job: "Job"

    @property
    def folder(self) -> Path:
        parent = BASELINE if self.step is None else step_name(self.step)
        return self.run.results / parent / self.job.name.replace("/", ".")

    @property
    def failure_file(self) -> Path:
        return self.folder.with_name(f"{self.variant_folder.name}{FAILURE_SUFFIX}")

    @property
    def variant_folder(self) -> Path:
        return self.folder.parent / VARIANTS / f"{self.folder.name}@{digest(self.job.settings)[:HASH_DIGITS]}"

    def is_done(self, weights: str | None) -> bool:
        """Whether there is a result with this job's settings for the weights of this fingerprint, or for any."""
        for folder in (self.folder, self.variant_folder):
            record = _record_or_empty(folder / RESULT_RECORD)
            if weights in (None, record.get("weights")) and record.get("settings_hash") == digest(self.job.settings):
                return True
        return False

    def write(self, result: "Result", weights: str, audio_hours: float, **provenance: Any) -> None:
        """Store the result, without replacing any other. `weights` is the model's fingerprint."""
        self._set_aside_invalid(weights)
        places = [self.folder, self.variant_folder] if self._has_first_settings() else [self.variant_folder]
        for folder in places:
            try:
                with atomic(folder, replace_folder=False) as staged:
                    self._fill(staged, result, weights, audio_hours, provenance)
                break
            except OSError as error:
                # Another process may have just filled the folder, with these settings or with others.
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                    raise
                if self.is_done(weights):
                    break
                if folder == self.variant_folder:
                    raise
        self.failure_file.unlink(missing_ok=True)
        # Version 0.1.0 named the file after the job alone.
        self.folder.with_name(f"{self.folder.name}{FAILURE_SUFFIX}").unlink(missing_ok=True)

    def _fill(self, folder: Path, result: "Result", weights: str, hours: float, provenance: dict[str, Any]) -> None:
        folder.mkdir()
        for name, table in result.tables.items():
            table.to_parquet(folder / f"{name}.parquet", index=False)
        write_record(
            folder / RESULT_RECORD,
            result_format=RESULT_FORMAT,
            job=self.job.name,
            audio_hours=_json_number(hours),
            weights=weights,
            settings_hash=digest(self.job.settings),
            metrics={name: _json_number(value) for name, value in result.metrics.items()},
            headline=self.job.headline,
            notes=result.notes,
            settings=self.job.settings,
            stored_at=time.time(),
            **provenance,
        )

    def _has_first_settings(self) -> bool:
        """Whether the job's plain folders, at whichever steps they exist, hold results with this job's settings."""
        parents = [self.folder.parent] if self.step is None else by_step(self.run.results).values()
        records = (_record_or_empty(parent / self.folder.name / RESULT_RECORD) for parent in parents)
        first = next(filter(None, records), None)
        return first is None or first["settings_hash"] == digest(self.job.settings)

    def _set_aside_invalid(self, weights: str) -> None:
        """Clear away this job's damaged results, and what other weights gave at this step."""
        own = (self.folder, self.variant_folder)
        # Each probe's baseline is a model of its own, so other weights are expected beside a baseline.
        neighbours = [] if self.step is None else _result_folders(self.folder.parent)
        for folder in {*own, *neighbours}:
            if not folder.exists():
                continue
            try:
                invalid = read_record(folder / RESULT_RECORD)["weights"] != weights
            except (FileNotFoundError, DamagedRecord):
                invalid = folder in own
            except OSError:
                # A file system that fails to answer says nothing about the result.
                invalid = False
            if invalid:
                # Another rank may get there first.
                with suppress(FileNotFoundError):
                    self.run.set_aside(folder)

    def write_failure(self, description: str) -> None:
        with atomic(self.failure_file) as staged:
            staged.write_text(description, encoding="utf-8")


class StoredTables(Mapping[str, "pd.DataFrame"]):
    """A result's tables by name. Each is read when it is first asked for and then shared, so don't change one."""

    def __init__(self, folder: Path) -> None:
        self._paths = {path.stem: path for path in folder.glob("*.parquet")}
        self._read: dict[str, pd.DataFrame] = {}

    def __getitem__(self, name: str) -> "pd.DataFrame":
        import pandas as pd

        if name not in self._read:
            self._read[name] = pd.read_parquet(self._paths[name])
        return self._read[name]

    def __contains__(self, name: object) -> bool:
        return name in self._paths

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)


def read_tables(directory: Path) -> Mapping[str, "pd.DataFrame"]:
    """Return the tables of the result in `directory`, with today's columns whichever version stored them."""
    tables, migration = StoredTables(directory), _find_migration(read_record(directory / RESULT_RECORD))
    return migration.migrate_tables(tables) if migration else tables


def read_results(run: Run, folder: Path) -> Records:
    """The records in one folder of results/, such as step-N. Any from other weights than that step's are left out."""
    records = {path: _record_or_empty(path / RESULT_RECORD) for path in _result_folders(folder)}
    # A user may have deleted the checkpoint to save space; its results still stand.
    weights = _record_or_empty(run.checkpoints / folder.name / CHECKPOINT_RECORD).get("weights")
    return {path: record for path, record in records.items() if record and weights in (None, record["weights"])}


def all_results(run: Run, read: Callable[[Run, Path], Records] = read_results) -> Iterator[tuple[int | None, Records]]:
    """The baselines' records, whose step is None, and then each step's."""
    for step, folder in [(None, run.results / BASELINE), *by_step(run.results).items()]:
        yield step, read(run, folder)


def one_record_per_step(run: Run) -> dict[int, dict[str, Any]]:
    """Any one result's record for each step. It tells which weights were evaluated, even once they are deleted."""
    found = {}
    for step, parent in by_step(run.results).items():
        records = (_record_or_empty(folder / RESULT_RECORD) for folder in _result_folders(parent))
        if record := next(filter(None, records), None):
            found[step] = record
    return found


def failures(run: Run) -> list[Path]:
    """The files that describe failed jobs. Hidden files are writes in progress."""
    return sorted(run.results.glob(f"*/[!.]*{FAILURE_SUFFIX}"))


def _result_folders(parent: Path) -> list[Path]:
    places = (parent, parent / VARIANTS)
    return [path.parent for place in places for path in sorted(place.glob(f"[!.]*/{RESULT_RECORD}"))]


def _record_or_empty(path: Path) -> dict[str, Any]:
    """A record, or nothing if it is absent, damaged or unreadable just now: its job then counts as pending."""
    try:
        record = read_record(path)
        return _read_migrated_record(path, path.stat().st_mtime_ns) if _find_migration(record) else record
    except (OSError, DamagedRecord):
        return {}


def _find_migration(record: dict[str, Any]) -> ModuleType | None:
    """Return the probe's migration module if the record is a result in an earlier format that needs one."""
    if record.get("result_format", 1) >= RESULT_FORMAT:
        return None
    job = record.get("job", "").removeprefix(f"{BASELINE}/").removeprefix(f"{PERMUTED}/")
    probe = PROBES.get(job.split("/")[0])
    return import_module(probe.migration) if probe and probe.migration else None


@lru_cache(maxsize=16_384)
def _read_migrated_record(path: Path, modified_ns: int) -> dict[str, Any]:
    """A migration reads the result's tables, so it runs once for each file. `modified_ns` is part of the cache key."""
    record = read_record(path)
    migration = _find_migration(record)
    return migration.migrate_record(record, StoredTables(path.parent)) if migration else record


def _json_number(value: float) -> float | None:
    """JSON has no NaN, so null stands for it."""
    return None if math.isnan(value) else float(value)
