seed: 0
device: cpu
plugins: []
algo:
  lr: 0.0003
  lr_schedule: constant
  max_grad_norm: null
  name: fql
  alpha: 10.0
  q_agg: mean
  normalize_q_loss: false
  flow_steps: 10
  discount: 0.99
  tau: 0.005
  td_steps: 1
model:
  hidden:
  - 4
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
dataset:
  path: /data/logs.npz
  id: null
  recorded: false
  max_episode_steps: null
  actions: auto
  action_low: null
  action_high: null
  normalize: true
  reward_scale: 1.0
  reward_shift: 0.0
env:
  name: gym
  id: Pendulum-v1
  kwargs: {}
  max_episode_steps: 20
  min_return: null
  max_return: null
  dataset: null
  behaviour: null
trainer:
  steps: 10
  batch_size: 8
  compile: auto
  cuda_graph: auto
  streams: false
  precision: auto
  log_every: 5
sweep:
  stack: auto
eval:
  every: 10
  episodes: 2
  average_last: 1
checkpoint:
  every: 10
  keep: 3
logger:
  name: none
  project: fql_trainer
  entity: null
  group: null
