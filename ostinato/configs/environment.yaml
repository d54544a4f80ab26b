# Pretraining on AudioSet, without speech or music.
extends: paper.yaml
data:
  shards: data/shards/audioset
  corpora: audioset
