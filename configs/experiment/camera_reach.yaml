# @package _global_
# For the output of scripts/camera_reach.py, in which only the camera shows the target.
model:
  hidden: [64, 64]
algo:
  lr: 1.0e-3
  lr_schedule: cosine
trainer:
  steps: 4000
  batch_size: 128
eval:
  episodes: 100
