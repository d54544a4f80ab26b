# A tiny model learns to detect repetition from generated melodies, in minutes on a laptop.
# The control, in which no melody repeats:  data.synthetic=control
data:
  synthetic: looping
  batch_clips: 8
  validation_clips: 32
  workers: 0
model:
  conv_channels: 32
  layers: 2
  width: 96
  inner_width: 192
  heads: 4
  pre_norm: true
  position_kernel: 32
  position_groups: 4
  codes: 32
  code_width: 64
  init_std: 0.06
  dropout: 0
  layerdrop: 0
objective:
  mask_starts_per_frame: 0.0875
  mask_span_frames: 4
  negatives_from: all
  # A model this small can meet the paper's weights by shrinking its features to nothing, and then never leaves chance.
  diversity_weight: 0.05
  feature_penalty_weight: 0
  encoder_gradient_scale: 1
  gumbel_decay: 0.999
optimizer:
  learning_rate: 2e-3
  warmup_steps: 200
trainer:
  max_steps: 2000
  devices: 1
  precision: 32
checkpoints:
  digits: 1
structure:
  experiments: [repeated_tones/cycle5, repeated_tones/cycle10]
  battery: []
  precision: 32
