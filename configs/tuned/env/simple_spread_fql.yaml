# @package _global_
# FQL plays the continuous version, and learns from random actions.
env:
  kwargs:
    continuous_actions: true
  behaviour:
    policy: random
    noise: 0.0
# With random partners the targets are noisy, so QMIX and independent learners need more data for each update, more
# updates and a shorter horizon than VDN does.
algo:
  alpha: 0.03
  discount: 0.7
  lr: 2.0e-3
  tau: 0.02
  flow_steps: 5
trainer:
  steps: 20000
  batch_size: 128
