# @package _global_
algo:
  alpha: 0.1
  flow_steps: 5
  tau: 0.02
trainer:
  steps: 4000
