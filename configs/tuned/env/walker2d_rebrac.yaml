# @package _global_
defaults:
  - recipe/locomotion_rebrac
  - _self_

# d3rlpy's values for D4RL's walker2d-medium.
algo:
  alpha: 0.05
  alpha_critic: 0.1
