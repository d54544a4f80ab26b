import gc
import json
import tempfile
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import Wav2Vec2ForCTC

from ostinato import audio
from ostinato.errors import InputError
from ostinato.models.hub.series import checkpoint_series
from ostinato.models.loading import load_model
from ostinato.models.settings import ComparisonSettings
from ostinato.models.wav2vec2.model import Wav2Vec2


@pytest.fixture
def saved(tiny_network, tmp_path):
    Wav2Vec2("", tiny_network()).save(tmp_path / "model")
    return tmp_path / "model"


def change_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))


def drop_weight(folder, key):
    weights = load_file(folder / "model.safetensors")
    del weights[key]
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def save_as_published(network, folder, **save_options):
    network.config.architectures = ["Wav2Vec2ForPreTraining"]
    network.config.save_pretrained(folder)
    old_names = {"parametrizations.weight.original0": "weight_g", "parametrizations.weight.original1": "weight_v"}
    weights = network.state_dict()
    for new, old in old_names.items():
        weights = {key.replace(new, old): value for key, value in weights.items()}
    torch.save(weights, folder / "pytorch_model.bin", **save_options)


def test_loading_is_quiet_and_leaves_the_generator_alone(saved, tiny_network, capfd):
    expected = Wav2Vec2("", tiny_network()).fingerprint
    state = torch.get_rng_state()
    capfd.readouterr()
    model = load_model(str(saved))
    assert model.abilities.surprise
    assert model.fingerprint == expected
    assert torch.equal(state, torch.get_rng_state())
    assert capfd.readouterr() == ("", "")


def test_a_config_cannot_choose_the_attention_code(saved):
    change_config(saved, attn_implementation="flash_attention_2")
    assert load_model(str(saved)).network.config._attn_implementation == "sdpa"


def test_features_are_not_rounded_to_tf32(saved, noises):
    model, precisions = load_model(str(saved)), []
    convolution = torch.backends.cudnn.conv
    model.backbone.feature_projection.register_forward_hook(lambda *_: precisions.append(convolution.fp32_precision))
    model.activations(noises(0.1))
    assert precisions == ["ieee"]
    assert convolution.fp32_precision == "tf32"


def test_the_published_form_gives_transformers_own_features(tiny_network, tmp_path, noises):
    network = tiny_network(do_stable_layer_norm=True, num_attention_heads=8)
    save_as_published(network, tmp_path / "old")
    sounds = noises(0.3, 0.2, 0.3)
    ours = load_model(str(tmp_path / "old")).activations(sounds)
    assert list(ours) == ["embedding", "layer_1", "layer_2"]
    for row, sound in enumerate(sounds):
        with torch.no_grad():
            theirs = network.wav2vec2(torch.from_numpy(audio.standardize(audio.read(sound)))[None])
        np.testing.assert_allclose(ours["layer_2"][row], theirs.last_hidden_state[0].mean(0), atol=1e-5)


def test_a_fine_tuned_model_without_a_mask_vector_gives_features_alone(tiny_network, tmp_path, noises):
    Wav2Vec2("", Wav2Vec2ForCTC(tiny_network().config).half(), standardize=False).save(tmp_path / "ctc")
    drop_weight(tmp_path / "ctc", "wav2vec2.masked_spec_embed")
    model = load_model(str(tmp_path / "ctc"))
    assert (bool(model.abilities.surprise), model.standardize, model.network.dtype) == (False, False, torch.float32)
    assert list(model.activations(noises(0.2)))[-1] == "logits"


@pytest.mark.parametrize("changes", [{"architectures": ["OurWav2Vec2"]}, {"mask_time_prob": 0.0}])
def test_the_quantiser_of_a_labs_own_class_is_found(saved, changes):
    expected = load_model(str(saved)).fingerprint
    change_config(saved, **changes)
    assert load_model(str(saved)).fingerprint == expected


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: drop_weight(folder, "quantizer.codevectors"), "1 missing, such as quantizer.codevectors"),
        (lambda folder: change_config(folder, intermediate_size=50), "wrong shape"),
        (lambda folder: change_config(folder, num_hidden_layers=1), "no place"),
        (lambda folder: change_config(folder, hidden_size="wide"), "can't be loaded"),
        (lambda folder: change_config(folder, model_type="bert"), "Known: wav2vec2, .*hubert"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"cut short"), "can't be loaded"),
        (lambda folder: (folder / "model.safetensors").unlink(), "can't be loaded"),
        (lambda folder: (folder / "config.json").write_text("{"), "not valid JSON"),
        (lambda folder: (folder / "config.json").unlink(), "holds no config.json"),
    ],
)
def test_a_damaged_folder_is_refused(saved, damage, message):
    damage(saved)
    with pytest.raises(InputError, match=message):
        load_model(str(saved))


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_folder_cannot_run_code(saved, trap, is_zip):
    (saved / "own.py").write_text(f"open({str(trap[1])!r}, 'w')")
    change_config(saved, auto_map={"AutoConfig": "own.Config", "AutoModel": "own.Model"})
    load_model(str(saved))
    (saved / "model.safetensors").unlink()
    torch.save({"weight": trap[0]}, saved / "pytorch_model.bin", _use_new_zipfile_serialization=is_zip)
    with pytest.raises(InputError, match="could run code"):
        load_model(str(saved))
    assert not trap[1].exists()


@pytest.mark.parametrize("target", ["hub/lab/old", "lab/old"])
def test_weights_in_the_legacy_format_are_the_same_model(hub, tiny_network, target):
    save_as_published(tiny_network(), hub.root / "lab/old", _use_new_zipfile_serialization=False)
    content = (hub.root / "lab/old/pytorch_model.bin").read_bytes()
    assert load_model(target).fingerprint == Wav2Vec2("", tiny_network()).fingerprint
    assert (hub.root / "lab/old/pytorch_model.bin").read_bytes() == content


def test_shards_in_the_legacy_format_are_the_same_model(saved):
    expected, weight_map = load_model(saved).fingerprint, {}
    weights = list(load_file(saved / "model.safetensors").items())
    for index in (1, 2):
        name, shard = f"pytorch_model-{index:05}-of-00002.bin", dict(weights[index - 1 :: 2])
        torch.save(shard, saved / name, _use_new_zipfile_serialization=False)
        weight_map |= dict.fromkeys(shard, name)
    (saved / "pytorch_model.bin.index.json").write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))
    (saved / "model.safetensors").unlink()
    assert load_model(saved).fingerprint == expected


def test_a_subset_of_stages_keeps_depth_order_and_changes_the_fingerprint(saved, noises):
    some = load_model(str(saved), ComparisonSettings(stages=["layer_2", "embedding"]))
    assert list(some.activations(noises(0.2))) == list(some.permuted(0).activations(noises(0.2)))
    assert list(some.activations(noises(0.2))) == ["embedding", "layer_2"]
    assert some.fingerprint != load_model(str(saved)).fingerprint
    with pytest.raises(InputError, match="Known: embedding, layer_1, layer_2"):
        some.select(["layer_3"])


def test_the_permuted_control_shuffles_each_tensor_and_spares_the_original(saved):
    model = load_model(str(saved))
    control = model.permuted(0)
    for before, after in zip(model.network.parameters(), control.network.parameters(), strict=True):
        assert torch.equal(before.flatten().sort().values, after.flatten().sort().values)
        assert len(before.unique()) == 1 or not torch.equal(before, after)
    assert control.fingerprint == model.permuted(0).fingerprint != model.permuted(1).fingerprint
    assert model.fingerprint == load_model(str(saved)).fingerprint


@pytest.mark.parametrize("seconds", [0.01, 121])
def test_a_sound_too_short_or_too_long_is_named(saved, noises, seconds):
    with pytest.raises(InputError, match=f"noise1-{seconds}.wav (lasts|is longer)"):
        load_model(str(saved)).activations(noises(0.2, seconds))


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("spectrotemporl", "Did you mean 'spectrotemporal'.*VGGish"),
        ("/no/such/folder", "doesn't exist"),
        ("./no/folder", "doesn't exist"),
        ("nobody/nothing", "no folder here.*Hub"),
        ("results/stored.npz", "can't be read"),
    ],
)
def test_a_mistyped_target_gets_a_message(hub, target, message):
    assert checkpoint_series(target) == []
    with pytest.raises(InputError, match=message):
        load_model(target)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("runs/demo-seed0", "doesn't exist. Check the path and the working directory"),
        ("models/weights.safetensors", "doesn't exist"),
        ("reuslts/demo-seed0", r"Did you mean results/demo-seed0\?"),
        ("results/demo-sed0/checkpoints", r"Did you mean results/demo-seed0/checkpoints\?"),
    ],
)
def test_a_mistyped_path_is_not_sent_to_the_hub(hub, target, message):
    Path("results/demo-seed0/checkpoints").mkdir(parents=True)
    hub.refusals["/"] = 500, "No request is expected"
    assert checkpoint_series(target) == []
    with pytest.raises(InputError, match=message):
        load_model(target)
    assert hub.refused == []


def test_a_local_copy_under_another_name_does_not_hide_a_hub_id(hub, tiny_network):
    tiny_network().save_pretrained(hub.root / "mylab/music")
    for directory in ("mylab-2/music", "mylabs/speech"):
        Path(directory).mkdir(parents=True)
    assert load_model("mylab/music").fingerprint == Wav2Vec2("", tiny_network()).fingerprint


@pytest.mark.parametrize("inner", ["", "outputs", "lr[1e-3]"])
def test_a_series_loads_in_order_and_leaves_no_files(hub, tiny_network, inner, tmp_path, monkeypatch):
    root, downloads = hub.root, hub.downloads
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    folder = root / "lab/music" / inner
    expected = []
    for step, name in ((0, "initialmodel"), (20, "checkpoint-20"), (100, "checkpoint-100")):
        save_as_published(network := tiny_network(step), folder / name)
        (folder / name / "optimizer.pt").touch()
        expected.append((step, Wav2Vec2("", network, standardize=False).fingerprint))
    (folder / "preprocessor_config.json").write_text('{"do_normalize": false}')
    for target in (str(folder), "lab/music"):
        series = checkpoint_series(target)
        assert not downloads
        assert [(step, load().fingerprint) for step, load in series] == expected
    assert {file.name for file in downloads} == {"config.json", "preprocessor_config.json", "pytorch_model.bin"}
    assert not [*tmp_path.glob("scratch/ostinato-*"), *tmp_path.glob("cache/**/*.bin")]
    one = str(Path("lab/music", inner, "checkpoint-20"))
    assert checkpoint_series(one) == []
    assert load_model(one).fingerprint == expected[1][1]


def test_two_series_in_one_repository_are_not_mixed(hub):
    for seed in ("seed1", "seed2"):
        (hub.root / "lab/music" / seed / "checkpoint-1").mkdir(parents=True)
        (hub.root / "lab/music" / seed / "checkpoint-1/config.json").touch()
    with pytest.raises(InputError, match="lab/music/seed1, lab/music/seed2"):
        checkpoint_series("lab/music")
    assert len(checkpoint_series("lab/music/seed2")) == 1


def test_a_sharded_hub_model_loads(hub, tiny_network):
    tiny_network().save_pretrained(hub.root / "lab/big", max_shard_size="40KB")
    assert checkpoint_series("lab/big") == []
    assert load_model("lab/big").fingerprint == Wav2Vec2("", tiny_network()).fingerprint


def test_a_cached_hub_model_loads_offline_but_a_half_cached_one_does_not(tiny_network, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    repository, commit = tmp_path / "models--lab--music", "0" * 40
    save_as_published(tiny_network(), repository / "snapshots" / commit)
    for folder in ("refs", f".no_exist/{commit}"):
        (repository / folder).mkdir(parents=True)
    (repository / "refs/main").write_text(commit)
    for absent in ("model.safetensors", "model.safetensors.index.json"):
        (repository / ".no_exist" / commit / absent).touch()
    with pytest.raises(InputError, match="without internet"):
        load_model("lab/music")
    (repository / ".no_exist" / commit / "preprocessor_config.json").touch()
    with pytest.raises(InputError, match="without internet"):
        load_model("lab/music")
    (repository / ".no_exist" / commit / "processor_config.json").touch()
    assert checkpoint_series("lab/music") == []
    assert load_model("lab/music").abilities.surprise

    # As version 0.1.0 left the cache: it never asked for processor_config.json.
    for name in ("preprocessor_config.json", "processor_config.json"):
        (repository / ".no_exist" / commit / name).unlink()
    (repository / "snapshots" / commit / "preprocessor_config.json").write_text('{"do_normalize": false}')
    assert not load_model("lab/music").standardize


def test_a_dropped_model_is_freed_without_waiting_for_the_collector(saved):
    def weights():
        return sum(type(each) is torch.nn.Parameter for each in gc.get_objects())

    load_model(str(saved))
    gc.collect()
    gc.disable()
    try:
        before, model = weights(), load_model(str(saved))
        assert weights() > before
        del model
        assert weights() == before
    finally:
        gc.enable()
