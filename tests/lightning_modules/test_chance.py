import pandas as pd
import pytest

from ostinato.config.schema import Config
from ostinato.lightning_modules.chance import chance_note


@pytest.mark.parametrize(
    ("loss_by_step", "expected_loss"),
    [
        # The first updates have a row each, and must not outweigh the rest.
        ({**dict.fromkeys(range(1, 10), 30.0), 10: 5.0, 50: 1.0, 60: 0.1}, None),
        ({100: 9.0, 199: 1.0, 200: 9.0}, None),
        ({100: 1.0, 199: 4.7, 200: 1.0}, 4.66),
        # Only 50 of the 200 updates in the first row lie in the window.
        ({200: 4.0, 250: 5.4}, 4.70),
        ({1: 4.6}, 4.60),
    ],
)
def test_each_row_counts_for_its_updates_in_the_window(loss_by_step, expected_loss):
    rows = [(step, "train/contrastive_loss", loss) for step, loss in loss_by_step.items()]
    rows += [(step, "train/chance_loss", 4.61) for step in loss_by_step]
    note = chance_note(pd.DataFrame(rows, columns=["step", "metric", "value"]), Config())
    assert note is None if expected_loss is None else f"loss of {expected_loss:.2f} is" in note
