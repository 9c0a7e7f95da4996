# @package _global_
algo:
  alpha: 10.0
  flow_steps: 5
  tau: 0.02
