import pandas as pd
import pytest

PUBLISHED = {"lowfreq": 0.71, "highfreq": 0.67, "envsounds": 0.54, "pitch": 0.66, "speech": 0.85, "music": 0.41}


def test_real_speech_and_music_train_with_every_probe(cli, fit, saved, materials):
    for corpus in ("librispeech", "music"):
        cli("prepare", "folder", materials / "data" / corpus, "--out", corpus)
    fit(
        "run",
        "data.shards=[librispeech,music]",
        "data.batch_clips=4",
        "trainer.max_steps=2",
        f"brain.data={materials}/data/natural_sounds",
        f"transfer.esc50={materials}/data/esc10",
        "evaluation.baseline=false",
        "evaluation.permuted=true",
    )
    steps = saved.metrics("run").dropna().groupby("metric")["step"].agg(list)
    assert steps["brain/NH2015comp/r2/speech"] == steps["structure/repeated_tones/cycle5/effect"] == [0, 1, 2]
    assert steps["permuted/brain/NH2015comp/r2/speech"] == steps.filter(regex="transfer/.*/accuracy$").item() == [2]


def test_wav2vec2_gives_the_published_component_values(cli, materials):
    settings = [f"brain.data={materials}/data/natural_sounds", "evaluation.baseline=false", "wandb.mode=disabled"]
    cli("eval", "facebook/wav2vec2-base-960h", "--only", "brain", "--out", "out", *settings)
    values = pd.read_csv("out/metrics.csv", index_col="metric")["value"]
    paper_scores = {name: values[f"brain/NH2015comp/r2_paper/{name}"] for name in PUBLISHED}
    assert paper_scores == pytest.approx(PUBLISHED, abs=0.04)
