# Pretraining on LibriSpeech.
extends: paper.yaml
data:
  shards: data/shards/librispeech
  corpora: librispeech
