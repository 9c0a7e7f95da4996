# @package _global_
# d3rlpy's locomotion recipe for IQL.
algo:
  lr_schedule: cosine
dataset:
  normalize: false
  reward_scale: return_range
trainer:
  steps: 500000
