# @package _global_
# d3rlpy's AntMaze recipe for IQL.
algo:
  expectile: 0.9
  weight_temp: 10.0
  lr_schedule: cosine
