# @package _global_
# Behaviour cloning, as in the FQL paper's baseline.
defaults:
  - /model/actor: unsquashed
  - _self_

algo:
  name: bc
