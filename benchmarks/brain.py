"""The voxel analyses against scikit-learn, himalaya and rsatoolbox, on simulated voxels: python -m benchmarks.brain

Features are given: 13 stages of 768 units for 165 sounds. A whole analysis is 130 fits, one for each stage and split,
which cost alike. The peers would take many minutes, so they are timed on --peer-fits of those fits and scaled up.
"""

import argparse
import multiprocessing
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from rich.table import Table

from benchmarks.measuring import describe_device
from ostinato.console import console
from ostinato.hardware import pick_device
from ostinato.probes.brain.datasets import Voxels
from ostinato.probes.brain.dimensionality import stage_dimensionalities
from ostinato.probes.brain.encoding import VoxelEncoding
from ostinato.probes.brain.release import ROIS
from ostinato.probes.brain.rsa import CrossValidatedRsa
from ostinato.probes.brain.splits import Split, make_splits
from ostinato.probes.brain.voxels import VoxelAnalysis

SOUNDS, STAGES, UNITS, REPEATS = 165, 13, 768, 3
NH2015_VOXELS, B2021_VOXELS = 7_694, 26_792
PAPER_PENALTIES = 10.0 ** np.arange(49, -51, -1)
SPLITS = make_splits(SOUNDS)

# The cells of the printed table: work, time, peer / ours, check.
Row = tuple[str, str, str, str]


def simulate(voxels: int) -> tuple[list[np.ndarray], np.ndarray]:
    """Simulated stages, and responses that the middle stage drives.

    Neighbouring stages are correlated, and their eigenvalues span three decades, as in wav2vec2.
    """
    generator = np.random.default_rng(0)
    sources, stages = generator.standard_normal((SOUNDS, SOUNDS)), []
    for _ in range(STAGES):
        sources = 0.9 * sources + 0.44 * generator.standard_normal(sources.shape)
        units = sources / np.arange(1, SOUNDS + 1) ** 0.9 @ generator.standard_normal((SOUNDS, UNITS))
        stages.append(units.astype(np.float32))
    responses = generator.standard_normal((SOUNDS, voxels, REPEATS))
    for columns in np.array_split(np.arange(voxels), 32):
        signal = stages[STAGES // 2][:, :64] @ generator.standard_normal((64, len(columns)))
        responses[:, columns] += (0.7 * signal / signal.std(axis=0))[:, :, None]
    return stages, responses


def timed(work: Callable[[], Any], clock: Callable[[], float]) -> tuple[float, Any]:
    start = clock()
    result = work()
    return clock() - start, result


def scikit_learn(penalties: np.ndarray, units: np.ndarray, targets: np.ndarray, test: np.ndarray) -> np.ndarray:
    """The units are first rotated into the 83 dimensions that the training sounds span: the same fits, done faster."""
    from sklearn.linear_model import RidgeCV

    axes = np.linalg.svd(units, full_matrices=False)[2].T
    return RidgeCV(penalties, alpha_per_target=True).fit(units @ axes, targets).predict(test @ axes)


def himalaya(units: np.ndarray, targets: np.ndarray, test: np.ndarray, device: torch.device) -> np.ndarray:
    from himalaya.backend import set_backend
    from himalaya.kernel_ridge import KernelRidgeCV
    from sklearn.model_selection import KFold

    backend = set_backend("torch_cuda" if device.type == "cuda" else "numpy")
    model = KernelRidgeCV(PAPER_PENALTIES[::-1].copy(), cv=KFold(len(units)), fit_intercept=True, warn=False)
    return backend.to_numpy(model.fit(units, targets).predict(test))


def peer_fit(regress: Callable[..., np.ndarray], units: np.ndarray, responses: np.ndarray, split: Split) -> np.ndarray:
    """Corrected R2 for one stage and split, with the mean and the single scans fitted in one call."""

    def correlate(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        first, second = first - first.mean(axis=0), second - second.mean(axis=0)
        return np.nan_to_num((first * second).sum(axis=0) / np.sqrt((first**2).sum(axis=0) * (second**2).sum(axis=0)))

    def reliability(scans: np.ndarray, floor: float) -> np.ndarray:
        pairs = [correlate(scans[..., a], scans[..., b]) for a, b in combinations(range(REPEATS), 2)]
        r = np.median(pairs, axis=0).clip(min=0)
        return np.maximum(3 * r / (1 + 2 * r), floor)

    targets = np.concatenate([responses.mean(axis=2, keepdims=True), responses], axis=2)
    centred = units.astype(float) - units[split.train].mean(axis=0, dtype=float)
    with warnings.catch_warnings(action="ignore"):
        predicted = regress(
            centred[split.train], targets[split.train].reshape(len(split.train), -1), centred[split.test]
        )
        predicted = predicted.reshape(len(split.test), -1, 1 + REPEATS)
        r = correlate(predicted[..., 0], targets[split.test, :, 0]).clip(min=0)
        return r**2 / reliability(responses[split.train], 0.182) / reliability(predicted[..., 1:], 0.183)


def encoding_rows(options: argparse.Namespace, voxels: int) -> list[Row]:
    stages, responses = simulate(voxels)
    VoxelEncoding(responses[:, :100].copy(), SPLITS[:1]).score(stages[:1], options.device)
    ours, scores = timed(lambda: VoxelEncoding(responses, SPLITS).score(stages, options.device), options.clock)
    rows = [(f"Encoding, {voxels:,} voxels", f"{ours:.1f} s", "", "")]

    fits = [(index % len(SPLITS), (STAGES // 2 + index) % STAGES) for index in range(options.peer_fits)]
    spectrum = np.log10(np.linalg.svd(stages[0][SPLITS[0].train], compute_uv=False) ** 2)
    # The penalties that ostinato searches. The paper's others give the same fits.
    distinct = 10.0 ** np.arange(np.ceil(spectrum[0]) + 8, np.floor(spectrum[-1]) - 9, -1)
    few_voxels = max(1, round(voxels * options.himalaya_share))
    peers = {
        "RidgeCV, the paper's 100 penalties": (partial(scikit_learn, PAPER_PENALTIES), voxels),
        f"RidgeCV, only the {len(distinct)} that differ": (partial(scikit_learn, distinct), voxels),
        f"himalaya, 100 penalties, {few_voxels:,} voxels timed": (partial(himalaya, device=options.device), few_voxels),
    }
    for name, (regress, timed_voxels) in peers.items():
        # A first run on one voxel pays for the imports. The second measures the cost that doesn't grow with the voxels.
        for _ in range(2):
            overhead, _ = timed(partial(peer_fit, regress, stages[0], responses[:, :1], SPLITS[0]), options.clock)
        seconds, agreeing = [], []
        for split, stage in fits:
            work = partial(peer_fit, regress, stages[stage], responses[:, :timed_voxels], SPLITS[split])
            elapsed, corrected = timed(work, options.clock)
            seconds.append(overhead + (elapsed - overhead) * voxels / timed_voxels)
            agreeing.append(np.abs(corrected - scores.corrected[split, stage, :timed_voxels]) < 1e-6)
        total = min(seconds) * STAGES * len(SPLITS)
        rows.append((f"  {name}", f"{total:.0f} s", f"{total / ours:.1f}x", f"{np.mean(agreeing):.1%} within 1e-6"))
    return rows


def rsatoolbox_similarities(participants: list[np.ndarray], stages: list[np.ndarray]) -> np.ndarray:
    """Splits x (train, test) x stages x participants."""
    from rsatoolbox.data import Dataset
    from rsatoolbox.rdm import RDMs, calc_rdm, compare

    def matrices(patterns: list[np.ndarray], split: Split) -> list[RDMs]:
        halves: tuple[list, list] = ([], [])
        for pattern in patterns:
            train = pattern[split.train].astype(float)
            scores = (pattern - train.mean(axis=0)) / train.std(axis=0)
            for half, rows in zip(halves, split, strict=True):
                half.append(calc_rdm(Dataset(scores[rows]), method="correlation").dissimilarities[0])
        return [RDMs(np.array(half)) for half in halves]

    compared = partial(compare, method="spearman")
    return np.array([list(map(compared, matrices(stages, split), matrices(participants, split))) for split in SPLITS])


def rsa_rows(options: argparse.Namespace, voxels: int, participants: int) -> list[Row]:
    stages, responses = simulate(voxels)
    patterns = [np.ascontiguousarray(part) for part in np.array_split(responses.mean(axis=2), participants, axis=1)]

    def fastest(work: Callable[[], Any]) -> tuple[float, Any]:
        return min((timed(work, options.clock) for _ in range(3)), key=lambda timing: timing[0])

    brain_side, comparer = fastest(lambda: CrossValidatedRsa(patterns, SPLITS))
    model_side, similarities = fastest(lambda: comparer.score(stages, options.device))
    peer, expected = fastest(lambda: rsatoolbox_similarities(patterns, stages))
    ours, error = brain_side + model_side, np.abs(np.stack(similarities, axis=1) - expected).max()
    return [
        (
            f"RSA, {voxels:,} voxels, {participants} participants",
            f"{ours:.2f} s",
            "",
            f"{model_side:.2f} s a later model",
        ),
        ("  rsatoolbox, without the ceiling", f"{peer:.2f} s", f"{peer / ours:.1f}x", f"within {error:.0e}"),
    ]


def dimensionality_rows(options: argparse.Namespace) -> list[Row]:
    """It is computed at every checkpoint, so it should cost little beside the encoding."""
    stages, _ = simulate(32)
    activations = {str(index): units for index, units in enumerate(stages)}
    work = partial(stage_dimensionalities, activations, options.device)
    seconds = min(timed(work, options.clock)[0] for _ in range(3))
    return [(f"Dimensionality of {STAGES} stages", f"{seconds:.3f} s", "", "")]


def whole_job(voxels: int, device: torch.device, clock: Callable[[], float]) -> tuple[float, float]:
    """The seconds of both analyses with all their tables, and the peak resident GB of this process."""
    stages, responses = simulate(voxels)
    columns = np.arange(voxels)
    labels = pd.DataFrame({"voxel": columns, "participant": columns * 20 // voxels, "roi": np.resize(ROIS, voxels)})
    analysis = VoxelAnalysis(Voxels([str(sound) for sound in range(SOUNDS)], responses, labels), list(ROIS))
    seconds, _ = timed(lambda: analysis.evaluate({str(i): units for i, units in enumerate(stages)}, device), clock)
    return seconds, int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1e6


def scaling_rows(options: argparse.Namespace, voxels: int) -> list[Row]:
    """Whether time grows in proportion to the voxels. One split is enough, as all splits cost alike."""
    stages, responses = simulate(10 * voxels)
    seconds = []
    for part in (responses[:, :voxels].copy(), responses):
        seconds.append(timed(partial(VoxelEncoding(part, SPLITS[:1]).score, stages, options.device), options.clock)[0])
    label = f"Encoding on one split, {voxels:,} and {10 * voxels:,} voxels"
    return [(label, f"{seconds[0]:.1f} s, {seconds[1]:.1f} s", "", f"{seconds[1] / seconds[0]:.1f} times as long")]


def memory_rows(options: argparse.Namespace, voxels: int) -> list[Row]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        seconds, peak = pool.submit(whole_job, voxels, options.device, options.clock).result()
    return [(f"A whole job, {voxels:,} voxels", f"{seconds:.1f} s", "", f"{peak:.2f} GB peak resident")]


def main() -> None:
    parts: dict[str, Callable[[], list[Row]]] = {
        "encoding": lambda: encoding_rows(options, nh2015),
        "rsa": lambda: rsa_rows(options, nh2015, 8) + rsa_rows(options, b2021, 20),
        "dimensionality": lambda: dimensionality_rows(options),
        "memory": lambda: memory_rows(options, b2021),
        "scaling": lambda: scaling_rows(options, b2021),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=list(parts), default=["encoding", "rsa", "dimensionality"])
    parser.add_argument("--size", type=float, default=1.0, help="voxels, as a share of NH2015's and B2021's")
    parser.add_argument("--peer-fits", type=int, default=2, help="of 130; the fastest one is scaled up")
    parser.add_argument("--himalaya-share", type=float, default=0.1, help="of the voxels, timed and scaled up")
    parser.add_argument("--device", type=pick_device, default="cpu")
    parser.add_argument(
        "--cpu-time", dest="clock", action="store_const", const=time.process_time, default=time.perf_counter
    )
    options = parser.parse_args()
    nh2015, b2021 = (round(options.size * voxels) for voxels in (NH2015_VOXELS, B2021_VOXELS))

    title = f"Simulated voxels, {describe_device(options.device)}, {options.clock.__name__}"
    table = Table("work", "time", "peer / ours", "check", title=title)
    for part in options.parts:
        for row in parts[part]():
            table.add_row(*row)
    console.print(table)


if __name__ == "__main__":
    main()
