# @package _global_
defaults:
  - recipe/locomotion_rebrac
  - _self_

# d3rlpy's values for D4RL's hopper-medium.
algo:
  alpha: 0.01
  alpha_critic: 0.001
