"""`trainer.compile=true` through `fit`, on simulated clips of LibriSpeech's lengths.

Inductor needs a minute for each model, so by default one model is compiled with it, and the others with the tracing
stages alone. OSTINATO_TEST_COMPILED_BATCHES=200 uses Inductor throughout, for that many batches.
"""

import os
import re
from pathlib import Path

import numpy as np
import pytest

from benchmarks.gpu.workload import simulate_speech_lengths
from ostinato.datamodules.synthetic import write_generated

PROGRAM = Path(__file__).with_name("compiled_fit.py")
IS_EXTENDED = "OSTINATO_TEST_COMPILED_BATCHES" in os.environ
ONLY_EXTENDED = pytest.mark.skipif(not IS_EXTENDED, reason="OSTINATO_TEST_COMPILED_BATCHES is not set")
BATCH_COUNT = int(os.environ.get("OSTINATO_TEST_COMPILED_BATCHES", 8))
CAUSAL = ["model.kind=causal", "model.context_seconds=2"]


@pytest.fixture(scope="module")
def shards_directory(tmp_path_factory):
    directory, lengths = tmp_path_factory.mktemp("speech-lengths"), simulate_speech_lengths(4 * BATCH_COUNT + 8)

    def make_sample(index):
        return np.random.default_rng(index).uniform(-0.3, 0.3, lengths[index]), {"recording": str(index)}

    write_generated("simulated noise", directory, make_sample, len(lengths))
    return directory


@pytest.fixture
def run_compiled(start, shards_directory, tmp_path):
    """Return the program's output, and each rank's results."""

    def run(*overrides, backend="aot_eager", **environment):
        settings = [f"data.shards={shards_directory}", "data.batch_clips=4", "data.group_clips=1"]
        settings += ["trainer.compile=true", f"trainer.max_steps={BATCH_COUNT}", "evaluation.during_training=false"]
        environment |= {
            "TEST_COMPILE_BACKEND": "inductor" if IS_EXTENDED else backend,
            "XDG_CACHE_HOME": str(tmp_path / "cache"),
        }
        process = start("run", *settings, "checkpoints.digits=1", *overrides, program=PROGRAM, environment=environment)
        output, _ = process.communicate()
        assert process.returncode == 0, output
        print(output)
        return output, [line.split() for line in re.findall("RESULT (.*)", output)]

    return run


@pytest.mark.parametrize(
    ("overrides", "rank_count", "backend"),
    [
        pytest.param(["model.pre_norm=false"], 2, "aot_eager", id="wav2vec2 on 2 ranks"),
        pytest.param(CAUSAL, 1, "inductor", id="causal"),
        pytest.param(["model.pre_norm=true"], 1, "inductor", id="pre-norm wav2vec2", marks=ONLY_EXTENDED),
        pytest.param(CAUSAL, 2, "inductor", id="causal on 2 ranks", marks=ONLY_EXTENDED),
    ],
)
def test_compiled_code_equals_eager_code_without_recompiling(run_compiled, overrides, rank_count, backend):
    output, results = run_compiled(*overrides, f"trainer.devices={rank_count}", backend=backend)
    assert output.count("Kernels: compiled code") == 1
    assert len(results) == rank_count
    for compiled, graphs, row_counts, loss_error, gradient_error in results:
        assert (compiled, int(graphs)) == ("True", 3)
        assert int(row_counts) > BATCH_COUNT / 2
        assert float(loss_error) < 1e-6
        assert float(gradient_error) < 1e-5
    if backend == "inductor":
        assert len(list(Path("cache/ostinato/compiled").iterdir())) == 1


def test_all_ranks_train_eagerly_if_one_cannot_compile(run_compiled):
    output, results = run_compiled(*CAUSAL, "trainer.devices=2", TEST_FAILING_RANK="1")
    (line,) = re.findall("Kernels: .*", output)
    assert re.match(r"Kernels: eager code.*on rank 1, .*No C compiler was found", line)
    assert "Traceback" not in output
    assert [result[0] for result in results] == ["False", "False"]


def test_auto_is_eager_on_a_cpu(fit, monkeypatch):
    monkeypatch.delattr("torch.compile")
    assert "Kernels" not in fit("run", "trainer.max_steps=1", "evaluation.during_training=false")


def test_an_unknown_setting_is_refused(fit):
    with pytest.raises(SystemExit, match=r"trainer.compile.*max-autotune.*auto, true or false"):
        fit("run", "trainer.compile=max-autotune")
