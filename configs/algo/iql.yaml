# @package _global_
# Implicit Q-learning, with d3rlpy's defaults.
defaults:
  - /model/actor: gaussian
  - /model/critic: ensemble
  - /model/value: value
  - _self_

algo:
  name: iql
  expectile: 0.7
  weight_temp: 3.0
  max_weight: 100.0
  discount: 0.99
  tau: 0.005
  td_steps: 1

model:
  hidden: [256, 256]
  activation: relu
  init: torch
  critic_layer_norm: false
