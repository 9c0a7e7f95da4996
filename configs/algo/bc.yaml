# @package _global_
# Behaviour cloning, as in the FQL paper's baseline.
defaults:
  - /model/actor: deterministic
  - _self_

algo:
  name: bc

model:
  actor:
    tanh: false
