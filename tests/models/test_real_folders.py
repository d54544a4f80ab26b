"""Folders and files as transformers, its Trainer and other libraries leave them."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
import torchaudio

from ostinato.errors import InputError
from ostinato.models.hub.series import checkpoint_series
from ostinato.models.loading import load_model
from ostinato.models.wav2vec2.model import Wav2Vec2
from tests.models.tiny_encoders import publish

RAW = {"do_normalize": False}
STANDARDISED = {"do_normalize": True}


def write_json(path, content):
    path.write_text(json.dumps(content))


@pytest.fixture(params=["folder", "hub"])
def place(request, tmp_path):
    """A folder to fill, and the target under which it is then loaded."""
    if request.param == "hub":
        return request.getfixturevalue("hub").root / "lab/music", "lab/music"
    return tmp_path / "music", tmp_path / "music"


@pytest.mark.parametrize(
    "files",
    [
        {"checkpoint-1/processor_config.json": {"feature_extractor": RAW}},
        {"checkpoint-1/processor_config.json": {"audio_processor": RAW}},
        {"processor_config.json": {"feature_extractor": RAW}},
        {"checkpoint-1/processor_config.json": {"feature_extractor": RAW}, "preprocessor_config.json": STANDARDISED},
        {"checkpoint-1/processor_config.json": {"processor_class": "Any"}, "preprocessor_config.json": RAW},
        {
            "checkpoint-1/processor_config.json": {"feature_extractor": RAW},
            "checkpoint-1/preprocessor_config.json": STANDARDISED,
        },
    ],
)
def test_the_feature_extractor_is_found_wherever_transformers_writes_it(files, place, tiny_network):
    folder, target = place
    tiny_network().save_pretrained(folder / "checkpoint-1")
    for name, content in files.items():
        write_json(folder / name, content)
    ((_, load),) = checkpoint_series(target)
    assert load().fingerprint == Wav2Vec2("", tiny_network(), standardize=False).fingerprint


def test_the_feature_extractor_beside_the_current_folder_is_found(tiny_network, tmp_path, monkeypatch):
    tiny_network().save_pretrained(tmp_path / "checkpoint-1")
    write_json(tmp_path / "preprocessor_config.json", RAW)
    monkeypatch.chdir(tmp_path / "checkpoint-1")
    assert not load_model(".").standardize


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_extractor_file_may_have_a_byte_order_mark(encoding, tiny_network, tmp_path):
    tiny_network().save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text('{"do_normalize": false}', encoding=encoding)
    assert not load_model(tmp_path).standardize


def test_an_encoder_is_the_same_model_with_either_file(tmp_path):
    publish("whisper", tmp_path)
    expected, old = load_model(tmp_path).fingerprint, tmp_path / "preprocessor_config.json"
    write_json(tmp_path / "processor_config.json", {"feature_extractor": json.loads(old.read_text())})
    old.unlink()
    assert load_model(tmp_path).fingerprint == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "not valid JSON"),
        ('{"feature_extractor": 3}', "holds no settings"),
        ('{"feature_extractor": null}', "holds no settings"),
    ],
)
def test_a_damaged_processor_file_is_not_taken_for_an_absent_one(content, message, tiny_network, tmp_path):
    tiny_network().save_pretrained(tmp_path)
    (tmp_path / "processor_config.json").write_text(content, encoding="utf-8")
    with pytest.raises(InputError, match=message):
        load_model(tmp_path)


@pytest.mark.parametrize(
    ("weights_of", "state", "steps", "note"),
    [
        (25, {"global_step": 25, "best_model_checkpoint": None}, [10, 20, 25], ""),
        (15, {"global_step": 15}, [10, 15, 20], ""),
        (20, {"global_step": 20}, [10, 20], ""),
        (20, None, [10, 20], ""),
        (10, {"global_step": 25, "best_model_checkpoint": "out/checkpoint-10"}, [10, 20], ""),
        (5, {"global_step": 25, "best_model_checkpoint": "out/checkpoint-5"}, [10, 20], "best checkpoint"),
        (25, None, [10, 20], "gives their step"),
        (25, {"global_step": 20}, [10, 20], "already has a checkpoint"),
    ],
)
def test_a_trainers_final_weights_are_scored_at_their_step(weights_of, state, steps, note, place, tiny_network, capsys):
    folder, target = place
    for step, name in ((10, "checkpoint-10"), (20, "checkpoint-20"), (weights_of, "")):
        Wav2Vec2("", tiny_network(step)).save(folder / name)
    if state:
        write_json(folder / "trainer_state.json", state)
    series = checkpoint_series(target)
    printed = " ".join(capsys.readouterr().out.split())
    assert note in printed and bool(note) == ("left out" in printed)
    expected = [(step, Wav2Vec2("", tiny_network(step)).fingerprint) for step in steps]
    assert [(step, load().fingerprint) for step, load in series] == expected


@pytest.mark.parametrize(
    ("files", "target", "advice"),
    [
        (["wav2vec_small.pt"], "wav2vec_small.pt", "fairseq.*torchaudio"),
        (["checkpoint_best.pt", "dict.ltr.txt"], "", "fairseq.*torchaudio"),
        (["config.json", "wav2vec2.ckpt"], "", "SpeechBrain"),
        (["config.json", "flax_model.msgpack"], "", "from_flax"),
        (["adapter_config.json", "adapter_model.safetensors"], "", "merge_and_unload"),
        (["adapter_config.json", "config.json", "model.safetensors"], "", "merge_and_unload"),
    ],
)
def test_other_formats_get_the_way_to_convert_them(files, target, advice, tmp_path):
    for name in files:
        (tmp_path / name).touch()
    with pytest.raises(InputError, match=advice):
        load_model(tmp_path / target)


@pytest.mark.parametrize("files", [["checkpoint_best.pt"], ["config.json", "wav2vec2.ckpt"]])
def test_a_hub_repository_in_another_format_gets_the_same_advice(files, hub):
    (hub.root / "lab/music").mkdir(parents=True)
    for name in files:
        write_json(hub.root / "lab/music" / name, {})
    with pytest.raises(InputError, match=r"lab/music.* holds no .*fairseq.*SpeechBrain"):
        load_model("lab/music")


@pytest.mark.parametrize("checkpoint", ["checkpoint-10", "checkpoints/step-000010"])
def test_loading_a_folder_of_checkpoints_points_to_one(checkpoint, tmp_path):
    (tmp_path / checkpoint).mkdir(parents=True)
    # A training script may save the config at the top before it trains.
    for folder in (tmp_path / checkpoint, tmp_path):
        write_json(folder / "config.json", {})
        with pytest.raises(InputError, match=f"such as .*{checkpoint}"):
            load_model(tmp_path)


@pytest.mark.parametrize("pre_norm", [False, True])
@torch.no_grad()
def test_the_manuals_recipe_converts_a_torchaudio_network(pre_norm, tiny_network, tmp_path, monkeypatch):
    config = tiny_network(do_stable_layer_norm=pre_norm, feat_extract_norm="layer" if pre_norm else "group").config
    original = torchaudio.models.wav2vec2_model(
        extractor_mode=f"{config.feat_extract_norm}_norm",
        extractor_conv_layer_config=list(zip(config.conv_dim, config.conv_kernel, config.conv_stride, strict=True)),
        extractor_conv_bias=False,
        encoder_embed_dim=32,
        encoder_projection_dropout=0,
        encoder_pos_conv_kernel=16,
        encoder_pos_conv_groups=4,
        encoder_num_layers=2,
        encoder_num_heads=4,
        encoder_attention_dropout=0,
        encoder_ff_interm_features=48,
        encoder_ff_interm_dropout=0,
        encoder_dropout=0,
        encoder_layer_norm_first=pre_norm,
        encoder_layer_drop=0,
        aux_num_out=5,
    ).eval()
    manual = (Path(__file__).parents[2] / "docs/models.md").read_text()
    (recipe,) = [code for code in re.findall(r"```python\n(.*?)```", manual, re.DOTALL) if "torchaudio.pth" in code]
    monkeypatch.chdir(tmp_path)
    torch.save(original.state_dict(), "torchaudio.pth")
    exec(recipe.replace("Wav2Vec2Config()", "tiny_config"), {"tiny_config": config})

    waveforms = torch.randn(2, 4_000)
    original.aux = None
    torch.testing.assert_close(
        load_model("converted").frames(waveforms)[-1].values, original(waveforms)[0], atol=1e-4, rtol=0
    )


def test_strings_and_paths_are_alike(tiny_network, tmp_path, noises):
    Wav2Vec2("", tiny_network()).save(str(tmp_path / "model"))
    first, second = noises(0.2, 0.3)
    expected = load_model(str(tmp_path / "model")).activations([second, first, second])
    for model in (load_model(tmp_path / "model"), Wav2Vec2.load("", str(tmp_path / "model"))):
        np.testing.assert_equal(model.activations([str(second), first, second]), expected)
    with pytest.raises(InputError, match="list of sounds"):
        model.activations(str(first))
