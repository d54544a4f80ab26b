"""Whether a model predicts any better than a guess."""

import numpy as np
import pandas as pd

from ostinato.config.schema import Config
from ostinato.lightning_modules.kinds import kind_of

# A loss that is not at least this far below a guess's, in nats, is at chance.
MARGIN_NATS = 0.02
# Single updates are noisy, so the loss is averaged over this many, or over the second half of a shorter run.
WINDOW_STEPS = 100


def is_at_chance(loss: float, chance_loss: float) -> bool:
    return loss > chance_loss - MARGIN_NATS


def _average_latest_steps(metrics: pd.DataFrame, steps: pd.Series) -> pd.Series:
    """Return each metric's mean over the window. A row is the mean of the updates since the previous of `steps`."""
    window_start = steps.max() - min(WINDOW_STEPS, steps.max() / 2)
    ends = np.unique(steps[steps > window_start])
    weights = metrics["step"].map(dict(zip(ends, np.diff(ends, prepend=window_start), strict=True))).dropna()
    names = metrics["metric"]
    return (metrics["value"] * weights).groupby(names).sum(min_count=1).div(weights.groupby(names).sum()).dropna()


def chance_note(metrics: pd.DataFrame, config: Config) -> str | None:
    """A sentence for the user if training is at chance in its latest steps. `metrics` is as in metrics.csv."""
    kind = kind_of(config)
    name = f"train/{kind.prediction_loss}"
    steps = metrics["step"][metrics["metric"] == name]
    if steps.empty:
        return None
    means = _average_latest_steps(metrics[metrics["metric"].isin([name, "train/chance_loss"])], steps)
    chance = means.get("train/chance_loss", kind.usual_chance_loss and kind.usual_chance_loss(config))
    if chance is None or name not in means or not is_at_chance(means[name], chance):
        return None
    return (
        f"At its last step, {steps.max():,}, training is at chance: its {kind.prediction_loss.replace('_', ' ')} of "
        f"{means[name]:.2f} is no better than a guess's {chance:.2f}. Don't read this checkpoint's scores as those of "
        "a trained model."
    )
