# @package _global_
# d3rlpy's locomotion recipe for ReBRAC.
algo:
  lr: 1.0e-3
model:
  hidden: [256, 256, 256]
  activation: relu
  init: torch
  actor:
    head_gain: 1.0
trainer:
  batch_size: 1024
