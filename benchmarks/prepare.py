"""`prepare` as a whole process, beside another version of it: python -m benchmarks.prepare CLONE [FOLDER ...]

Both versions get the same simulated corpora, and then each FOLDER of real sound. The best of three runs counts.
It takes a quarter of an hour on two cores, and 3 GB of temporary files.
"""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

from benchmarks.data import simulate
from benchmarks.verbs import seconds

RUNS = 3
# Files, rate, channels, shortest and longest seconds, suffix.
CORPORA = {
    "FLAC, 16 kHz mono, 3,000 files of 8 to 16 s": (3000, 16_000, 1, 8, 16, "flac"),
    "FLAC, 44.1 kHz stereo, 100 files of 30 s": (100, 44_100, 2, 30, 30, "flac"),
    "FLAC, 44.1 kHz stereo, 3,000 files of 30 s": (3000, 44_100, 2, 30, 30, "flac"),
    "FLAC, 44.1 kHz stereo, 5,000 files of 3 s": (5000, 44_100, 2, 3, 3, "flac"),
    "WAV, 16 kHz mono, 20,000 files of 3 s": (20_000, 16_000, 1, 3, 3, "wav"),
    "WAV, 44.1 kHz stereo, 1,000 files of 30 s": (1000, 44_100, 2, 30, 30, "wav"),
    "MP3, 44.1 kHz stereo, 500 files of 30 s": (500, 44_100, 2, 30, 30, "mp3"),
}


def wall_and_cpu_seconds(clone: Path, source: Path, scratch: Path) -> tuple[float, float]:
    before = os.times()
    wall = seconds(scratch, clone / "cli.py", "prepare", "folder", source, "--out", "shards")
    after = os.times()
    shutil.rmtree(scratch / "shards")
    return wall, after.children_user + after.children_system - before.children_user - before.children_system


def compare(label: str, source: Path, other: Path, scratch: Path) -> None:
    clones = [Path(__file__).parents[1], other]
    runs = [[wall_and_cpu_seconds(clone, source, scratch) for clone in clones] for _ in range(RUNS)]
    (wall, cpu), (other_wall, other_cpu) = map(min, zip(*runs, strict=True))
    print(
        f"| {label} | {wall:.1f} | {other_wall:.1f} | {other_wall / wall:.2f}x | {other_cpu / cpu:.2f}x |", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path, help="a clone of the other version")
    parser.add_argument("folders", type=Path, nargs="*", help="folders of real sound")
    options = parser.parse_args()
    other = options.clone.resolve()
    print("| corpus | seconds | the other version | ratio | ratio of CPU time |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for label, shape in CORPORA.items():
            simulate(scratch / "sounds", *shape)
            compare(label, scratch / "sounds", other, scratch)
            shutil.rmtree(scratch / "sounds")
        for folder in options.folders:
            compare(str(folder), folder.resolve(), other, scratch)


if __name__ == "__main__":
    main()
