"""The headline benchmarks in turn, each beside its peer: python -m benchmarks --clips FOLDER [--device cuda]"""

import argparse
import subprocess
import sys


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--clips", required=True, help="a folder of real sound files of mixed length")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--steps", default="0", help="training updates to time; by default 10")
    parser.add_argument("--fairseq2", help="the Python of an environment that has fairseq2")
    arguments = parser.parse_args()
    training = ["--clips", arguments.clips, "--steps", arguments.steps]
    training += ["--fairseq2", arguments.fairseq2] if arguments.fairseq2 else []
    commands = {"training": training, "surprise": [], "brain": [], "learning": [], "study": []}
    failed = []
    for name, options in commands.items():
        print(f"\n## {name}\n", flush=True)
        # Each starts with the device's memory free, and one that fails doesn't cost the others.
        command = [sys.executable, "-m", f"benchmarks.{name}", "--device", arguments.device, *options]
        if subprocess.run(command).returncode:
            failed.append(name)
    if failed:
        sys.exit(f"Failed, for the causes above: {', '.join(failed)}")


if __name__ == "__main__":
    main()
