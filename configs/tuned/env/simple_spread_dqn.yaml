# @package _global_
algo:
  lr: 1.0e-3
  discount: 0.9
  cql_weight: 0.1
trainer:
  steps: 8000
  batch_size: 128
