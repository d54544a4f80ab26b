"""The verbs that show a run's results."""

import math
from pathlib import Path

from ostinato.errors import InputError
from ostinato.startup import importing

COLUMN_MILLIMETRES = {"single": 89, "double": 183}
MIN_MILLIMETRES, MAX_MILLIMETRES = 80, 400


def report(
    *runs: Path,
    out: Path | None = None,
    name: list[str] | None = None,
    pdf: bool = False,
    width: str = "",
    emergence_nats: float | None = None,
    variant: str = "",
    people: Path | None = None,
) -> None:
    """Write one HTML page on a run or a comparison, with each figure as SVG and the CSV behind it.

    Parameters
    ----------
    runs
        Folders that fit or eval wrote, finished or not.
    out
        The folder to write to; by default RUN/report for one run, and report for several.
    name
        Rename a model, as OLD=NEW, where OLD is its name or the name of its folder. Repeat --name for each model.
    pdf
        Also write each figure as a PDF.
    width
        Draw every figure at a journal's column width, with 7-point text: single (89 mm), double (183 mm) or a number
        of millimetres.
    emergence_nats
        The threshold of emergence, in place of the runs' structure.emergence_nats.
    variant
        Draw the results that were stored with other settings: a variant's name, or a setting such as trials=6 or
        method=1. Put commas between several.
    people
        A CSV or TSV table of people's results, to set the model against: condition, score and optionally error.
    """
    if not runs:
        raise InputError("Name at least one run, as in `ostinato report runs/demo-seed0`.")
    if emergence_nats is not None and not math.isfinite(emergence_nats):
        raise InputError(f"--emergence-nats is {emergence_nats}. Give a number, such as 0.5.")
    millimetres = _millimetres(width) if width else None
    out = (out or (runs[0] / "report" if len(runs) == 1 else Path("report"))).expanduser()
    if out.is_file():
        raise InputError(f"{out} is a file. Give a folder with --out.")

    with importing():
        from ostinato.console import console
        from ostinato.probes.structure.people import matched
        from ostinato.reports import caveats, closing
        from ostinato.reports.figures.structure.measured import conditions
        from ostinato.reports.page import write_report
        from ostinato.reports.study import Study

    study = Study.read(runs, emergence_nats, variant.replace(",", " ").split(), name or ())
    if people:
        study.people = matched(people.expanduser(), [condition.path for condition in conditions(study)])
    for model, members in study.models.items():
        console.print(f"{model}: {', '.join(run.label for run in members)}")
    closing.print_comparisons(study)
    for warning in caveats.warnings(study):
        console.print(f"Warning: {warning}")
    console.print(f"Report: {write_report(study, out, pdf, millimetres)}")


def _millimetres(width: str) -> float:
    try:
        millimetres = COLUMN_MILLIMETRES.get(width.lower()) or float(width.removesuffix("mm"))
    except ValueError:
        millimetres = math.nan
    if not MIN_MILLIMETRES <= millimetres <= MAX_MILLIMETRES:
        raise InputError(
            f"--width is '{width}'. Give single, double, or millimetres from {MIN_MILLIMETRES} to {MAX_MILLIMETRES}."
        )
    return millimetres


def sync(run: Path, /, *overrides: str, follow: bool = False, fresh: bool = False) -> None:
    """Publish a run's local results to W&B, in full.

    Parameters
    ----------
    run
        A folder that fit or eval wrote.
    overrides
        Settings as key=value, such as wandb.project=mine.
    follow
        Keep publishing until Ctrl-C: live charts from a login node while offline nodes train.
    fresh
        Start a new W&B run, rather than add to the one that this run was last published to.
    """
    from ostinato.config.loading import load_config
    from ostinato.reports.wandb import syncing
    from ostinato.runs.folder import Run

    folder = Run(run.expanduser())
    folder.record()
    syncing.sync(folder, load_config([folder.config_file.absolute()], overrides), follow, fresh)
