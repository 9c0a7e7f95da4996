# @package _global_
defaults:
  - recipe/locomotion_rebrac
  - _self_

# d3rlpy's values for D4RL's halfcheetah-medium.
algo:
  alpha: 0.001
  alpha_critic: 0.01
