# @package _global_
algo:
  discount: 0.9
  cql_weight: 0.3
  target_every: 100
trainer:
  batch_size: 128
