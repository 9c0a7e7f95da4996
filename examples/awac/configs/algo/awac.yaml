# @package _global_
defaults:
  - /model/actor: gaussian
  - /model/critic: quadratic
  - _self_

algo:
  name: awac
  temperature: 3.0
  discount: 0.99
  tau: 0.02
  td_steps: 1
