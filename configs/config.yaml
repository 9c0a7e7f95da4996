# Later wins: this file, the algorithm, the env preset, the experiment, the command line.
# Values tuned for one algorithm live under tuned/, so that they cannot leak into another.
defaults:
  - _self_
  - algo: fql
  - mixer: none
  - logger: wandb
  - env: auto
  - optional tuned/env: ${env}_${algo}
  - model/encoder: null  # data with cameras then gets `small`
  - model/backbone: null
  - experiment: none
  - optional tuned/experiment: ${experiment}_${algo}
  - override hydra/launcher: stack
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none  # each run writes its own train.log

seed: 0
device: auto
plugins: []

# The FQL paper's, for every algorithm that does not say otherwise.
algo:
  lr: 3.0e-4
  lr_schedule: constant
  max_grad_norm: null
  chunk: 1
  execute: null
  weight_decay: 0.0
  lr_warmup_steps: 0
  ema: null

model:
  hidden: [512, 512, 512, 512]
  activation: gelu
  init: xavier
  critic_layer_norm: true
  backbone: mlp
  history: 1
  history_actions: false

dataset:
  path: null
  weights: null
  id: null
  recorded: false
  random_episodes: 10
  reward: null
  limits: []
  unconfounded: false
  max_change: null
  success: null
  keep: null
  missing: refuse
  clock: []
  second_axis: auto
  shift_actions: auto
  max_episode_steps: null
  actions: auto
  num_actions: null
  action_low: null
  action_high: null
  relative_actions: false
  normalize: true
  normalize_rewards: false
  sparse: false
  reward_scale: 1.0
  reward_shift: 0.0
  terminals: auto
  validation: 0.0
  image_size: null
  cache: null
  columns:
    observation: null
    next_observation: null
    action: null
    reward: null
    episode: null
    step: null
    time: null
    terminated: null
    truncated: null
    external: null
    tag: null
    value: null
    task: null
    intervention: null
    dither: null
    propensity: null
    arm: null
  period: null
  max_gap: null
  encoding: utf-8
  decimal: null
  time_format: null
  sheet: null

env:
  name: ${hydra:runtime.choices.env}
  id: null
  kwargs: {}
  max_episode_steps: null
  min_return: null
  max_return: null
  terminate_below: null
  caveat: null
  dataset: null
  behaviour: null

trainer:
  steps: 1000000
  online_steps: 0
  batch_size: 256
  log_every: auto
  init_from: null
  compile: auto
  cuda_graph: auto
  streams: auto
  precision: auto
  debug: false

sweep:
  stack: auto

eval:
  every: auto
  episodes: 10
  average_last: 1
  candidates: null
  guidance: 0.0
  info: []

checkpoint:
  every: 25000
  keep: 3

logger:
  project: fql_trainer
  entity: null
  group: null

hydra:
  output_subdir: null  # each run writes its own config.yaml
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}_${launch_id:}
  sweep:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}_${launch_id:}_sweep
