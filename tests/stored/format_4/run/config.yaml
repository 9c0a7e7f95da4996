seed: 0
device: cpu
plugins: []
algo:
  name: bc
  lr: 0.01
  lr_schedule: constant
  max_grad_norm: null
  chunk: 1
model:
  hidden:
  - 8
  history: 1
  history_actions: false
  activation: gelu
  init: xavier
  critic_layer_norm: true
  actor:
    name: deterministic
    hidden:
    - 8
    activation: gelu
    init: xavier
    layer_norm: false
    tanh: false
    head_gain: 1.0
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
  max_change:
    action: 0.25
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
    tag: null
    value: null
    task: null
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
  steps: 200
  online_steps: 0
  batch_size: 16
  compile: auto
  cuda_graph: auto
  streams: auto
  precision: auto
  debug: false
  log_every: auto
  init_from: null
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
