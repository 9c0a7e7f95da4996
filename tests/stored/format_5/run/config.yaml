seed: 0
device: auto
plugins: []
algo:
  name: fql
  lr: 0.0003
  lr_schedule: constant
  max_grad_norm: null
  chunk: 3
  execute: 2
  weight_decay: 0.0
  lr_warmup_steps: 0
  ema: null
  alpha: 10.0
  alpha_warmup_steps: 0
  alpha_warmup_factor: 0.333
  q_agg: mean
  normalize_q_loss: false
  flow_steps: 10
  discount: 0.99
  tau: 0.005
  td_steps: 1
model:
  hidden:
  - 4
  backbone: mlp
  history: 2
  history_actions: true
  activation: gelu
  init: xavier
  critic_layer_norm: true
  flow:
    name: flow
    hidden:
    - 4
    activation: gelu
    init: xavier
    layer_norm: false
  actor:
    name: one_step
    hidden:
    - 4
    activation: gelu
    init: xavier
    layer_norm: false
  critic:
    name: ensemble
    hidden:
    - 4
    activation: gelu
    init: xavier
    layer_norm: true
    count: 2
mixer: null
env:
  name: auto
  id: null
  kwargs: {}
  max_episode_steps: null
  min_return: null
  max_return: null
  dataset: null
  behaviour: null
  terminate_below: null
  caveat: null
dataset:
  path: /srv/example/log.csv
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
  relative_actions:
    action: obs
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
trainer:
  steps: 100
  online_steps: 0
  batch_size: 16
  compile: auto
  cuda_graph: auto
  streams: auto
  precision: auto
  debug: false
  log_every: 50
  init_from: /srv/example/first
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
sweep:
  stack: auto
logger:
  name: none
  project: fql_trainer
  entity: null
  group: null
