"""The algebraic patterns: how their effects depend on complexity, and how well a layer decodes their deviants."""

import math

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ostinato.probes.structure import emergence as rule
from ostinato.probes.structure.complexity import language_of_thought
from ostinato.probes.structure.experiments import PATTERNS
from ostinato.reports.figures import dots, drawing
from ostinato.reports.figures.drawing import LIMIT, legend, looks, panels
from ostinato.reports.figures.exhibit import Exhibit
from ostinato.reports.figures.lines import TIME_LABELS, time_axis
from ostinato.reports.figures.structure.measured import BOUNDS, D_PRIME, conditions, for_each_run, last_d_primes
from ostinato.reports.study import MODEL, Study, stack

COMPLEXITY_LABEL = "Pattern (complexity)"
COMPLEXITY_CAPTION = "Patterns are sorted by complexity, which is the length of their shortest description."


def complexity(study: Study) -> Exhibit | None:
    if len(patterns := _patterns(study)) < 2:
        return None
    data = for_each_run(study, rule.by_complexity, patterns).astype({"step": float, "audio_hours": float})
    # Each family has a panel of its effects, and one of its times of emergence if any was timed.
    views = [(family, "effect") for family in data["family"].unique()]
    views += [(family, study.time) for family in data.loc[data[study.time].notna(), "family"].unique()]
    figure, grid, rows = _pattern_panels(data, [family for family, _ in views], "", [column for _, column in views])
    marks = dots.model_marks(study, data)
    for axes, (family, column) in zip(grid, views, strict=True):
        own = rows[rows["family"] == family]
        own = own.rename(columns=BOUNDS) if column == "effect" else own.assign(value=own[column])
        dots.draw(axes, own, "label", marks, list(rows["label"].unique()))
        axes.set_xlabel("Effect (nats)" if column == "effect" else f"{TIME_LABELS[column]}\nat emergence")
        if column != "effect":
            time_axis(axes, data[column], beside=1.2 / drawing.width_of(figure))
    legend(figure, marks)
    caption = f"{COMPLEXITY_CAPTION} A mark is one {study.one_run}, and its bar is the 95% interval over trials."
    if data[study.time].notna().any():
        caption += " A pattern has a time of emergence only if an earlier checkpoint did not detect its break."
    return Exhibit("Effect against complexity", f"{caption} {_spelled_out(rows)}", data, figure)


def d_prime_by_complexity(study: Study) -> Exhibit | None:
    data = last_d_primes(study, _patterns(study))
    if data["condition"].nunique() < 2:
        return None
    data[["family", "pattern"]] = data.pop("condition").str.rsplit("/", n=1, expand=True)
    data["complexity"] = [language_of_thought(PATTERNS[name].letters) for name in data["pattern"]]
    families, marks = list(data["family"].unique()), dots.model_marks(study, data)
    figure, grid, rows = _pattern_panels(data, families, "d' of a single deviant", True)
    for axes, family in zip(grid, families, strict=True):
        own = rows[rows["family"] == family].rename(columns={"d_prime": "value"})
        dots.draw(axes, own, "label", marks, list(rows["label"].unique()))
        axes.axvline(0, **LIMIT)
    legend(figure, marks)
    caption = f"{COMPLEXITY_CAPTION} A mark is one {study.one_run}. {D_PRIME}"
    return Exhibit("d' against complexity", caption, data, figure)


def _pattern_panels(
    data: pd.DataFrame, titles: list[str], xlabel: str, sharex: drawing.Sharing
) -> tuple[Figure, list[Axes], pd.DataFrame]:
    """Panels with a row for each pattern, and the data in order of complexity with the rows' `label`."""
    rows = data.sort_values("pattern", key=lambda names: names.map(list(PATTERNS).index), kind="stable")
    rows = rows.assign(label=[f"{row.pattern} ({row.complexity})" for row in rows.itertuples()])
    height = 0.3 + dots.panel_inches([part for _, part in rows.groupby("family")], "label")
    figure, grid = panels(titles, xlabel, COMPLEXITY_LABEL, 4, (2.1, height), 1.8, sharex, True, fixed_height=True)
    return figure, grid, rows


def _spelled_out(rows: pd.DataFrame) -> str:
    return f"The patterns: {', '.join(f'{name} is {PATTERNS[name].letters}' for name in rows['pattern'].unique())}."


def complexity_correlations(study: Study) -> Exhibit | None:
    if len(patterns := _patterns(study)) < 3:
        return None
    data = for_each_run(study, rule.complexity_relation, patterns)
    caption = (
        "Spearman's correlation (rho) of the patterns' complexity with their effect, and with their time of emergence. "
        "A pattern that never emerged counts as the latest. One that was detected from the start is left out."
    )
    data = data[data["patterns"] > 0]
    return Exhibit("Correlations with complexity", caption, data, shown=study.with_titles(data))


def decoding(study: Study) -> Exhibit | None:
    data = stack(
        (stored.origin | {"alphabet": "/".join(job.split("/")[2:-1]) or "tones"}, stored.table("decoding"))
        for job in study.jobs("structure/decoding/*")
        for stored in study.final(job)
    )
    if data.empty:
        return None
    groups = list(data.groupby(["alphabet", MODEL], sort=False))
    titles = [f"{model}: {alphabet}" for (alphabet, model), _ in groups]
    figure, grid = panels(titles, "Transformer layer (0 is its input)", "Accuracy (share correct)", sharey=True)
    patterns = looks(PATTERNS, ordered=True)
    for axes, (_, rows) in zip(grid, groups, strict=True):
        means = rows.pivot_table(index="layer", columns="pattern", values="accuracy")
        for pattern, look in patterns.items():
            axes.plot(means[pattern], markersize=3 * drawing.scale(), linewidth=drawing.scale(), **look)
        axes.axhline(0.5, **LIMIT)
        # On a fixed scale, noise around chance doesn't fill the panel.
        axes.set_ylim(min(0.4, data["accuracy"].min()) - 0.02, 1.02)
        axes.locator_params(axis="x", integer=True)
    legend(figure, patterns | {"chance": LIMIT})
    # Half of the sequences are for the test, and the patterns share those equally.
    test_sequences = min(run.config.structure.decoding_sequences for run in study.runs) // 2 // len(PATTERNS)
    if "accuracy_paper" in data:
        test_sequences *= 2
        design = "Each ending is both a deviant and a standard, so the last few sounds alone give chance."
    else:
        design = "These results are by an older method, in which the last few sounds alone can give a high accuracy."
    caption = (
        "How well a classifier on each layer tells a sound that breaks a pattern from the same sound where it doesn't. "
        f"{design} Lighter lines are more complex patterns. Each accuracy has a standard error of up to "
        f"{0.5 / math.sqrt(test_sequences):.2f}, from {test_sequences} test sequences."
        + (" Lines are means over seeds." if study.has_seeds else "")
    )
    return Exhibit("Decoding by layer", caption, data, figure)


def _patterns(study: Study) -> list[str]:
    """The paths of the measured conditions that are one of the algebraic patterns, without gaps or switches."""
    return [each.path for each in conditions(study) if each.is_plain and each.path.rpartition("/")[2] in PATTERNS]
