"""Fixtures that send a tiny model down the code paths of a large one, or of a GPU."""

import pytest


@pytest.fixture
def large_paths(monkeypatch):
    """Sends a tiny model down the paths that a CPU takes for the base model."""
    from ostinato.models.kernels import linear, products
    from ostinato.models.wav2vec2 import conv_encoder

    monkeypatch.setattr(products, "PREFERS_ONEDNN_IN_FLOAT32", True)
    monkeypatch.setattr(products, "MIN_MULTIPLICATIONS", 0)
    monkeypatch.setattr(linear, "MIN_ROWS", 0)
    monkeypatch.setattr(linear, "MIN_ROWS_WITHOUT_GRADIENTS", 0)
    monkeypatch.setattr(linear, "MIN_WEIGHTS", 0)
    monkeypatch.setattr(conv_encoder, "BYTES_AT_ONCE", 60_000)
    monkeypatch.setattr(conv_encoder, "TRAINING_BYTES_AT_ONCE", 60_000)


@pytest.fixture
def gpu_paths(monkeypatch):
    """Runs the code for a GPU on the CPU."""
    monkeypatch.setattr("torch.Tensor.is_cpu", False)


@pytest.fixture(params=["small", "large", "gpu"])
def paths(request):
    """The code for small products, for large ones, and for a GPU."""
    if request.param != "small":
        request.getfixturevalue(f"{request.param}_paths")
