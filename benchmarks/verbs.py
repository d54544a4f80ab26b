"""Each verb as a whole process, on small and large simulated inputs: python -m benchmarks.verbs [--beside CLONE]

The first row is what any program pays to get transformers' wav2vec2. `download`, `submit` and `sync` wait for a server,
and are left out.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

from benchmarks import brain
from benchmarks.data import simulate

TINY, BASE = "long/checkpoints/step-000100", "base/checkpoints/step-000001"
PAPER = "--config paper.yaml data.shards=short-shards brain.data=null trainer.max_steps=1"
FLOOR = "from transformers import Wav2Vec2ForPreTraining"
# In order: later ones use what earlier ones wrote.
COMMANDS = {
    "--help": "--help",
    "fit, a mistyped key": "fit --config demo.yaml trainer.max_step=1",
    "prepare, 4 files of 30 s": "prepare folder few --out few-shards",
    "prepare, 100 files of 30 s": "prepare folder many --out many-shards",
    "prepare, 5,000 files of 3 s": "prepare folder short --out short-shards",
    "fit --dry-run, base model": f"fit --dry-run {PAPER}",
    "fit, base model, 1 step, no evaluation": f"fit {PAPER} data.batch_clips=4 data.validation_clips=4 "
    "evaluation.during_training=false run.dir=base",
    "fit, demo, 1 step": "fit --config demo.yaml trainer.max_steps=1 run.dir=brief",
    "fit, demo, 100 steps and 20 checkpoints": "fit --config demo.yaml trainer.max_steps=100 run.dir=long",
    "eval, 1 of the demo's checkpoints": f"eval {TINY} --out one",
    "eval, 20 that are done": "eval long",
    "eval, base model and baseline, 7,694 voxels": f"eval {BASE} --only brain brain.datasets=[lab.npz] --out voxels",
    "eval, demo's model, transfer on 1,000 clips": f"eval {TINY} --only transfer transfer.folders=[classes] --out read",
    "surprise, demo's model, 40 tones": f"surprise {TINY} 2.wav --events 2.tsv --out 2.csv",
    "surprise, demo's model, 1,200 tones": f"surprise {TINY} 60.wav --events 60.tsv --out 60.csv",
    "surprise, base model, 200 tones": f"surprise {BASE} 10.wav --events 10.tsv --out 10.csv",
    "stimuli, 1 condition": "stimuli repeated_tones/cycle5 --out cycle",
    "stimuli, 10 conditions": "stimuli algebraic --out algebraic",
    "complexity, 16 items": "complexity ABAAABBBBABBAAAB",
    "complexity, 20,000 utterances": "complexity phonemes.txt",
    "report, 1 small run": "report long --out report",
}


def simulate_inputs(folder: Path) -> None:
    generator = np.random.default_rng(0)
    for name, files, seconds in (("few", 4, 30), ("many", 100, 30), ("short", 5000, 3)):
        simulate(folder / name, files, 44_100, 2, seconds, seconds)

    def melody(path: str, seconds: int) -> np.ndarray:
        tones = generator.integers(1, 9, 20 * seconds)
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / path, 0.5 * np.sin(0.08 * np.cumsum(tones.repeat(800))), 16_000)
        return tones

    for seconds in (2, 10, 60):
        rows = [f"{place / 20}\t0.05\ttone{tone}\n" for place, tone in enumerate(melody(f"{seconds}.wav", seconds))]
        (folder / f"{seconds}.tsv").write_text("onset\tduration\ttrial_type\n" + "".join(rows))
    for number in range(1000):
        melody(f"classes/class{number % 10}/clip{number}.wav", 2)
    sounds = [f"sound{number}" for number in range(brain.SOUNDS)]
    for sound in sounds:
        melody(f"sounds/{sound}.wav", 2)
    responses = brain.simulate(brain.NH2015_VOXELS)[1]
    np.savez(folder / "lab.npz", sounds=sounds, responses=responses, participant=np.arange(brain.NH2015_VOXELS) % 8)
    utterances = generator.choice(["AA", "B", "D", "IY", "K", "S", "T", "UW"], (20_000, 100))
    (folder / "phonemes.txt").write_text("\n".join(map(" ".join, utterances)))


def seconds(folder: Path, *arguments: str | Path, fails: bool = False) -> float:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    if bool(done.returncode) != fails:
        sys.exit(f"{arguments}: {done.stderr}")
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beside", type=Path, help="a clone of another version, to time in turn with this one")
    other = parser.parse_args().beside
    clones = [Path(__file__).parents[1], *([other.resolve()] if other else [])]
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, str(number)) for number in range(len(clones))]
        for folder in folders:
            folder.mkdir()
            simulate_inputs(folder)
        print(f"| command | seconds |{' the other version |' if other else ''}\n{'|---' * (1 + len(clones))}|")
        print(f"| {FLOOR} | {min(seconds(folders[0], '-c', FLOOR) for _ in range(2)):.1f} |")
        for label, command in COMMANDS.items():
            arguments = [*command.split(), *(["wandb.mode=offline"] if command.startswith(("fit", "eval")) else [])]
            times = [
                seconds(folder, clone / "cli.py", *arguments, fails="mistyped" in label)
                for folder, clone in zip(folders, clones, strict=True)
            ]
            print(f"| {label} | {' | '.join(f'{each:.1f}' for each in times)} |", flush=True)


if __name__ == "__main__":
    main()
