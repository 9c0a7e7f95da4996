# @package _global_
# Three agents cover three landmarks. A task for a CPU, on data from a script that mostly sends all to the same one.
env:
  id: mpe/simple_spread-v4
  behaviour:
    policy: spread
    noise: 0.3
    episodes: 1000
model:
  hidden: [64, 64]
trainer:
  log_every: 250
eval:
  every: 2000
  episodes: 100
