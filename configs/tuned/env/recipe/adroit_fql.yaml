# @package _global_
# The FQL authors' settings for Adroit.
algo:
  q_agg: min
dataset:
  normalize: false
trainer:
  steps: 500000
