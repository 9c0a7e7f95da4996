# @package _global_
# Three agents cover three landmarks. A task for a CPU, on data from a script that mostly sends all to the same one.
env:
  id: mpe/simple_spread-v4
  behaviour:
    policy: spread
    noise: 0.3
    episodes: 2000
model:
  hidden: [64, 64]
algo:
  lr: 3.0e-3
  lr_schedule: cosine
trainer:
  steps: 6000
eval:
  episodes: 100
