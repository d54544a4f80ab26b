"""The end of `fit` and `eval`: what was found, and where the files are."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import pandas as pd

from ostinato.config.schema import Config
from ostinato.console import console
from ostinato.files import atomic, digest
from ostinato.probes.jobs import Job
from ostinato.probes.structure.detection import OBSERVER_NAMES
from ostinato.reports import caveats
from ostinato.reports.figures import drawing
from ostinato.reports.figures.brain import estimates
from ostinato.reports.figures.structure.emergence import (
    describe_effect,
    describe_emergence,
    emerged,
    emergence_by_experiment,
)
from ostinato.reports.page import write_report
from ostinato.reports.study import RunResults, Study
from ostinato.runs.folder import Run
from ostinato.runs.results import BASELINE, PERMUTED, failures


def print_summary(run: Run, config: Config, jobs: Sequence[Job] = (), wandb_location: str | None = None) -> None:
    """Print the findings, and write the picture and the report. `jobs` are those that the command was asked for."""
    places: dict[str, Path | None] = {
        "Metrics": run.metrics_file,
        "Tables": run.results,
        "Checkpoints": run.checkpoints,
    }
    with _reporting_failure("summary"):
        study = Study([RunResults(run, config)])
        console.print(findings(study))
        with _reporting_failure("table of comparisons"):
            print_comparisons(study)
        for warning in caveats.warnings(study):
            console.print(f"Warning: {warning}")
        for note in caveats.notes(study):
            console.print(f"Note: {note}")
        _print_if_not_shown(study, jobs)
        with _reporting_failure("picture"):
            places["Picture"] = _draw_picture(study, run.path / "emergence.png")
        with _reporting_failure("report"):
            places["Report"] = write_report(study, run.path / "report")
    if failed := failures(run):
        console.print(
            f"{len(failed)} evaluations failed; see {failed[-1]}. `ostinato eval` with their settings tries them again."
        )
    for label, path in places.items():
        if path and path.exists():
            console.print(f"{label}: {path}")
    if wandb_location:
        console.print(f"W&B: {wandb_location}")


def _print_if_not_shown(study: Study, jobs: Sequence[Job]) -> None:
    """A command that was given other settings than the shown ones must still answer with its own values."""
    (run,) = study.runs
    asked = {(job.name, digest(job.settings)) for job in jobs}
    if names := [variant.name for variant in run.others if (variant.job, variant.settings_hash) in asked]:
        console.print("\nThe table above was computed with other settings. With this command's settings:")
        console.print(findings(Study([RunResults(run.folder, run.config)], requests=names)))
        console.print("To have these in metrics.csv, W&B and the report, give `ostinato eval` the settings and --show.")


def findings(study: Study) -> str:
    """One run's main metrics, as tables of plain text."""
    (run,) = study.runs
    others = (name for name in study.headline if not name.startswith(("structure/", BASELINE, PERMUTED)))
    names = [*study.training_metrics, *others]
    metrics = run.metrics[run.metrics["metric"].isin([*names, *study.headline])]
    curves = {str(name): rows.set_index("step")["value"] for name, rows in metrics.groupby("metric")}
    # The header covers the run's whole log, so that a value that stops earlier is labelled with its own step.
    first_step, last_step = run.metrics["step"].min(), run.metrics["step"].max()
    tables = [_metrics_table(study, names, curves, first_step, last_step)]
    tables += [_effects_table(study, curves, first_step, last_step), _format_observers_table(study)]
    if curves and run.has_steps:
        hours = run.metrics["audio_hours"].max()
        heard = "" if pd.isna(hours) else f", {hours:,.2f} hours of audio"
        steps = f"Step {last_step:,}" if first_step == last_step else f"Steps {first_step:,} to {last_step:,}"
        tables.insert(0, f"{steps}{heard}")
    return "".join(f"\n{table}\n" for table in tables if table)


def print_comparisons(study: Study) -> None:
    """Print the tests of the brain scores, against the controls and between models."""
    has_steps = {run.label: run.has_steps for run in study.runs}
    rows = [
        (
            study.titles[test.run] if len(study.runs) > 1 else "",
            f"{test.step:,}" if has_steps[test.run] else "",
            str(test.metric),
            str(test.against),
            estimates.describe_difference(test),
            estimates.describe_p(test.p),
            estimates.describe_p(test.p_corrected),
        )
        for test in cast(Iterable[Any], estimates.tests(study).itertuples())
    ]
    header = ("model", "step", "comparison", "against", "difference [95% interval]", "two-tailed p", "corrected p")
    if rows:
        console.print(f"{_aligned(header, rows)}\n")


def _metrics_table(
    study: Study, names: list[str], curves: dict[str, pd.Series], first_step: int, last_step: int
) -> str:
    rows = []
    for name in names:
        if (curve := curves.get(name)) is None:
            continue
        last = _label_step(_number(curve.iloc[-1]), curve.index[-1], last_step)
        controls = [_control_value(study, control, name, last_step) for control in (BASELINE, PERMUTED)]
        rows.append((name, _first_value(curve, 3, first_step), last, *controls))
    return _aligned(("metric", "first", "last", BASELINE, PERMUTED), rows)


def _effects_table(study: Study, curves: dict[str, pd.Series], first_step: int, last_step: int) -> str:
    rows = []
    for row in cast(Iterable[Any], emerged(study).itertuples()):
        name = f"structure/{row.ability}/effect"
        first = _first_value(curves[name], 2, first_step)
        last = _label_step(describe_effect(row), curves[name].index[-1], last_step)
        trials = "" if pd.isna(row.trials) else f"{row.trials:.0f}"
        emergence = describe_emergence(row) + ("; adaptation suffices" if row.detected and row.adaptation else "")
        rows.append((name, first, last, trials, emergence))
    header = ("effect (nats)", "first", "last [95% interval]", "trials", f"above {study.emergence_nats:g} nats")
    return _aligned(header, rows)


def _format_observers_table(study: Study) -> str:
    rows = [
        (row["ability"], *(_number(row[name], 2) for name in OBSERVER_NAMES), row["goes_beyond"])
        for _, row in emerged(study).dropna(subset=list(OBSERVER_NAMES)).iterrows()
    ]
    return _aligned(("observers on the same trials", *OBSERVER_NAMES, "the model goes beyond"), rows)


def _label_step(text: str, step: int | None, column_step: int) -> str:
    """Append a value's step unless it is `column_step`, which the table's header states. A baseline has no step."""
    return text if step is None or step == column_step else f"{text} (step {step:,})"


def _first_value(curve: pd.Series, digits: int, first_step: int) -> str:
    """Empty if the first value is also the last."""
    return _label_step(_number(curve.iloc[0], digits), curve.index[0], first_step) if len(curve) > 1 else ""


def _control_value(study: Study, control: str, metric: str, last_step: int) -> str:
    """The metric as the baseline model or the permuted weights score it. A noise ceiling is the same for any model."""
    probe_and_dataset = "/".join(metric.split("/")[:2])
    results = study.final(f"{control}/{probe_and_dataset}")
    if not results or "ceiling" in metric:
        return ""
    return _label_step(_number(results[0].value(f"{control}/{metric}")), results[0].step, last_step)


def _aligned(header: tuple[str, ...], rows: Sequence[tuple[str, ...]]) -> str:
    """A table without its empty columns. Unlike rich's, it never cuts a name short in a log or a narrow terminal."""
    columns = [column for column in zip(header, *rows, strict=True) if any(column[1:])]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    return "\n".join("  ".join(line).rstrip() for line in zip(*padded, strict=True))


def _number(value: float, digits: int = 3) -> str:
    return "no value" if pd.isna(value) else f"{value:z.{digits}f}"


def _draw_picture(study: Study, path: Path) -> Path | None:
    with drawing.style():
        if not ((exhibit := emergence_by_experiment(study)) and exhibit.figure):
            return None
        with atomic(path) as staged:
            staged.write_bytes(drawing.render(exhibit.figure, "png"))
    return path


@contextmanager
def _reporting_failure(what: str) -> Iterator[None]:
    """The results are on disk by now, and no failure to show them may fail the run."""
    try:
        yield
    except Exception as error:
        console.print(f"The results are saved, but there is no {what}: {error}")
