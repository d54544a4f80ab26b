"""When each ability emerges, and how that relates to the complexity of patterns.

Each function takes one run's metrics: a table of `step`, `audio_hours`, `metric` and `value`.
"""

from math import inf, isnan, nan
from typing import NamedTuple

import pandas as pd

from ostinato.probes.structure.complexity import language_of_thought
from ostinato.probes.structure.experiments import PATTERNS
from ostinato.probes.structure.settings import StructureSettings
from ostinato.probes.structure.statistics import rank_correlation


class _Emergence(NamedTuple):
    """A row of the table that `emergence` returns."""

    ability: str
    effect: float
    effect_low: float
    effect_high: float
    detected: bool
    step: float
    audio_hours: float
    checkpoints: int
    last_undetected_step: float
    by_step: float
    by_audio_hours: float


def emergence(metrics: pd.DataFrame, minimum: float = StructureSettings.emergence_nats) -> pd.DataFrame:
    """One row per effect, such as `repeated_tones/cycle5`, with its last value and interval.

    `detected` says that the last interval lies above `minimum`. `by_step` and `by_audio_hours` are those of the first
    checkpoint from which every interval does. `last_undetected_step` is the measured checkpoint before that.

    `step` and `audio_hours` equal `by_step` and `by_audio_hours` if an earlier checkpoint was measured and did not
    pass. Otherwise they are NaN: an effect that was there when first measured may have emerged at any time before.
    """
    effects = metrics[metrics["metric"].str.fullmatch(r"structure/.*/effect(_low|_high)?")].sort_values("step")
    abilities = effects["metric"].str.extract("structure/(.*)/", expand=False)
    rows = [
        _emergence_of(str(ability), history, minimum)
        for ability, history in effects.groupby(abilities, sort=False)
        # A twin whose pattern goes on measures bias, not an ability.
        if not str(ability).endswith("/continued")
    ]
    return pd.DataFrame(rows, columns=list(_Emergence._fields))


def _emergence_of(ability: str, history: pd.DataFrame, minimum: float) -> _Emergence:
    mean, low, high = (f"structure/{ability}/effect{suffix}" for suffix in ("", "_low", "_high"))
    curve = history.pivot(index="step", columns="metric", values="value").reindex(columns=[mean, low, high])
    above = curve[low] > minimum
    above_from_here_on = above[::-1].cummin()[::-1]
    by_step = min(curve.index[above_from_here_on], default=nan)
    by_audio_hours = next(iter(history["audio_hours"][history["step"] == by_step]), nan)
    # A checkpoint with no value is neither above nor below.
    below_earlier = (curve[low] <= minimum) & (curve.index < by_step)
    last_undetected_step = max(curve.index[below_earlier], default=nan)
    is_timed = not isnan(last_undetected_step)
    last = curve.iloc[-1]
    return _Emergence(
        ability=ability,
        effect=last[mean],
        effect_low=last[low],
        effect_high=last[high],
        detected=not isnan(by_step),
        step=by_step if is_timed else nan,
        audio_hours=by_audio_hours if is_timed else nan,
        checkpoints=len(curve),
        last_undetected_step=last_undetected_step,
        by_step=by_step,
        by_audio_hours=by_audio_hours,
    )


def by_complexity(metrics: pd.DataFrame, minimum: float = StructureSettings.emergence_nats) -> pd.DataFrame:
    """The rows of `emergence` for the ten patterns, with `family` (such as algebraic), `pattern` and `complexity`."""
    table = emergence(metrics, minimum)
    names = table["ability"].astype(str).str.extract(rf"^(?P<family>.+)/(?P<pattern>{'|'.join(PATTERNS)})$")
    table = names.join(table).dropna(subset="pattern")
    table.insert(2, "complexity", [language_of_thought(PATTERNS[name].letters) for name in table["pattern"]])
    return table.sort_values(["family", "complexity", "pattern"], ignore_index=True)


def complexity_relation(metrics: pd.DataFrame, minimum: float = StructureSettings.emergence_nats) -> pd.DataFrame:
    """Spearman's correlation of complexity with the last `effect`, and with the step of `emergence`, by family.

    A pattern that never emerged ranks last, and one whose emergence wasn't timed is left out.
    `rho` is NaN with fewer than three patterns, or if all tie. `p` is two-sided, from permuting the patterns.
    """
    rows = []
    for family, part in by_complexity(metrics, minimum).groupby("family"):
        never_emerged = ~part["detected"].astype(bool) & (part["checkpoints"] > 1) & part["effect"].notna()
        measures = {"effect": part["effect"], "emergence": part["step"].mask(never_emerged, inf)}
        for measure, values in measures.items():
            complexity, values = part["complexity"][values.notna()], values.dropna()
            rows.append((family, measure, len(values), *rank_correlation(complexity, values)))
    return pd.DataFrame(rows, columns=["family", "measure", "patterns", "rho", "p"])
