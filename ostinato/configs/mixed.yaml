# Pretraining on 300 hours each of speech, music and environmental sound.
extends: paper.yaml
data:
  shards: [data/shards/librispeech, data/shards/fma, data/shards/audioset]
  corpora: [librispeech, fma, audioset]
  hours_per_corpus: 300
