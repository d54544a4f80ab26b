run:
  dir: run
  seed: 0
  init_from: null
  log_every_steps: 50
data:
  shards: shards
  corpora: null
  synthetic: null
  hours_per_corpus: null
  batch_clips: 2
  group_clips: 2
  validation_clips: 32
  workers: 0
model:
  conv_channels: 4
  layers: 1
  width: 8
  inner_width: 8
  heads: 2
  pre_norm: true
  position_kernel: 4
  position_groups: 4
  codebooks: 2
  codes: 8
  code_width: 4
  init_std: 0.06
  dropout: 0.0
  layerdrop: 0.0
objective:
  mask_starts_per_frame: 0.0875
  mask_span_frames: 4
  negatives: 100
  negatives_from: all
  logit_temperature: 0.1
  diversity_weight: 0.1
  feature_penalty_weight: 10.0
  encoder_gradient_scale: 0.1
  gumbel_start: 2.0
  gumbel_decay: 0.999
  gumbel_floor: 0.5
optimizer:
  learning_rate: 0.002
  warmup_steps: 200
  decay_steps: 400000
  betas:
  - 0.9
  - 0.98
  eps: 1.0e-06
  weight_decay: 0.01
  clip_norm: 1.0
trainer:
  max_steps: 1
  accelerator: auto
  devices: '1'
  num_nodes: auto
  precision: '32'
  timeout_minutes: 240
checkpoints:
  digits: 1
  resume_minutes: 15.0
  resume_keep: 2
evaluation:
  during_training: true
  full_steps:
  - -1
  baseline: true
  permuted: false
structure:
  experiments:
  - repeated_tones/cycle5
  battery: []
  trials: 2
  repetitions: 3
  negatives: 100
  precision: '32'
  seed: 0
  alphabets: {}
  excerpt_seconds: 0.2
  paradigms: {}
  decoding_sequences: 1000
  emergence_nats: 0.5
  batch_frames: null
brain:
  data: null
  datasets: null
  sounds: null
  rois: null
  details: false
transfer:
  esc50: null
  gtzan: null
  gtzan_split: null
  ollo: null
  ollo_logatomes: []
  folders: []
  recording_pattern: null
  folds: 5
  shuffle_labels: false
  seed: 0
comparison:
  weights: null
  activations: null
  release: null
  stages: []
wandb:
  mode: disabled
  project: ostinato
  entity: null
  group: null
