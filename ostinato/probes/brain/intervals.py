"""The 95% intervals of the scores, from the stored tables: over participants, or else over sounds."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from ostinato.probes.brain import resampling
from ostinato.probes.brain.datasets import ALL, Array
from ostinato.probes.brain.splits import make_splits
from ostinato.probes.confidence import critical_t

Tables = Mapping[str, pd.DataFrame]


def over_participants(scores: pd.Series) -> tuple[float, float]:
    """Student's t interval of the mean score. NaN with fewer than two participants."""
    if scores.count() < 2:
        return np.nan, np.nan
    half_width = critical_t(scores.count()) * scores.sem()
    return scores.mean() - half_width, scores.mean() + half_width


def of_components(tables: Tables, score: str = "r2") -> pd.DataFrame:
    """Each component's interval of `score` over sounds, as the columns `low` and `high`."""
    resampled = resampled_components(tables, score)
    sounds, stages = tables["predictions"]["sound"].nunique(), tables["stages"]["stage"].nunique()
    scores = tables["components"]
    gain = resampling.selection_gain(scores, score)
    ends = resampling.r2_interval(resampled.to_numpy(), scores["r2_paper"].to_numpy(), sounds, stages, gain)
    return pd.DataFrame(ends.T, resampled.columns, ["low", "high"])


def is_over_participants(tables: Tables) -> bool:
    """Whether a result's intervals and tests are over participants. Otherwise they are over sounds."""
    return "participants" in tables and tables["participants"]["participant"].nunique() > 1


def of_voxels(tables: Tables, score: str, roi: str = ALL) -> tuple[float, float]:
    """The interval of a voxel data set's score. NaN for a single participant whose score has no resamples."""
    if is_over_participants(tables):
        participants = tables["participants"]
        return over_participants(participants.loc[participants["roi"] == roi, score])
    if (resampled := resampled_participant(tables, score, roi)) is None:
        return np.nan, np.nan
    if score == "rsa":
        low, high = resampling.interval(resampled)
    else:
        scores = tables["rois"].set_index("roi").loc[roi]
        gain = resampling.selection_gain(scores, score)
        sounds, stages = len(tables["sounds"]), tables["stages"]["stage"].nunique()
        low, high = resampling.r2_interval(resampled, scores["r2_uncorrected_paper"], sounds, stages, gain)
    return low, high


def resampled_components(
    tables: Tables, score: str = "r2", resamples: int = resampling.INTERVAL_RESAMPLES
) -> pd.DataFrame:
    """Each component's `score`, r2 or r2_paper, in each resample of the sounds, as resamples x components."""
    scores = get_component_scores(tables, score)
    predicted, observed = component_responses(tables, list(scores.index), score.replace("r2", "predicted"))
    correlations = resampling.median_correlations(predicted, observed, resampling.draw(observed.shape[1], resamples))
    return pd.DataFrame(resampling.resampled_r2(scores.to_numpy(), correlations), columns=scores.index)


def get_component_scores(tables: Tables, score: str = "r2") -> pd.Series:
    """Return each component's `score`. Without the table `components`, it is the median over the stored splits."""
    if "components" in tables:
        return tables["components"].set_index("component")[score]
    rows = tables["split_predictions"].merge(tables["predictions"][["component", "sound", "observed"]])
    column = score.replace("r2", "predicted")
    correlations = rows.groupby(["component", "split"], sort=False)[[column, "observed"]].corr()[column]
    by_split = correlations.xs("observed", level=-1).fillna(0).clip(lower=0) ** 2
    return by_split.groupby("component", sort=False).median()


def component_responses(tables: Tables, components: list[str], column: str = "predicted") -> tuple[Array, Array]:
    """The predictions as splits x components x sounds, with NaN for training sounds, and the observed responses."""
    observed = tables["predictions"].pivot(index="component", columns="sound", values="observed").loc[components]
    held_out = tables["split_predictions"].pivot(index=["split", "component"], columns="sound", values=column)
    rows = pd.MultiIndex.from_product([held_out.index.unique("split"), components])
    predicted = held_out.reindex(index=rows, columns=observed.columns).to_numpy(float)
    return predicted.reshape(-1, *observed.shape), observed.to_numpy(float)


def resampled_participant(tables: Tables, score: str, roi: str = ALL) -> Array | None:
    """A single participant's score in each resample of the sounds, or None if the tables don't give that.

    Results stored by version 0.1.0 lack the table `sound_resamples`, so only their `rsa` can be resampled.
    """
    if score == "rsa":
        return _resampled_rsa(tables) if roi == ALL else None
    if "sound_resamples" not in tables or score not in (stored := tables["sound_resamples"]):
        return None
    resampled = stored.loc[stored["roi"] == roi, score].dropna()
    return resampled.to_numpy(float) if len(resampled) else None


def most_similar_stage(tables: Tables) -> str | None:
    """Of the stages whose RDM is stored, the one most like the participants'. None if no stage has a similarity."""
    stages = tables["stages"]
    is_stored = ("stage/" + stages["stage"]).isin(tables["rdms"].columns)
    best = stages[is_stored & (stages["roi"] == ALL)].dropna(subset="rsa").nlargest(1, "rsa")
    return next(iter(best["stage"]), None)


def _resampled_rsa(tables: Tables) -> Array | None:
    """With one participant, the stored mean RDM is that participant's own."""
    if (stage := most_similar_stage(tables)) is None:
        return None
    ranks = tables["rdms"][[f"roi/{ALL}", f"stage/{stage}"]].rank(pct=True).to_numpy(float)
    sounds = len(tables["sounds"])
    correlations = resampling.rdm_correlations(ranks[:, 0], ranks[:, 1], make_splits(sounds), resampling.draw(sounds))
    score = tables["rois"].set_index("roi").loc[ALL, "rsa"]
    return np.clip(resampling.recentred(score, np.median(correlations, axis=0)), -1, 1)
