"""A sound that is too long is refused before a model is loaded. The model's folder here is empty, so loading fails."""

from pathlib import Path

import numpy as np
import pytest
import soundfile


@pytest.mark.parametrize(
    "command",
    [
        "eval model --only brain brain.datasets=[lab.npz]",
        "eval model transfer.folders=[classes] transfer.recording_pattern=.*",
        "eval model structure.alphabets.mine=classes/a",
        "features model sound0.wav long.wav --out features",
        "surprise model long.wav --events events.tsv --out surprise.csv",
    ],
)
def test_a_long_sound_is_refused_before_the_model_is_opened(command, cli):
    generator, names = np.random.default_rng(0), [*(f"sound{number}" for number in range(8)), "long"]
    for name in names:
        soundfile.write(f"{name}.wav", generator.uniform(-0.3, 0.3, 1000 * (601 if name == "long" else 1)), 1000)
        for label in "ab":
            Path("classes", label).mkdir(parents=True, exist_ok=True)
            Path("classes", label, f"{name}.wav").symlink_to(f"../../{name}.wav")
    np.savez("lab.npz", sounds=names, responses=generator.random((9, 4)), participant=1)
    Path("events.tsv").write_text("onset\tduration\ttrial_type\n0\t0.5\ta\n0.5\t0.5\tb\n")
    Path("model").mkdir()
    with pytest.raises(SystemExit, match=r"long\.wav .* (120|600) s"):
        cli(*command.split())
