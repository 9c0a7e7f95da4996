# @package _global_
# TD3+BC, as d3rlpy has it. Its actor loss, MSE − 2.5·Q/mean|Q|, is 2.5 times this one, which Adam does not notice.
defaults:
  - override /algo: rebrac

algo:
  alpha: 0.4
  alpha_critic: 0.0
  penalty: mean
  actor_q: first
  lr: 3.0e-4
model:
  hidden: [256, 256]
  activation: relu
  init: torch
  critic_layer_norm: false
  actor:
    head_gain: 1.0
dataset:
  normalize: true
trainer:
  batch_size: 256
