"""The causal model at base size, beside wav2vec2, and `features` beside transformers: python -m benchmarks.causal

All are at their default precision. Apart from wav2vec2-base-960h, the networks have random weights.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile
import torch
from transformers import Wav2Vec2Model

import ostinato
from benchmarks import training
from benchmarks.measuring import describe_device, timed_warm
from benchmarks.report import MEASURED
from ostinato.audio import SAMPLE_RATE, standardize
from ostinato.config.loading import load_config
from ostinato.hardware import FORMAT_NAMES, get_precision_name, pick_device, pick_dtype
from ostinato.lightning_modules.kinds import kind_of
from ostinato.lightning_modules.settings import ModelSettings
from ostinato.models.base import TrainableModel
from ostinato.models.inference import InferenceOptions
from ostinato.probes.structure.protocols import Catalogue
from ostinato.probes.structure.settings import StructureSettings
from tests.plain.surprise import plain_surprise

PARTS = ("trial", "training", "long", "features")
TRIALS, ELEMENTS, PEER_ELEMENTS = 30, 80, 20
PUBLISHED = "facebook/wav2vec2-base-960h"


def base_model(kind: str, device: torch.device) -> TrainableModel:
    config = load_config([], [f"model.kind={kind}"])
    task = kind_of(config).task_class()(config)
    return task.as_model(kind, task.network).to(device)


def trial(device: torch.device) -> None:
    protocol = Catalogue(StructureSettings(trials=TRIALS)).protocols("algebraic")[-1]
    stimuli = [protocol.stimulus(draw.trials[0], number) for number, draw in enumerate(protocol.draws)]
    masked, causal = base_model("wav2vec2", device), base_model("causal", device)
    # Every element costs the authors' method the same, so it is timed on some of them.
    sampled = replace(stimuli[0], wanted=np.arange(ELEMENTS) % (ELEMENTS // PEER_ELEMENTS) == 0)
    plain_surprise(masked, replace(sampled, wanted=np.arange(ELEMENTS) < 4), 100)
    peer = timed_warm(device, lambda: plain_surprise(masked, sampled, 100))[0] * ELEMENTS / PEER_ELEMENTS
    causal.surprise(stimuli[:1], InferenceOptions())
    together = timed_warm(device, lambda: causal.surprise(stimuli, InferenceOptions()))[0] / TRIALS
    alone = timed_warm(device, lambda: causal.surprise(stimuli[:1], InferenceOptions()))[0]
    print(f"A trial of 80 tones: the authors' method on wav2vec2 takes {peer:.1f} s.")
    print(f"  The causal model takes {together:.3f} s for each of {TRIALS} ({peer / together:.0f}x),", end=" ")
    print(f"and {alone:.3f} s for one alone ({peer / alone:.0f}x).")


def train(device: torch.device, scratch: Path) -> None:
    dtype = pick_dtype("auto", device)
    precision = get_precision_name(dtype)
    for seconds, clips, updates in ((5, 4, 8), (15, 8, 2)) if device.type == "cpu" else ((15, 256, 10),):
        speeds = {}
        for kind in ("wav2vec2", "causal"):
            job = training.Job(device, precision, ModelSettings(kind=kind), seconds, clips, 2, updates, scratch)
            speeds[kind] = training.apart(training.equal_clips, job, training.OURS).speed
        print(
            f"Training on {clips} clips of {seconds} s in {FORMAT_NAMES[dtype]}: wav2vec2 {speeds['wav2vec2']:.1f}, "
            f"causal {speeds['causal']:.1f} audio s/s ({speeds['causal'] / speeds['wav2vec2']:.2f}x)"
        )


def long_sounds(device: torch.device, scratch: Path) -> None:
    """The whole command, with its start-up, on stereo noise at 44.1 kHz."""
    base_model("causal", torch.device("cpu")).save(scratch / "causal")
    minute = np.random.default_rng(0).uniform(-0.3, 0.3, (60 * 44_100, 2))
    for minutes in (6, 60):
        with soundfile.SoundFile(scratch / "long.wav", "w", 44_100, 2) as file:
            for _ in range(minutes):
                file.write(minute)
        arguments = ["surprise", scratch / "causal", scratch / "long.wav", "--out", scratch / "long.csv"]
        started = time.perf_counter()
        printed = subprocess.check_output([sys.executable, "-c", MEASURED, *arguments, "--device", device.type])
        seconds, kilobytes = time.perf_counter() - started, int(printed.split()[-1])
        print(f"{minutes} minutes: {seconds:.1f} s ({60 * minutes / seconds:.0f}x real time), {kilobytes / 1e6:.2f} GB")


@torch.no_grad()
def features(device: torch.device) -> None:
    ours, peer = ostinato.load_model(PUBLISHED).to(device), Wav2Vec2Model.from_pretrained(PUBLISHED).to(device).eval()

    def stock(sound: np.ndarray) -> list[np.ndarray]:
        output = peer(torch.from_numpy(standardize(sound))[None].to(device), output_hidden_states=True)
        return [hidden[0].cpu().numpy() for hidden in output.hidden_states]

    for seconds, repeats in ((2, 5), (10, 3), (60, 1)):
        sound = np.random.default_rng(0).uniform(-0.3, 0.3, seconds * SAMPLE_RATE).astype(np.float32)
        methods = (lambda: stock(sound), lambda: ostinato.features(ours, sound, SAMPLE_RATE))  # noqa: B023
        (slow, expected), (fast, found) = (
            min((timed_warm(device, method) for _ in range(repeats)), key=lambda timed: timed[0]) for method in methods
        )
        error = np.abs(found["layer_12"] - expected[-1]).max()
        print(f"Features of {seconds} s: {fast:.2f} s against {slow:.2f} s ({slow / fast:.2f}x), within {error:.0e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--device", type=pick_device, default="auto")
    arguments = parser.parse_args()
    print(describe_device(arguments.device))
    with tempfile.TemporaryDirectory() as scratch:
        if "trial" in arguments.parts:
            trial(arguments.device)
        if "features" in arguments.parts:
            features(arguments.device)
        if "long" in arguments.parts:
            long_sounds(arguments.device, Path(scratch))
        if "training" in arguments.parts:
            train(arguments.device, Path(scratch))


if __name__ == "__main__":
    main()
