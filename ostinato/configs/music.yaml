# Pretraining on the Free Music Archive.
extends: paper.yaml
data:
  shards: data/shards/fma
  corpora: fma
