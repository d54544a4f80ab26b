"""Surprise on `algebraic` trials of 80 tones, beside the authors' method, on a base model with random weights.

The authors' method runs the whole network once per element, in batches of 4, in float32. Every element costs it the
same, so it is timed on a sample of them. The error of the default precision means most on a trained model: --trained.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import soundfile
import torch
from transformers import Wav2Vec2Config, Wav2Vec2ForPreTraining

from benchmarks.measuring import describe_device, timed_warm
from ostinato.audio import SAMPLE_RATE
from ostinato.hardware import peak_bytes, pick_device, pick_dtype
from ostinato.models.inference import InferenceOptions
from ostinato.models.loading import load_model
from ostinato.models.stimulus import Stimulus
from ostinato.models.wav2vec2.model import Wav2Vec2
from ostinato.probes.structure import effects
from ostinato.probes.structure.protocols import Catalogue
from ostinato.probes.structure.settings import StructureSettings
from tests.plain.surprise import plain_surprise

LOAD_PEER = "import sys, transformers; transformers.Wav2Vec2ForPreTraining.from_pretrained(sys.argv[1])"


def time_whole_programs(model: Wav2Vec2, stimulus: Stimulus) -> tuple[float, float]:
    """Return the seconds of the `surprise` command on `stimulus`, and of a program that only loads the model."""

    def time_python(*arguments: str | Path) -> float:
        started = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        return time.perf_counter() - started

    with tempfile.TemporaryDirectory() as scratch:
        checkpoint, sound, events, output = (Path(scratch, name) for name in ("base", "a.wav", "a.csv", "out.csv"))
        model.save(checkpoint)
        soundfile.write(sound, stimulus.waveform, SAMPLE_RATE)
        onsets, offsets = np.transpose(stimulus.spans) / SAMPLE_RATE
        table = pd.DataFrame({"onset": onsets, "duration": offsets - onsets, "trial_type": stimulus.identities})
        table.to_csv(events, index=False)
        options = ["--events", events, "--out", output, "--device", model.device.type]
        command_seconds = time_python("-m", "ostinato", "surprise", checkpoint, sound, *options)
        return command_seconds, time_python("-c", LOAD_PEER, checkpoint)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, help="4, or 30 on a GPU")
    parser.add_argument("--peer-elements", type=int, default=40, help="elements to time the authors' method on")
    parser.add_argument("--memory-trials", type=int, help="enough to fill a batch: 12, or 90 on a GPU")
    parser.add_argument("--batch-frames", type=int)
    parser.add_argument("--trained", help="a trained checkpoint, such as the demo's, for the error of the precision")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, with one thread")
    arguments = parser.parse_args()
    device = pick_device(arguments.device)
    on_gpu = device.type == "cuda"
    arguments.trials = arguments.trials or (30 if on_gpu else 4)
    arguments.memory_trials = arguments.memory_trials or (90 if on_gpu else 12)
    timed = partial(timed_warm, device, cpu_time=arguments.cpu_time)

    torch.manual_seed(0)
    model = Wav2Vec2("base", Wav2Vec2ForPreTraining(Wav2Vec2Config())).to(device)
    protocols = Catalogue(StructureSettings(trials=max(arguments.trials, 3))).protocols("algebraic")
    protocol = protocols[-1]
    draws = list(enumerate(protocol.draws[: arguments.trials]))
    whole = [protocol.stimulus(draw.trials[0], number) for number, draw in draws]
    needed = [
        protocol.stimulus(draw.trials[0], n, effects.elements_to_score(draw, False)[draw.trials[0]])
        for n, draw in draws
    ]

    def some(count: int) -> Any:
        return replace(whole[0], wanted=np.isin(np.arange(80), np.linspace(0, 79, count).astype(int)))

    # Before the peer runs, since a process's peak never falls.
    peaks = {}
    for count in (arguments.memory_trials, 3 * arguments.memory_trials):
        last = (protocol.stimulus(protocol.draw(n).trials[0], n, np.arange(80) == 79) for n in range(count))
        model.surprise(last, InferenceOptions(batch_frames=arguments.batch_frames))
        peaks[count] = peak_bytes(device)

    sampled = some(arguments.peer_elements)
    plain_surprise(model, some(4), 100)
    seconds, expected = timed(lambda: plain_surprise(model, sampled, 100))
    peer = seconds * 80 / sampled.wanted.sum()

    default = str(pick_dtype("auto", device)).removeprefix("torch.")
    print(f"{describe_device(device)}, {arguments.trials} trials\n")
    print("| method | seconds per trial | speed | largest difference, nats |\n|---|---|---|---|")
    print(f"| whole network per element, float32 | {peer:.2f} | 1x | |")
    rows = [("float32", "32", whole), (default, "auto", whole), (f"{default}, effects alone", "auto", needed)]
    rows = rows[1:] if default == "float32" else rows
    for label, precision, stimuli in rows:
        how = InferenceOptions(precision, batch_frames=arguments.batch_frames)
        model.surprise([some(2)], how)
        seconds, scores = timed(lambda: model.surprise(stimuli, how))  # noqa: B023
        seconds /= len(stimuli)
        difference = np.nanmax(abs(scores[0].surprise - expected))
        print(f"| ostinato, {label} | {seconds:.2f} | {peer / seconds:.1f}x | {difference:.1e} |")

    command_seconds, peer_start_seconds = time_whole_programs(model, whole[0])
    print(
        f"\nThe whole command on one trial takes {command_seconds:.1f} s, and the authors' method with its start-up "
        f"{peer_start_seconds + peer:.1f} s ({(peer_start_seconds + peer) / command_seconds:.1f}x)."
    )
    print("\nPeak memory:", ", ".join(f"{peak / 1e9:.2f} GB with {count} trials" for count, peak in peaks.items()))

    if arguments.trained:
        trained = load_model(arguments.trained).to(device)
        stimuli = [p.stimulus(draw.trials[0], number) for p in protocols for number, draw in enumerate(p.draws[:3])]
        exact, fast = ([s.surprise for s in trained.surprise(stimuli, InferenceOptions(p))] for p in ("32", "auto"))
        error = abs(np.subtract(exact, fast))
        print(
            f"\n{default} beside float32 on {arguments.trained}, over {error.size} elements: "
            f"mean error {np.nanmean(error):.4f} nats, largest {np.nanmax(error):.4f}"
        )


if __name__ == "__main__":
    main()
