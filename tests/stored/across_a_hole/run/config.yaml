seed: 0
device: auto
plugins: []
algo:
  lr: 0.0003
  lr_schedule: constant
  max_grad_norm: null
  chunk: 1
  name: fql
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
  - 8
  activation: gelu
  init: xavier
  critic_layer_norm: true
  history: 1
  history_actions: false
  flow:
    name: flow
    hidden:
    - 8
    activation: gelu
    init: xavier
    layer_norm: false
  actor:
    name: one_step
    hidden:
    - 8
    activation: gelu
    init: xavier
    layer_norm: false
  critic:
    name: ensemble
    hidden:
    - 8
    activation: gelu
    init: xavier
    layer_norm: true
    count: 2
dataset:
  path: /srv/example/log.csv
  id: null
  recorded: false
  random_episodes: 10
  reward: null
  limits: []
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
  normalize: true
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
  max_gap: null
  encoding: utf-8
  decimal: null
  time_format: null
  sheet: null
  reading: 1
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
trainer:
  steps: 10
  online_steps: 0
  batch_size: 16
  compile: false
  cuda_graph: auto
  streams: auto
  precision: auto
  debug: false
  log_every: auto
  init_from: null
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
  name: none
  project: fql_trainer
  entity: null
  group: null
mixer: null
