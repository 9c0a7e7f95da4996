# @package _global_
algo:
  alpha: 0.03
  flow_steps: 5
  tau: 0.02
