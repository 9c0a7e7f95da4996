# @package _global_
algo:
  alpha: 0.001
  alpha_critic: 0.0
  tau: 0.04
