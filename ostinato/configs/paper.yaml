# What the paper's four runs share. The schema's defaults are its recipe: wav2vec 2.0 BASE, 256 clips, 100,000 steps.
#   The 3-layer variant:              model.layers=3
#   The published checkpoints' form:  model.pre_norm=true model.heads=8
brain:
  data: data/fmri  # NH2015, B2021 and the six components; brain.data=null trains without them
