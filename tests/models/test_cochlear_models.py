import numpy as np
import pytest
import soundfile
import torch

from ostinato import audio
from ostinato.errors import InputError
from ostinato.models.cochlear import cochleagram
from ostinato.models.cochlear.cochdnn import CochCNN9, CochDNN, CochResNet50, pad_same
from ostinato.models.cochlear.spectrotemporal import FILTERS, spectral_response, temporal_response
from ostinato.models.loading import load_model
from ostinato.models.settings import ComparisonSettings
from tests.plain.spectrotemporal import disagreement, fft_filter, fft_power


@pytest.fixture(scope="module")
def baseline():
    return load_model("SpectroTemporal")


@pytest.fixture
def tone(tmp_path):
    seconds = np.arange(40_000) / 20_000
    samples = np.sin(2 * np.pi * 1000 * seconds) * (1 + np.sin(2 * np.pi * 4 * seconds))
    soundfile.write(tmp_path / "tone.wav", samples, 20_000, subtype="FLOAT")
    return tmp_path / "tone.wav"


def test_cochleagram_of_the_test_tone_and_of_silence(tone, tmp_path):
    soundfile.write(tmp_path / "silence.wav", np.zeros(40_000), 20_000)
    loud, silent = load_model("cochleagram").activations([tone, tmp_path / "silence.wav"])["cochleagram"]
    assert (len(loud), loud.argmax()) == (211, 87)
    assert loud.max() == pytest.approx(0.311846, abs=1e-6)
    assert silent == pytest.approx(0.004902, abs=1e-6)


def test_squared_gains_sum_to_one():
    assert np.allclose(np.square(cochleagram.filter_gains()).sum(axis=0), 1)


def test_cochleagram_equals_the_plain_formulas(baseline):
    sound = 0.1 * np.random.default_rng(0).standard_normal(40_000)
    subbands = np.fft.rfft(sound) * cochleagram.filter_gains()[::30]
    envelopes = np.abs(np.fft.ifft(subbands, 40_000))
    smooth = (
        np.lib.stride_tricks.sliding_window_view(envelopes, 1001, axis=1)[:, ::100] @ cochleagram.smoothing_kernel()
    )
    ours = baseline.network.cochlea(torch.tensor(sound[None]).float())[0, ::30]
    np.testing.assert_allclose(ours, (smooth.clip(0) + 1e-8) ** 0.3, atol=1e-5)


def test_spectrotemporal_values_of_the_test_tone(baseline, tone):
    power = baseline.activations([tone])["spectrotemporal"].reshape(111, 211)[:, 87]
    assert power[[0, 3 * 9 + 4, 63 + 2 * 8 + 3]] == pytest.approx([0.064097, 6.56651, 6.56408], rel=1e-5)


@pytest.mark.parametrize(("frames", "every"), [(390, 1), (101, 7)])
def test_spectrotemporal_equals_a_full_fft_per_filter(baseline, frames, every):
    image = torch.rand(1, 211, frames, generator=torch.Generator().manual_seed(frames))
    plain = fft_power(image.double(), (fft_filter(*pair, torch.complex128) for pair in FILTERS[::every]))
    ours = baseline.network.body(image)[:, ::every].double()
    assert disagreement(ours, plain) < 1e-5
    # That measure would miss an error in a filter's weak channels. Only a 0 Hz feature, the square of one sum that may
    # cancel, can't be held to its own size; its root is held to the filter's largest.
    moving = torch.tensor([rate != 0 for _, rate in FILTERS[::every]])
    np.testing.assert_allclose(ours[:, moving], plain[:, moving], rtol=1e-4)
    assert disagreement(ours.sqrt(), plain.sqrt()) < 1e-5


def test_the_highest_rate_and_scale_are_high_pass():
    assert np.flatnonzero(np.isclose(abs(temporal_response(64)), 1, rtol=1e-12)).tolist() == list(range(379, 792))
    assert np.flatnonzero(spectral_response(2) == 1).tolist() == list(range(141, 282))


def test_a_steady_sound_gives_like_features_at_any_length(noises):
    short, usual, long = load_model("cochleagram").activations(noises(0.7, 2, 3.3))["cochleagram"][:, 40:170].mean(1)
    assert [short, long] == pytest.approx([usual, usual], rel=0.02)


def test_a_batch_of_short_sounds_is_sized_by_their_padding(noises):
    model, sizes = load_model("cochleagram"), []
    model.time_averages = lambda waveforms: sizes.append(len(waveforms)) or {"first": waveforms[:, :1]}
    model.activations(noises(*[0.05] * 20))
    assert sizes == [8, 8, 4]


def test_the_baseline_has_no_permuted_control(baseline):
    with pytest.raises(InputError, match="no weights"):
        baseline.permuted(0)


def test_same_padding_puts_the_smaller_half_first():
    assert pad_same(torch.ones(1, 1, 1, 3), (2, 4), 1)[0, 0].tolist() == [[0, 1, 1, 1, 0, 0], [0] * 6]


def test_cochcnn9_has_the_papers_stage_sizes_and_parameter_names():
    with torch.device("meta"):
        network = CochCNN9().eval()
        sizes = {stage: units[..., 0].numel() for stage, units in network(torch.empty(1, 1, 211, 390))}
    assert list(sizes.values()) == [6816, 3456, 4608, 2304, 4608, 9216, 4608, 2560, 4096]
    assert list(sizes) == ["relu0", "maxpool0", "relu1", "maxpool1", "relu2", "relu3", "relu4", "avgpool", "relufc"]
    assert {key for key in network.state_dict() if not key.startswith(("batchnorm0", "batchnorm1", "batchnorm2"))} == {
        *(f"conv{depth}.weight" for depth in range(5)),
        "fullyconnected.weight",
        "fullyconnected.bias",
    }


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    """A random CochResNet50, and its checkpoint in the authors' layout."""
    torch.manual_seed(0)
    network = CochResNet50()
    weights = network.state_dict() | {"fc.signal/word_int.weight": torch.zeros(794, 2048)}
    state = {f"module.{copy}model.1.{key}": value for copy in ("", "attacker.") for key, value in weights.items()}
    state["module.model.0.full_rep.rep.Cochleagram.downsampling.downsample_filter"] = torch.zeros(3)
    path = tmp_path_factory.mktemp("cochdnn") / "5_checkpoint.pt"
    torch.save({"model": state, "optimizer": {}, "schedule": None, "epoch": np.int64(6)}, path)
    return network, ComparisonSettings(weights=str(path))


def test_cochresnet50_loads_the_authors_layout_and_has_the_papers_sizes(resnet, tone):
    network, settings = resnet
    ours = load_model("cochresnet50", settings).activations([tone])
    assert [units.shape[1] for units in ours.values()] == [6784, 3392, 13568, 13824, 14336, 14336, 2048]
    assert sum(p.numel() for p in network.parameters()) == 23_508_032 - 2 * 64 * 49  # ResNet-50 less two colours.
    with torch.no_grad():
        direct = CochDNN("", network).time_averages(audio.read(tone, 20_000)[None])
    np.testing.assert_array_equal(ours["avgpool"], direct["avgpool"])


def test_weights_of_another_architecture_or_none_are_refused(resnet):
    with pytest.raises(InputError, match=r"don't fit.*missing"):
        load_model("cochcnn9", resnet[1])
    with pytest.raises(InputError, match=r"comparison\.weights"):
        load_model("cochcnn9")
    with pytest.raises(InputError, match="would ignore"):
        load_model("cochleagram", resnet[1])


def test_a_checkpoint_in_the_legacy_format_is_the_same_model(resnet, tmp_path):
    state = {f"module.model.1.{key}": value for key, value in resnet[0].state_dict().items()}
    torch.save({"model": state, "epoch": np.int64(6)}, tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    model = load_model("cochresnet50", ComparisonSettings(weights=str(tmp_path / "old.pt")))
    assert model.fingerprint == load_model("cochresnet50", resnet[1]).fingerprint


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_checkpoint_cannot_run_code(trap, tmp_path, is_zip):
    torch.save({"model": trap[0]}, tmp_path / "weights.pt", _use_new_zipfile_serialization=is_zip)
    with pytest.raises(InputError, match=r"weights\.pt"):
        load_model("cochcnn9", ComparisonSettings(weights=str(tmp_path / "weights.pt")))
    assert not trap[1].exists()
