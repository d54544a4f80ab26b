"""A W&B run as a view of a run's local metrics. wandb is imported only when it is to be used."""

import math
import os
import time
import uuid
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import asdict
from functools import partial
from typing import Any

import pandas as pd

from ostinato.config.schema import Config
from ostinato.console import console
from ostinato.files import digest
from ostinato.lightning_modules.chance import chance_note
from ostinato.locks import exclusive
from ostinato.probes.structure.detection import OBSERVER_NAMES, describe_goes_beyond
from ostinato.reports.study import headline_metrics
from ostinato.reports.wandb import media, server
from ostinato.reports.wandb.ledger import Ledger
from ostinato.reports.wandb.media import TRAINING_PREFIXES, Media
from ostinato.runs.folder import DATA_HASH, Run, step_name
from ostinato.runs.records import DamagedRecord, read_record, write_record
from ostinato.runs.results import BASELINE, PERMUTED, read_results

INIT_TIMEOUT_SECONDS = 30
FINISH_TIMEOUT_SECONDS = 120
# Rows that were sent go stale when a rewind or another variant changes what is shown, which may happen job by job.
# Without this wait, every refresh would then start another W&B run.
QUIET_SECONDS = 600.0
# How often a long command asks W&B whether its rows still arrive.
CHECK_SECONDS = 600.0
AT_CHANCE_TAG = "at-chance"
ABOVE_CHANCE_TAG = "above-chance"


class WandbView:
    """Sends the rows that W&B lacks. Each W&B run holds the whole history, so no piece replaces another."""

    def __init__(self, run: Run, config: Config, mode: str) -> None:
        self.run, self.config, self.mode = run, config, mode
        self.client: Any = None
        self._folder = run.path / "wandb"
        # The ledger's file exists only while no process is adding to the online run, so a killed writer leaves none.
        self._ledger_file = self._folder / "published.parquet"
        # This file outlasts a killed writer, so that the next one knows which W&B run it replaces.
        self._latest_run_file = self._folder / "latest-run.json"
        self._latest_path = ""
        self._destination = [os.environ.get("WANDB_BASE_URL"), config.wandb.entity, config.wandb.project]
        self._lock = ExitStack()
        self._restarted, self._stale_rows, self._stale_since = False, 0, -math.inf
        self._forget()

    def claim(self, fresh: bool = False) -> None:
        """Become the online run's one writer, and take over its history if the last writer finished cleanly."""
        refusal = f"Another process is publishing {self.run.path} to W&B, with all its results. One is enough."
        self._lock.enter_context(exclusive(self._folder / ".lock", refusal))
        ledger = Ledger.read(self._ledger_file, self._destination)
        self._latest_path = ledger.path or self._read_latest_path()
        if not fresh:
            self._ledger = ledger

    def publish(self, metrics: pd.DataFrame, final: bool = False) -> None:
        """Send what W&B lacks, and with `final` the pictures even if not due. After a failure, call it again."""
        numbers = metrics.dropna(subset="value")
        if self.client is None and self._ledger.path:
            self._keep_what_arrived()
        new, stale_rows = self._ledger.compare(numbers)
        if stale_rows:
            if not (final or self._may_restart(stale_rows)):
                return
            # History was rewound, and W&B can't forget rows.
            self._abandon("superseded")
        if starting := self.client is None:
            self._start()
            new, _ = self._ledger.compare(numbers)
        try:
            # Each start replaces all of the run's definitions, so it repeats those of the rows already sent.
            self._define_panels(
                numbers if starting else new, "audio_hours" if metrics["audio_hours"].count() else "step"
            )
            self._log(new)
            self._summarize_effects(numbers, new)
            self._mark_chance(chance_note(metrics, self.config))
            if pictures_and_sounds := self._media.if_due(metrics, final):
                self.client.log(pictures_and_sounds)
                self._ledger.rows += 1
            if self.mode == "online":
                self._check_upload()
        except BaseException:
            # Which rows arrived is unknown, so this W&B run can't be continued.
            self._abandon("incomplete", failed=True)
            raise

    def close(self, failed: bool) -> None:
        """End the W&B run as Finished or Failed, and raise unless an online one holds every row."""
        with self._lock:
            client, self.client = self.client, None
            if client is None:
                return
            client.finish(exit_code=int(failed))
            if self.mode == "online":
                self._ledger.write(self._ledger_file, self._destination)
                server.confirm(self._ledger.path, self._ledger.rows)

    def go_offline(self) -> None:
        self._lock.close()
        self.mode = "offline"
        self._forget()

    @property
    def location(self) -> str:
        if self.mode == "online":
            return str(self.client.url)
        return f"offline, in {self._folder}; `ostinato sync {self.run.path}` publishes it"

    def _forget(self) -> None:
        """Start afresh, as for a W&B run that has been sent nothing."""
        self._ledger = Ledger()
        self._chance_note: str | None = None
        self._defined: set[str] = set()
        self._checked_at, self._rows_at_check = time.monotonic(), 0
        self._media = Media(self.run, self.config)

    def _keep_what_arrived(self) -> None:
        """Correct the ledger of an earlier process by what W&B holds now."""
        held = server.rows_held(self._ledger.path)
        if held is None or held > self._ledger.rows:
            # W&B never gives out the id of a deleted run again, and can't forget rows that someone else added.
            console.print(f"The W&B run {self._ledger.path} is gone or was changed. A new one gets the whole history.")
            self._forget()
        else:
            self._ledger.truncate(held)

    def _check_upload(self) -> None:
        """Raise if rows that were sent before the previous check have still not arrived."""
        if time.monotonic() - self._checked_at < CHECK_SECONDS:
            return
        due, self._checked_at, self._rows_at_check = self._rows_at_check, time.monotonic(), self._ledger.rows
        try:
            held = server.rows_held(self._ledger.path)
        except Exception:
            # The client outlasts an outage by itself, and then needs time to catch up.
            self._rows_at_check = 0
            return
        if (held or 0) < due:
            raise server.UploadIncomplete(held, self._ledger.rows)

    def _may_restart(self, stale_rows: int) -> bool:
        """Whether to replace the W&B run now: at once the first time, and later once no more rows are going stale."""
        if stale_rows != self._stale_rows:
            self._stale_rows, self._stale_since = stale_rows, time.monotonic()
        if self._restarted and time.monotonic() - self._stale_since < QUIET_SECONDS:
            return False
        self._restarted, self._stale_rows = True, 0
        return True

    def _abandon(self, tag: str, failed: bool = False) -> None:
        """End the W&B run for good, with a tag that says why."""
        client, self.client = self.client, None
        self._forget()
        if client is not None:
            # Nothing in it is needed: the next W&B run gets the whole history.
            with suppress(Exception):
                client.tags = (*client.tags, tag)
            with suppress(Exception):
                client.finish(exit_code=int(failed))

    def _group(self) -> str:
        """W&B averages a group, so only runs that differ in their seed alone may share one."""
        record = self.run.record()
        follows_seed = {"run.seed", DATA_HASH} if self.config.data.hours_per_corpus else {"run.seed"}
        shared = {key: value for key, value in record["identity"].items() if key not in follows_seed}
        return f"{record['name']}-{digest(shared)[:6]}"

    def _start(self) -> None:
        """Start a W&B run, or continue the one that the ledger names."""
        import wandb

        settings = self.config.wandb
        run_id = self._ledger.path.rpartition("/")[2] or uuid.uuid4().hex[:12]
        start = partial(
            wandb.init,
            id=run_id,
            resume="allow" if self.mode == "online" else None,
            mode="online" if self.mode == "online" else "offline",
            dir=self.run.path,
            project=settings.project,
            entity=settings.entity,
            group=settings.group or self._group(),
            name=self.run.path.resolve().name,
            config=asdict(self.config),
            allow_val_change=True,
            reinit="create_new",
            settings=wandb.Settings(
                silent=True,
                console="off",
                init_timeout=INIT_TIMEOUT_SECONDS,
                finish_timeout=FINISH_TIMEOUT_SECONDS,
                finish_timeout_raises=True,
            ),
        )
        try:
            with server.online() if self.mode == "online" else nullcontext():
                self.client = start()
        except wandb.Error:
            server.release_run_id(run_id)
            raise
        if self.client.resumed:
            self._chance_note = self.client.summary.get("warning") or None
        else:
            self._forget()
        for axis in ("step", "audio_hours"):
            self.client.define_metric(axis, hidden=True)
        for picture in media.PICTURES:
            self.client.define_metric(picture, step_metric="step")
        if self.mode == "online":
            self._ledger.path = self.client.path
            self._ledger_file.unlink(missing_ok=True)
            console.print(f"W&B: {self.location}")
            self._replace_latest_run(self.client.path)

    def _read_latest_path(self) -> str:
        """Return the ENTITY/PROJECT/ID that this run was last published to in this project, or "" if there is none."""
        with suppress(OSError, DamagedRecord):
            if (record := read_record(self._latest_run_file))["destination"] == self._destination:
                return record["wandb_path"]
        return ""

    def _replace_latest_run(self, path: str) -> None:
        """Record `path` as this run's W&B run, and take the one that it replaces out of the group's mean."""
        previous_path, self._latest_path = self._latest_path, path
        write_record(self._latest_run_file, wandb_path=path, destination=self._destination)
        if previous_path not in ("", path):
            try:
                server.move_out_of_group(previous_path)
            except Exception as error:
                console.print(
                    f"The replaced W&B run {previous_path} could not be moved out of its group ({error}). "
                    "Delete it, or it counts in the group's mean."
                )

    def _log(self, new: pd.DataFrame) -> None:
        for step, rows in new.groupby("step"):
            values = dict(zip(rows["metric"].tolist(), rows["value"].tolist(), strict=True))
            hours = rows["audio_hours"].iloc[0]
            # Never pass step= to `log`: W&B drops a row with an earlier step, and evaluations can arrive late.
            self.client.log(media.x_axes(step, hours) | values)
        self._ledger.add(new)

    def _summarize_effects(self, metrics: pd.DataFrame, new: pd.DataFrame) -> None:
        """For each effect that has `new` rows, put the observers that its last value goes beyond in the summary."""
        suffix = f"_{OBSERVER_NAMES[0]}"
        names = {name for name in new["metric"].unique() if name.startswith("structure/") and name.endswith(suffix)}
        if not names:
            return
        # An evaluation of an earlier step can arrive late, so the last values need not be among the new rows.
        last_values = metrics.sort_values("step").drop_duplicates("metric", keep="last")
        values = dict(zip(last_values["metric"], last_values["value"], strict=True))
        self.client.summary.update(
            {
                f"{effect}_goes_beyond": describe_goes_beyond(values, effect, self.config.structure.emergence_nats)
                or "not detected"
                for effect in (name.removesuffix(suffix) for name in names)
            }
        )

    def _mark_chance(self, note: str | None) -> None:
        """Tag the run for as long as its training is at chance, and say so in its summary."""
        if (AT_CHANCE_TAG in self.client.tags) != bool(note):
            others = tuple(tag for tag in self.client.tags if tag not in (AT_CHANCE_TAG, ABOVE_CHANCE_TAG))
            if self.mode == "online" and not (note or others):
                # The client never sends an empty list of tags, so a run's only tag can be replaced but not removed.
                others = (ABOVE_CHANCE_TAG,)
            self.client.tags = (*others, AT_CHANCE_TAG) if note else others
        if note != self._chance_note:
            self.client.summary["warning"] = note or ""
            self._chance_note = note

    def _define_panels(self, metrics: pd.DataFrame, time_axis: str) -> None:
        """Give the main metrics and their baselines a panel, and hide the others, which can be added by name.

        One pattern for each section hides the others. A bare star would hide the pictures and sounds too, and the
        client takes quadratic time over thousands of single names.
        """
        first_values = metrics.drop_duplicates("metric")
        for step, names in first_values[~first_values["metric"].isin(self._defined)].groupby("step")["metric"]:
            records = read_results(self.run, self.run.results / step_name(int(step))).values()
            headline = {name for record in records for name in headline_metrics(record)}
            self._defined.update(names)
            for name in names:
                is_main = name.removeprefix(f"{BASELINE}/") in headline and not name.startswith(PERMUTED)
                if name.startswith(TRAINING_PREFIXES):
                    self.client.define_metric(name, step_metric="step")
                # W&B takes a star for a pattern, and a user's data set may have one in its name.
                elif is_main and "*" not in name:
                    self.client.define_metric(name, step_metric=time_axis)
                elif (section := f"{name.partition('/')[0]}/*") not in self._defined:
                    self.client.define_metric(section, step_metric="step", hidden=True)
                    self._defined.add(section)
