"""The second peer of the training benchmark: fairseq2's wav2vec2 "base", called as its pretraining recipe calls it.

fairseq2 pins torch, so this runs in an environment of its own, and may import only what needs nothing but torch. It
reads a job that `torch.save` wrote, and prints one line of JSON. On one device the recipe uses autocast too. fairseq2
offers no compiled wav2vec2, but always compiles part of the quantiser, which on a CPU takes a C++ compiler.
"""

import argparse
import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from fairseq2.models.transformer import NaiveSDPA, TorchSDPA, set_default_sdpa_factory
from fairseq2.models.wav2vec2 import Wav2Vec2Config, Wav2Vec2Model, create_wav2vec2_model
from fairseq2.nn import BatchLayout

from ostinato.hardware import PRECISIONS, clock, peak_bytes

FIRST_RATE = 5e-4 / 32_000
FRAME_STRIDE = 320


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "job",
        type=Path,
        help="a dict of device, precision, layers, layerdrop, threads, warm_up and timed; "
        "the last two are lists of updates, each a list of clips x samples tensors",
    )
    job = torch.load(parser.parse_args().job, weights_only=True)
    torch.set_num_threads(job["threads"])
    device = torch.device(job["device"])
    try:
        seconds = train(job, device)
    except torch.OutOfMemoryError:
        print(json.dumps({"out_of_memory": True}))
    else:
        versions = f"fairseq2 {version('fairseq2')}, torch {torch.__version__}"
        print(json.dumps({"seconds": seconds, "peak_bytes": peak_bytes(device), "versions": versions}))


def train(job: dict[str, Any], device: torch.device) -> float:
    """The seconds that the timed updates take."""
    torch.manual_seed(0)
    model = base_model(job, device)
    optimizer = torch.optim.AdamW(model.parameters(), FIRST_RATE, fused=True)
    scaler = torch.amp.GradScaler(device.type, init_scale=128, enabled=job["precision"] == "16")
    compile_quantiser(model, job, device)
    for updates, stance in ((job["warm_up"], "default"), (job["timed"], "fail_on_recompile")):
        with torch.compiler.set_stance(stance):
            start = clock(device)
            for batches in updates:
                for batch in batches:
                    waveforms = batch.to(device)
                    with autocast(job, device):
                        loss, output = model(waveforms, BatchLayout.of(waveforms))
                    scaler.scale(loss.aggregate / (output.num_targets * len(batches))).backward()
                scaler.unscale_(optimizer)
                torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                scaler.step(optimizer)
                scaler.update()
                optimizer.zero_grad()
    return clock(device) - start


def base_model(job: dict[str, Any], device: torch.device) -> Wav2Vec2Model:
    # With dropout on a CPU, the default attention computes in float32, and the plain one is faster in bfloat16.
    set_default_sdpa_factory(NaiveSDPA if (device.type, job["precision"]) == ("cpu", "bf16") else TorchSDPA)
    config = Wav2Vec2Config()
    config.encoder_config.num_encoder_layers = job["layers"]
    config.encoder_config.layer_drop_p = job["layerdrop"]
    config.encoder_config.first_pass_dropout_p = 0.1  # As in the recipe's base_960h.yaml.
    return create_wav2vec2_model(config).to(device)


def compile_quantiser(model: Wav2Vec2Model, job: dict[str, Any], device: torch.device) -> None:
    """The number of masked frames varies from step to step. Show fewer and more, so that no timed step compiles."""
    for clips, samples in sorted({batch.shape for batches in job["warm_up"] + job["timed"] for batch in batches}):
        for share in (0.2, 0.7):
            shape = (clips, round(share * samples / FRAME_STRIDE), model.quantizer.input_dim)
            with autocast(job, device):
                codes = model.quantizer(torch.randn(shape, device=device)).quantized_vectors
            codes.backward(torch.ones_like(codes))
    model.zero_grad()


def autocast(job: dict[str, Any], device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, PRECISIONS[job["precision"]], enabled=job["precision"] != "32")


if __name__ == "__main__":
    main()
