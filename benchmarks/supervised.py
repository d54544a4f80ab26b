"""A supervised training step beside a plain PyTorch one, and the loader's speed: python -m benchmarks.supervised

A step starts from unmixed waveforms at 20 kHz and ends with the weights updated. Both networks have their full size.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback

from benchmarks.measuring import describe_device
from ostinato.config.loading import load_config
from ostinato.datamodules import shards
from ostinato.datamodules.batches import Batch
from ostinato.datamodules.labelled.pairs import Pairs
from ostinato.hardware import FORMAT_NAMES, clock, pick_device, pick_dtype
from ostinato.lightning_modules.kinds import kind_of
from ostinato.lightning_modules.update_loop import UpdateLoop
from ostinato.models.cochlear.cochleagram import SAMPLE_RATE, SAMPLES
from ostinato.training.launch import find_layout, make_trainer
from tests.plain import supervised as plain

PARTS = ("cochcnn9", "cochresnet50", "loader")
CPU_PAIRS = {"cochcnn9": 32, "cochresnet50": 16}
GPU_PAIRS, WORDS = 32, 794
# The first step is not timed, and of the others the fastest counts.
STEPS = {"cpu": 3, "cuda": 20}
# As long as LibriSpeech's utterances and AudioSet's segments. The loader reads and checks each clip whole.
SPEECH_SECONDS, BACKGROUND_SECONDS, CLIPS = 12, 10, 256


class StepTimes(Callback):
    def __init__(self, read_clock: Callable[[], float]) -> None:
        self.read_clock, self.ends = read_clock, [read_clock()]

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        self.ends.append(self.read_clock())


def step(kind: str, device: torch.device, dtype: torch.dtype, read_clock: Callable[[], float]) -> None:
    pairs, steps = CPU_PAIRS[kind] if device.type == "cpu" else GPU_PAIRS, STEPS[device.type]
    speech, noise = 0.1 * torch.randn(2, pairs, SAMPLES)
    labels, snrs_db = torch.randint(WORDS, (pairs,)), 20 * torch.rand(pairs) - 10

    config = load_config(["word.yaml"], [f"model.kind={kind}", f"data.group_clips={pairs}", "trainer.devices=1"])
    module = UpdateLoop(kind_of(config).task_class()(config))
    group, times = Pairs(0, speech, noise, {"word": labels.numpy()}), StepTimes(read_clock)
    trainer = make_trainer(config.trainer, find_layout(config.trainer, device), device, dtype, [times], max_steps=steps)
    trainer.fit(module, (Batch(number, [module.prepare(group, number)]) for number in count()))
    del module, trainer

    # The peer runs second, so it too gains from the allocator's settings that our loop makes.
    peer, ends = plain.Training(plain.NETWORKS[kind](WORDS), 0.01, device, dtype), [read_clock()]
    for _ in range(steps):
        peer.step(*(values.to(device) for values in (speech, noise, snrs_db, labels)))
        ends.append(read_clock())
    ours, theirs = (1000 * np.diff(each)[1:].min() / pairs for each in (times.ends, ends))
    print(
        f"{kind}, {pairs} pairs in {FORMAT_NAMES[dtype]}: {ours:.1f} ms a pair, against {theirs:.1f} ms in plain "
        f"PyTorch ({theirs / ours:.2f}x)"
    )


def loader(scratch: Path) -> None:
    """In CPU time, from simulated shards that the system has cached."""
    generator = np.random.default_rng(0)
    for name, seconds in (("speech", SPEECH_SECONDS), ("background", BACKGROUND_SECONDS)):
        sounds = (generator.random(seconds * SAMPLE_RATE, np.float32) - 0.5 for _ in range(CLIPS))
        samples = ((sound, {"recording": f"{name}{n}", "speaker": str(n % 8)}) for n, sound in enumerate(sounds))
        clips = shards.write_shard(shards.shard_path(scratch / name, 0), samples, rate=SAMPLE_RATE)
        shards.write_manifest(scratch / name, clips, 1, {}, SAMPLE_RATE)
    folders = [f"data.shards={scratch / 'speech'}", f"data.background={scratch / 'background'}"]
    config = load_config(["speaker.yaml"], [*folders, "data.around_words=false", "model.width_scale=0.01"])
    data, module = kind_of(config).open_data(config), UpdateLoop(kind_of(config).task_class()(config))
    data.prepare_group = module.prepare
    batches, rates = iter(data.loader(0, 1)), []
    next(batches)
    for and_then in (lambda group: None, module.task.mixtures):
        started = time.process_time()
        for batch in islice(batches, 40):
            for group in batch.groups:
                and_then(group)
        rates.append(40 * config.data.batch_clips / (time.process_time() - started))
    print(f"The loader: {rates[0]:,.0f} pairs a second per core, or {rates[1]:,.0f} if that core also mixes them")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--device", type=pick_device, default="auto")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--cpu-time", action="store_true", help="time the steps in CPU time, on a busy machine")
    arguments = parser.parse_args()
    device = arguments.device
    print(describe_device(device))
    read_clock = time.process_time if arguments.cpu_time else partial(clock, device)
    for part in arguments.parts:
        if part == "loader":
            with tempfile.TemporaryDirectory() as scratch:
                loader(Path(scratch))
        else:
            step(part, device, pick_dtype(arguments.precision, device), read_clock)


if __name__ == "__main__":
    main()
