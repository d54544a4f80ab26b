# A model of 26 M parameters that learns from real music in half an hour on two CPU cores.
extends: music.yaml
data:
  batch_clips: 4
  crop_seconds: 5
  validation_clips: 16
model:
  conv_channels: 64
  layers: 8
  width: 512
  inner_width: 2048
  heads: 8
  pre_norm: true
  position_kernel: 32
  codes: 32
  code_width: 64
  dropout: 0
  layerdrop: 0
# As in demo.yaml. With the paper's masks and loss weights, batches this small leave chance too slowly.
objective:
  mask_starts_per_frame: 0.0875
  mask_span_frames: 4
  negatives_from: all
  diversity_weight: 0.05
  feature_penalty_weight: 0
  encoder_gradient_scale: 1
  gumbel_decay: 0.999
optimizer:
  learning_rate: 1.5e-3
  warmup_steps: 200
  decay_steps: 4400
trainer:
  max_steps: 4000
  devices: 1
checkpoints:
  digits: 1
structure:
  experiments: [repeated_tones/cycle5, local_global]
  battery: []
  trials: 20
