# @package _global_
# For the output of scripts/fork_task.py, whose best actions and values are known exactly.
dataset:
  normalize: false
model:
  hidden: [64, 64]
algo:
  lr: 3.0e-3
  lr_schedule: cosine
trainer:
  steps: 8000
  batch_size: 128
