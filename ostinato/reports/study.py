"""The stored results of one or more runs, by model: the runs of a model differ only in their seeds."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property, wraps
from itertools import chain
from pathlib import Path
from typing import Any, Self, TypeVar

import pandas as pd

from ostinato.config.loading import load_config
from ostinato.config.schema import Config
from ostinato.errors import InputError
from ostinato.lightning_modules.chance import chance_note
from ostinato.lightning_modules.kinds import kind_of
from ostinato.probes.registry import PROBES
from ostinato.reports.model_names import name_runs, rename_models
from ostinato.runs.folder import Run
from ostinato.runs.metrics import metrics_table, read_log
from ostinato.runs.results import BASELINE, all_results, read_tables
from ostinato.runs.variants import Variant, collect, select

MODEL = "model"
"""The column that names a row's model."""

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class StoredResult:
    """One job's result on one checkpoint. The step of a baseline is None."""

    run: "RunResults"
    step: int | None
    folder: Path
    record: dict[str, Any]

    @property
    def job(self) -> str:
        return self.record["job"]

    @property
    def origin(self) -> dict[str, Any]:
        """The columns that say, in a table over several runs, where a row comes from."""
        return {MODEL: self.run.model, "run": self.run.label, "step": self.step}

    def value(self, metric: str) -> float:
        value = self.record["metrics"].get(metric)
        return math.nan if value is None else value

    def table(self, name: str) -> pd.DataFrame:
        return self.tables[name].copy()

    @cached_property
    def tables(self) -> Mapping[str, pd.DataFrame]:
        return read_tables(self.folder)


class RunResults:
    """What a run's folder holds now. Reading it changes nothing, so the run may be in progress."""

    def __init__(self, folder: Run, config: Config | None = None) -> None:
        self.folder, self.record = folder, folder.record()
        self.config = config or load_config([folder.config_file.absolute()])
        self.label = folder.path.resolve().name
        self.model = str(self.record["name"])
        """The model's name: at first its config's. A study adds the settings that tell it from its namesakes."""
        self.title = self.model
        """What the page calls this run: its model's name, and the seed if the study has several."""
        self.variants = collect(folder, all_results(folder))
        self._log = read_log(folder)
        self._selected: set[Variant] | None = None
        self.show(select([self.variants]))
        self.chance_note = chance_note(self.metrics, self.config)

    @property
    def has_steps(self) -> bool:
        """False for a pretrained or fixed model. Its results are stored as step 0, which doesn't mean untrained."""
        metrics = self.metrics
        return self.folder.is_training_run or bool(metrics["step"].any() or metrics["audio_hours"].notna().any())

    @property
    def is_baseline(self) -> bool:
        """Whether this folder is the evaluation of the brain probe's baseline model."""
        return self.record["identity"].get("evaluation of") == PROBES["brain"].baseline_model

    def show(self, selected: set[Variant]) -> None:
        """Sort the run's variants into `shown` and `others`, and fill `jobs` and `metrics` from those shown."""
        own = selected.intersection(self.variants)
        if own == self._selected:
            return
        self._selected = own
        self.shown = [variant for variant in self.variants if variant in own]
        self.others = [variant for variant in self.variants if variant not in own]
        self.jobs: dict[str, dict[int | None, StoredResult]] = {
            variant.job: {step: StoredResult(self, step, *result) for step, result in variant.results.items()}
            for variant in self.shown
        }
        """Each job's results, by step and in order."""
        self.metrics = metrics_table(self._log, self.shown, others=())


class Study:
    """The runs that one report covers, each showing the variant of a job that can be compared across them."""

    def __init__(
        self,
        runs: Sequence[RunResults],
        emergence_nats: float | None = None,
        requests: Collection[str] = (),
        names: Sequence[str] = (),
    ) -> None:
        """`requests` ask for other variants than the usual ones, by name or by a setting as key=value.

        `names` renames models, each as OLD=NEW.
        """
        self.runs = list(runs)
        self.people: pd.DataFrame | None = None
        """People's `score` and `error` by `condition`, if the report is to show them."""
        thresholds = {run.config.structure.emergence_nats for run in runs}
        if emergence_nats is None and len(thresholds) > 1:
            raise InputError(
                f"The runs set structure.emergence_nats to {sorted(thresholds)}. Choose one with --emergence-nats."
            )
        self.emergence_nats = thresholds.pop() if emergence_nats is None else emergence_nats
        name_runs(self.runs)
        rename_models(self.runs, names)
        self.computed: dict[Callable[..., Any], Any] = {}
        """The values of the functions that have `once_per_study`."""
        for request in requests:
            if not any(variant.requests_met([request]) for run in runs for variant in run.variants):
                raise InputError(
                    f"No result has the variant '{request}'. Give a name or a setting from the report's table of "
                    "results with other settings."
                )
        selected = select([run.variants for run in runs], requests)
        for run in runs:
            run.show(selected)
        self.models: dict[str, list[RunResults]] = {}
        for run in self.runs:
            self.models.setdefault(run.model, []).append(run)
        for model, seeds in self.models.items():
            for run in seeds:
                run.title = f"{model}, seed {run.record['seed']}" if len(seeds) > 1 else model
        self.titles = {run.label: run.title for run in self.runs}
        self.has_seeds = len(self.runs) > len(self.models)
        self.shows_baseline = any(run.is_baseline for run in self.runs)
        """Whether the brain baseline was also given as a model of its own."""
        self.one_run = "seed" if self.has_seeds else "model"
        """What a caption calls a single run."""

    @classmethod
    def read(
        cls,
        paths: Iterable[Path],
        emergence_nats: float | None = None,
        requests: Collection[str] = (),
        names: Sequence[str] = (),
    ) -> Self:
        folders = {path.expanduser().resolve(): Run(path.expanduser()) for path in paths}
        for folder in folders.values():
            # Refuses a folder that is no run, before the slow reading of any other.
            folder.record()
        return cls([RunResults(folder) for folder in folders.values()], emergence_nats, requests, names)

    def jobs(self, pattern: str) -> list[str]:
        """The names of the jobs that match a glob pattern, and that any run has results of."""
        return sorted({job for run in self.runs for job in run.jobs if fnmatchcase(job, pattern)})

    def final(self, *jobs: str) -> list[StoredResult]:
        """The jobs' last results, taken at one checkpoint for each model so that no mean mixes steps.

        That checkpoint is the latest of those that the most of the model's seeds and jobs have reached.
        """
        results = []
        for runs in self.models.values():
            curves = [run.jobs[job] for run in runs for job in jobs if job in run.jobs]
            times_reached = Counter(chain.from_iterable(curves))
            if times_reached:
                step = max(times_reached, key=lambda step: (times_reached[step], step or 0))
                results += [curve[step] for curve in curves if step in curve]
        return results

    def get_comparable_metrics(self, run: RunResults, names: Collection[str]) -> pd.DataFrame:
        """Return the run's rows of these metrics, each up to the step at which `final` takes its job's result."""
        rows = run.metrics[run.metrics["metric"].isin(names)]
        last_steps = {name: self._last_steps.get((run.label, name), -1) for name in names}
        return rows[rows["step"] <= rows["metric"].map(last_steps).astype(int)]

    def get_last_steps(self, run_labels: Iterable[str], names: Iterable[str]) -> list[int | None]:
        """Return, for each pair of a run and a metric, the step at which `final` takes the metric's job."""
        return [self._last_steps.get(key) for key in zip(run_labels, names, strict=True)]

    @cached_property
    def _last_steps(self) -> dict[tuple[str, str], int | None]:
        return {
            (stored.run.label, name): stored.step for stored in self.final_results for name in stored.record["metrics"]
        }

    @cached_property
    def final_results(self) -> list[StoredResult]:
        """The results of `final` for each job, without the baselines."""
        return [stored for job in self.jobs("*") for stored in self.final(job) if stored.step is not None]

    @cached_property
    def at_last_checkpoint(self) -> str:
        """The step of the last values, for a caption. A pretrained model has no steps."""
        steps = {stored.step for stored in self.final_results if stored.run.has_steps}
        if len(steps) > 1:
            return ", at the last step that a model's seeds share (see the notes)"
        return f", at step {steps.pop():,}" if steps else ""

    def side_by_side(self, rows: pd.DataFrame, texts: Iterable[str], by: list[str]) -> pd.DataFrame:
        """A table of the rows' texts, with a column for each model. A model's seeds share a cell."""
        seeds = {run.label: run.record["seed"] for run in self.runs if len(self.models[run.model]) > 1}
        cells = [
            f"seed {seeds[run]}: {text}".replace("\n", "\n    ") if run in seeds else text
            for run, text in zip(rows["run"], texts, strict=True)
        ]
        table = rows.assign(cell=cells).groupby([*by, MODEL], sort=False)["cell"].agg("\n".join).unstack()
        order = rows[by].drop_duplicates().set_index(by).index
        return table.reindex(index=order, columns=[model for model in self.models if model in table])

    def with_titles(self, table: pd.DataFrame) -> pd.DataFrame:
        """A table with the column `run`, as the page shows it: each run goes by its title, in the first column."""
        others = table.drop(columns=[MODEL, "run"], errors="ignore")
        return pd.concat([table["run"].map(self.titles).rename(MODEL), others], axis=1)

    def baseline(self, job: str) -> StoredResult | None:
        """The result of the probe's baseline model on this job, from the first run that has it."""
        return next(iter(self.final(f"{BASELINE}/{job}")), None)

    def series(self, names: Iterable[str]) -> pd.DataFrame:
        """The named metrics over training, with each row's model and run."""
        names = list(names)
        return stack(
            ({MODEL: run.model, "run": run.label}, run.metrics[run.metrics["metric"].isin(names)]) for run in self.runs
        )

    @cached_property
    def headline(self) -> list[str]:
        """The metrics that the probes name as their main findings."""
        names = []
        for run in self.runs:
            for by_step in run.jobs.values():
                results = list(by_step.values())
                # The first result counts too: a job that the battery did at the last step may have joined the light
                # set since, and only the results that were computed after that name its metrics.
                names += headline_metrics(results[-1].record) + headline_metrics(results[0].record)
        return list(dict.fromkeys(names))

    @cached_property
    def training_metrics(self) -> dict[str, str]:
        """The main metrics of the runs' training tasks, each with its axis label."""
        return {name: label for run in self.runs for name, label in kind_of(run.config).charts.items()}

    @cached_property
    def time(self) -> str:
        """The column to chart against: hours of audio, unless a run is of another tool's checkpoints, which lack it."""
        known = (run.metrics["audio_hours"].notna().all() for run in self.runs if run.metrics["step"].nunique() > 1)
        return "audio_hours" if all(known) else "step"


def once_per_study(compute: Callable[[Study], _Value]) -> Callable[[Study], _Value]:
    """Keep a slow function's value with the study, for the exhibits that need it. Callers must not change it."""

    @wraps(compute)
    def kept(study: Study) -> _Value:
        if compute not in study.computed:
            study.computed[compute] = compute(study)
        return study.computed[compute]

    return kept


def headline_metrics(record: dict[str, Any]) -> list[str]:
    """The metrics of one result that its probe names as main findings."""
    return [name for pattern in record["headline"] for name in record["metrics"] if fnmatchcase(name, pattern)]


def stack(parts: Iterable[tuple[dict[str, Any], pd.DataFrame]]) -> pd.DataFrame:
    """Concatenate (labels, table) pairs. Each table gets its labels as its first columns."""
    tables = [table.assign(**labels)[[*labels, *table.columns]] for labels, table in parts]
    # An empty table would change the columns' types. One is kept if all are empty, for the columns' names.
    filled = [table for table in tables if len(table)] or tables[:1]
    return pd.concat(filled, ignore_index=True) if filled else pd.DataFrame()
