# @package _global_
# A task for a CPU: small networks, and data recorded from a random policy.
env:
  id: Pendulum-v1
  behaviour:
    policy: random
    noise: 0.0
    episodes: 500
dataset:
  reward_scale: 0.1
model:
  hidden: [64, 64]
algo:
  lr: 1.0e-3
trainer:
  steps: 6000
  batch_size: 128
