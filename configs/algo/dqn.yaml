# @package _global_
# Double Q-learning with a conservative term, with og-marl's defaults and PyMARL's gradient clipping.
defaults:
  - /model/critic: q_network
  - _self_

algo:
  name: dqn
  cql_weight: 3.0
  discount: 0.99
  tau: 1.0
  target_every: 200
  td_steps: 1
  sequence_length: 20
  epsilon: 0.05
  epsilon_start: 1.0
  epsilon_steps: null  # the first quarter of trainer.online_steps
  max_grad_norm: 10.0

model:
  hidden: [64, 64]
  activation: relu
  init: torch
  critic_layer_norm: false

trainer:
  steps: 100000
