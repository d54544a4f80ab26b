"""A sound that no checkpoint could be evaluated on is refused before training."""

from pathlib import Path

import numpy as np
import pytest
import soundfile

from ostinato import audio
from ostinato.probes.transfer import gtzan

BRAIN = "brain.datasets=[lab.npz]"


@pytest.mark.parametrize(
    ("override", "seconds"),
    [
        (BRAIN, 121),
        (BRAIN, 0.01),
        (BRAIN, 10_800),
        ("transfer.folders=[sounds]", 10_800),
        ("structure.alphabets.mine=sounds", 10_800),
    ],
)
def test_a_dry_run_refuses_a_sound_of_the_wrong_length(fit, monkeypatch, override, seconds):
    generator = np.random.default_rng(0)
    names = [f"{kind}/{number}" for kind in "ab" for number in range(10)]
    for name in names:
        Path("sounds", name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(f"sounds/{name}.wav", generator.uniform(-0.5, 0.5, 4000), 16_000)
    soundfile.write("sounds/b/3.wav", generator.uniform(-0.5, 0.5, round(100 * seconds)), 100)
    np.savez("lab.npz", sounds=names, responses=generator.random((20, 4)), participant=1)
    decode = audio.decoding.decode

    def decode_only_a_little(*arguments):
        for number, block in enumerate(decode(*arguments)):
            assert number * audio.mixing.BLOCK_SECONDS < 700
            yield block

    monkeypatch.setattr(audio.decoding, "decode", decode_only_a_little)
    with pytest.raises(SystemExit, match=r"b/3\.wav " + (r"lasts 0\.010 s" if seconds < 1 else "is longer than")):
        fit("run", "--dry-run", override)


def test_a_long_gtzan_clip_is_not_taken_for_the_corrupt_one():
    soundfile.write("long.wav", np.zeros(12_100), 100)
    with pytest.raises(audio.WrongLength, match="limit of 120"):
        gtzan._decodes(Path("long.wav"))
