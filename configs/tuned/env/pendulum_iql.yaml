# @package _global_
algo:
  expectile: 0.9
  weight_temp: 10.0
  tau: 0.02
trainer:
  steps: 7500
  batch_size: 256
