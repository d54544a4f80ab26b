"""Speed and memory of `prepare` and of the loader, on simulated audio: python -m benchmarks.data [--files N]"""

import argparse
import io
import multiprocessing
import os
import tarfile
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import scipy.signal
import soundfile
import soxr
import webdataset
from rich.table import Table

from ostinato.audio import SAMPLE_RATE, standardize
from ostinato.cli import main as ostinato
from ostinato.console import console
from ostinato.datamodules.datamodule import ShardsDataModule
from ostinato.datamodules.index import CLIP
from ostinato.datamodules.sampler import Sampler, share
from ostinato.datamodules.settings import DataSettings

DISTINCT_FILES = 12


def simulate(
    folder: Path, files: int, rate: int, channels: int, shortest: float, longest: float, suffix: str = "flac"
) -> float:
    """Files of low-passed noise, which compresses about as speech and music do. Returns their seconds."""
    folder.mkdir()
    generator = np.random.default_rng(0)
    lengths = generator.uniform(shortest, longest, DISTINCT_FILES)
    for number in range(files):
        if number < DISTINCT_FILES:
            noise = generator.normal(0, 0.01, (int(lengths[number] * rate), channels))
            soundfile.write(folder / f"{number}.{suffix}", scipy.signal.lfilter([1], [1, -0.98], noise, axis=0), rate)
        else:
            os.link(folder / f"{number % DISTINCT_FILES}.{suffix}", folder / f"{number}.{suffix}")
    return float(np.resize(lengths, files).sum())


def prepare(source: Path, out: Path, workers: int = 1) -> None:
    with console.capture():
        ostinato(["prepare", "folder", str(source), "--out", str(out), "--workers", str(workers)])


def speed(work: Callable[[], float]) -> tuple[float, float]:
    """Audio-seconds per second of wall time, and per second of CPU time over all threads and worker processes."""

    def cpu_seconds() -> float:
        return time.process_time() + os.times().children_user + os.times().children_system

    wall, cpu = time.perf_counter(), cpu_seconds()
    seconds = work()
    return seconds / (time.perf_counter() - wall), seconds / (cpu_seconds() - cpu)


def prepare_speed(source: Path, seconds: float, workers: int) -> tuple[float, float]:
    def work() -> float:
        prepare(source, source.with_name(f"{source.name}-shards-{workers}"), workers)
        return seconds

    return speed(work)


def loader_speed(groups: Iterator[np.ndarray], seconds: float) -> tuple[float, float]:
    def work() -> float:
        end, samples = time.perf_counter() + seconds, 0
        while time.perf_counter() < end:
            samples += next(groups).size
        return samples / SAMPLE_RATE

    next(groups)
    return speed(work)


def our_groups(shards: Path) -> Iterator[np.ndarray]:
    """One worker, and one group a step, as on each of 64 GPUs."""
    module = ShardsDataModule(DataSettings(shards=str(shards), workers=1), seed=0)
    return (group.waveforms.numpy() for batch in module.loader(0, 64) for group in batch.groups)


def webdataset_groups(tars: Iterable[Path], suffix: str) -> Iterator[np.ndarray]:
    """The plain pipeline, with the fastest decoder, mix-down and resampler that we know. It is credited with all
    the audio that it decodes, and is spared shuffling, matching lengths and cropping.
    """

    def decode(sample: dict) -> np.ndarray:
        channels, rate = soundfile.read(io.BytesIO(sample[suffix]), dtype="float32", always_2d=True)
        mono = channels[:, 0] if channels.shape[1] == 1 else (channels[:, 0] + channels[:, 1]) / 2
        return standardize(mono if rate == SAMPLE_RATE else soxr.resample(mono, rate, SAMPLE_RATE))

    return iter(webdataset.WebDataset(sorted(map(str, tars)), shardshuffle=False).map(decode).repeat())


def resident_peak(work: Callable[[], object]) -> float:
    """The MB that the work adds, at its peak, to a fresh process that has done its imports. Linux only."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["ostinato.datamodules.datamodule", "ostinato.cli", "scipy.signal"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(_resident_peak, work).result()


def _resident_peak(work: Callable[[], object]) -> float:
    before = _status_megabytes("VmRSS")
    work()
    return _status_megabytes("VmHWM") - before


def _status_megabytes(field: str) -> float:
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1000


def read_a_pass(shards: Path) -> None:
    module = ShardsDataModule(DataSettings(shards=str(shards), batch_clips=4, workers=1), seed=0)
    for batch in module.loader(0, 1):
        if batch.number == module.sampler.epoch_batches:
            return


def sampling(clips: int) -> list[tuple[str, str]]:
    """At full size, on simulated lengths spread evenly over 2 to 20 s."""
    lengths = np.random.default_rng(0).integers(2 * SAMPLE_RATE, 20 * SAMPLE_RATE, clips).astype(np.uint32)
    starts = []
    for number in (100, 90_000):
        start = time.process_time()
        Sampler([lengths], 256, 4, 0).batch(number)
        starts.append(1000 * (time.process_time() - start))
    tracemalloc.start()
    sampler = Sampler([lengths], 256, 4, 0)
    batches = [sampler.batch(0)]
    megabytes = (tracemalloc.get_traced_memory()[1] + clips * CLIP.itemsize) / 1e6
    tracemalloc.stop()
    batches += [sampler.batch(number) for number in range(1, 100)]
    kept = np.array([[share(draws, rank, 64)[0].samples for rank in range(64)] for draws in batches])
    read = sum(int(lengths[draw.clips].sum()) for draws in batches for draw in draws)
    return [
        ("audio cropped away", f"{1 - 4 * kept.sum() / read:.2%}"),
        ("busiest of 64 ranks over the mean", f"{(kept.max(axis=1) / kept.mean(axis=1)).mean():.3f}"),
        ("first batch at 100 and at 90,000", f"{starts[0]:.0f} and {starts[1]:.0f} ms"),
        ("index and sampler, peak", f"{megabytes:.0f} MB"),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=120, help="files in each corpus; the large one has ten times this")
    parser.add_argument("--seconds", type=float, default=3, help="how long each loader is timed")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        speech, large, music = (Path(scratch, name) for name in ("speech", "large", "music"))
        simulate(speech, options.files, SAMPLE_RATE, 1, 8, 16)
        large_seconds = simulate(large, 10 * options.files, SAMPLE_RATE, 1, 8, 16)
        music_seconds = simulate(music, options.files, 44_100, 2, 29.9, 30)
        with tarfile.open(source_tar := Path(scratch, "music.tar"), "w", dereference=True) as archive:
            archive.add(music, "music")
        prepare(speech, Path(scratch, "warm-up"))

        shards = Path(scratch, "music-shards-1")
        speeds = {
            "prepare, 16 kHz mono FLAC, 1 worker (target 500)": prepare_speed(large, large_seconds, 1),
            "prepare, 44.1 kHz stereo FLAC, 1 worker (target 500)": prepare_speed(music, music_seconds, 1),
            "prepare, 44.1 kHz stereo FLAC, 2 workers": prepare_speed(music, music_seconds, 2),
            "our loader, 1 worker (target 5,000)": (ours := loader_speed(our_groups(shards), options.seconds)),
        }
        peers = {
            "webdataset on the 44.1 kHz FLAC files (target 2x)": webdataset_groups([source_tar], "flac"),
            "webdataset on our shards": webdataset_groups(shards.glob("*.tar"), "wav"),
        }
        table = Table("audio-seconds per second, files cached", "wall", "CPU", "ours / this (wall, CPU)")
        for name, (wall, cpu) in speeds.items():
            table.add_row(name, f"{wall:,.0f}", f"{cpu:,.0f}")
        for name, groups in peers.items():
            wall, cpu = loader_speed(groups, options.seconds)
            table.add_row(name, f"{wall:,.0f}", f"{cpu:,.0f}", f"{ours[0] / wall:.1f}x, {ours[1] / cpu:.1f}x")
        console.print(table)

        table = Table(
            "peak resident MB beyond the imports", f"{options.files} files", f"{10 * options.files} files", "ratio"
        )
        outs = {source: source.with_suffix(".out") for source in (speech, large)}
        for name, works in {
            "prepare": [partial(prepare, source, out) for source, out in outs.items()],
            "a pass of the loader": [partial(read_a_pass, out) for out in outs.values()],
        }.items():
            small, tenfold = map(resident_peak, works)
            table.add_row(name, f"{small:.0f}", f"{tenfold:.0f}", f"{tenfold / small:.2f}")
        console.print(table)

    table = Table("sampling of simulated lengths", "100 hours", "1,000 hours")
    for (name, small_value), (_, large_value) in zip(sampling(33_000), sampling(330_000), strict=True):
        table.add_row(name, small_value, large_value)
    console.print(table)


if __name__ == "__main__":
    main()
