"""How well a model predicts each of the six fMRI response components."""

import numpy as np
import pandas as pd
import torch

from ostinato.models.base import Activations
from ostinato.probes.brain import resampling, selection
from ostinato.probes.brain.datasets import Array, Components
from ostinato.probes.brain.dimensionality import stage_dimensionalities
from ostinato.probes.brain.encoding import predict
from ostinato.probes.brain.splits import Split, among_all_sounds, make_splits
from ostinato.probes.brain.summaries import summarise_components
from ostinato.probes.brain.tables import long_table
from ostinato.probes.jobs import Result


def evaluate(data: Components, activations: Activations, device: torch.device) -> Result:
    """The metrics' names lack the prefix brain/DATASET/, as in r2/speech."""
    stages, splits = list(activations), make_splits(len(data.sounds))
    r2, predictions, training_choice = predict(list(activations.values()), data.responses, splits, device)
    chosen = selection.select_on_other_splits(r2)
    times_chosen = np.array([(chosen.stages == stage).sum(axis=0) for stage in range(len(stages))])
    best_stages, _ = selection.best_stage(times_chosen)
    by_stage = selection.capped_median(r2)

    summary = pd.DataFrame(
        {
            "component": data.names,
            "r2": selection.nested_score(r2, training_choice),
            "r2_paper": chosen.scores.mean(axis=0),
            "best_stage": np.array(stages)[best_stages],
            "best_stage_position": selection.position(best_stages, len(stages)),
        }
    )
    metrics = {f"stage/{stage}/r2": scores.mean() for stage, scores in zip(stages, by_stage, strict=True)}
    metrics |= stage_dimensionalities(activations, device)

    low, high = _stage_intervals(data, splits, predictions, by_stage)
    tables = {
        "components": summary,
        "stages": long_table({"stage": stages, "component": data.names}, r2=by_stage, r2_low=low, r2_high=high),
        "draws": long_table(
            {"draw": range(selection.DRAWS), "component": data.names},
            stage=np.array(stages)[chosen.stages],
            r2_paper=chosen.scores,
        ),
    }
    at_best_stage = predictions[:, best_stages, np.arange(len(data.names))]
    nested = np.take_along_axis(predictions, training_choice[:, None, :, None], axis=1)[:, 0]
    tables |= _prediction_tables(data, splits, predicted=nested, predicted_paper=at_best_stage)
    metrics = summarise_components(tables, "r2") | summarise_components(tables, "r2_paper") | metrics
    return Result(metrics, tables)


def _stage_intervals(data: Components, splits: list[Split], predictions: Array, by_stage: Array) -> Array:
    """(low, high) x stages x components. A report can't compute these: only the best stage's predictions are stored."""
    resamples = resampling.draw(len(data.sounds))
    correlations = [
        resampling.median_correlations(among_all_sounds(of_stage, splits), data.responses.T, resamples)
        for of_stage in predictions.swapaxes(0, 1)
    ]
    resampled = resampling.resampled_r2(by_stage, np.stack(correlations, axis=1))
    return resampling.r2_interval(resampled, by_stage, len(data.sounds), stages=1)


def _prediction_tables(data: Components, splits: list[Split], **predictions: Array) -> dict[str, pd.DataFrame]:
    """Each keyword names a column, and gives its values as splits x components x test sounds."""
    held_out = {column: among_all_sounds(values, splits) for column, values in predictions.items()}
    means = {column: np.ma.masked_invalid(values).mean(axis=0).filled(np.nan) for column, values in held_out.items()}
    axes = {"component": data.names, "sound": data.sounds}
    by_split = long_table({"split": range(len(splits)), **axes}, **held_out)
    return {
        "predictions": long_table(axes, category=np.array(data.categories), observed=data.responses.T, **means),
        "split_predictions": by_split.dropna().astype(dict.fromkeys(held_out, np.float32)).reset_index(drop=True),
    }
