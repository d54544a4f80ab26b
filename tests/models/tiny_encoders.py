"""Small random Hugging Face encoders, saved as their publishers save them."""

import torch
import transformers as hf

from ostinato import audio

LAYERS = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
WAVEFORM = LAYERS | {"conv_dim": [8] * 7, "num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
SEW = WAVEFORM | {"conv_dim": [8] * 13}
SEQ2SEQ = {"d_model": 16, "encoder_layers": 2, "decoder_layers": 1, "vocab_size": 8, "pad_token_id": 1} | {
    f"{half}_{key}": size for half in ("encoder", "decoder") for key, size in (("attention_heads", 2), ("ffn_dim", 24))
}
MAKERS = {
    "hubert": lambda **changes: (hf.HubertForCTC(hf.HubertConfig(**WAVEFORM | changes)), hf.Wav2Vec2FeatureExtractor()),
    "wavlm": lambda **changes: (
        hf.WavLMModel(hf.WavLMConfig(**WAVEFORM | changes)),
        hf.Wav2Vec2FeatureExtractor(do_normalize=False),
    ),
    "x-vector": lambda: (
        hf.WavLMForXVector(hf.WavLMConfig(**WAVEFORM, tdnn_dim=[8] * 5)),
        hf.Wav2Vec2FeatureExtractor(),
    ),
    "conformer": lambda **changes: (
        hf.Wav2Vec2ConformerForPreTraining(hf.Wav2Vec2ConformerConfig(**WAVEFORM | changes)),
        hf.Wav2Vec2FeatureExtractor(),
    ),
    "data2vec": lambda **changes: (
        hf.Data2VecAudioForCTC(hf.Data2VecAudioConfig(**WAVEFORM | {"conv_pos_kernel_size": 3} | changes)),
        hf.Wav2Vec2FeatureExtractor(),
    ),
    "unispeech": lambda: (hf.UniSpeechForPreTraining(hf.UniSpeechConfig(**WAVEFORM)), hf.Wav2Vec2FeatureExtractor()),
    "unispeech-sat": lambda: (hf.UniSpeechSatForCTC(hf.UniSpeechSatConfig(**WAVEFORM)), hf.Wav2Vec2FeatureExtractor()),
    "wav2vec2": lambda **changes: (
        hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config(**WAVEFORM | changes)),
        hf.Wav2Vec2FeatureExtractor(),
    ),
    "sew": lambda **changes: (hf.SEWForCTC(hf.SEWConfig(**SEW | changes)), hf.Wav2Vec2FeatureExtractor()),
    "sew-d": lambda **changes: (hf.SEWDForCTC(hf.SEWDConfig(**SEW | changes)), hf.Wav2Vec2FeatureExtractor()),
    "w2v-bert": lambda **changes: (
        hf.Wav2Vec2BertForCTC(hf.Wav2Vec2BertConfig(**LAYERS, vocab_size=8, **changes)),
        hf.SeamlessM4TFeatureExtractor(),
    ),
    "s2t": lambda: (
        hf.Speech2TextForConditionalGeneration(hf.Speech2TextConfig(**SEQ2SEQ, conv_channels=16)),
        hf.Speech2TextFeatureExtractor(),
    ),
    "whisper": lambda: (
        hf.WhisperForConditionalGeneration(hf.WhisperConfig(**SEQ2SEQ, max_source_positions=100)),
        hf.WhisperFeatureExtractor(chunk_length=2),
    ),
    "ast": lambda: (
        hf.ASTForAudioClassification(hf.ASTConfig(**LAYERS, max_length=100, num_labels=5)),
        hf.ASTFeatureExtractor(max_length=100),
    ),
}


def publish(kind, folder, **changes):
    """Saves a network. Returns it, and a function from a sound file to its input."""
    torch.manual_seed(0)
    network, extractor = MAKERS[kind](**changes)
    network.save_pretrained(folder)
    extractor.save_pretrained(folder)

    def inputs(sound):
        return extractor(audio.read(sound), sampling_rate=16_000, return_tensors="pt")[network.main_input_name]

    return network.eval().requires_grad_(False), inputs
