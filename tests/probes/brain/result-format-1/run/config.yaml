run:
  dir: null
  seed: 0
  init_from: null
  log_every_steps: 50
data:
  shards: null
  corpora: null
  synthetic: null
  hours_per_corpus: null
  batch_clips: 256
  group_clips: 4
  crop_seconds: null
  validation_clips: 256
  workers: null
  background: null
  validation_share: 0.15
  around_words: false
  min_class_clips: 200
  max_class_clips: 2000
  min_class_partners: 50
  max_partner_share: 0.25
model:
  kind: wav2vec2
  conv_channels: 512
  layers: 12
  width: 768
  inner_width: 3072
  heads: 12
  pre_norm: false
  position_kernel: 128
  position_groups: 16
  codebooks: 2
  codes: 320
  code_width: 256
  init_std: 0.02
  dropout: 0.1
  layerdrop: 0.05
  context_seconds: null
  width_scale: 1.0
objective:
  mask_starts_per_frame: 0.065
  mask_span_frames: 10
  negatives: 100
  negatives_from: masked
  logit_temperature: 0.1
  diversity_weight: 0.1
  feature_penalty_weight: 10.0
  encoder_gradient_scale: 0.1
  gumbel_start: 2.0
  gumbel_decay: 0.999995
  gumbel_floor: 0.5
  horizon_frames: 12
  speedups:
  - 1
  tasks:
  - class
  task_weights: []
  snr_distribution: uniform
  snr_mean_db: 0.0
  snr_spread_db: 10.0
  shuffle_labels: false
optimizer:
  algorithm: adamw
  learning_rate: 0.0005
  warmup_steps: 32000
  decay_steps: 400000
  drop_steps: []
  momentum: 0.9
  betas:
  - 0.9
  - 0.98
  eps: 1.0e-06
  weight_decay: 0.01
  clip_norm: 1.0
trainer:
  max_steps: 100000
  accelerator: auto
  devices: auto
  num_nodes: auto
  precision: auto
  pass_seconds: null
  timeout_minutes: 240
checkpoints:
  digits: 2
  keep_digits: null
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
  - words
  - repeated_tones
  - local_global
  - algebraic
  battery:
  - all
  trials: 30
  repetitions: 3
  negatives: 100
  precision: auto
  seed: 0
  alphabets: {}
  excerpt_seconds: 0.2
  paradigms: {}
  decoding_sequences: 1000
  emergence_nats: 0.5
  batch_frames: null
brain:
  data: fmri
  datasets:
  - NH2015comp
  - group.npz
  - single.npz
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
  readout: logistic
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
