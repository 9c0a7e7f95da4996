# @package _global_
# An OGBench single-task name in env.id, evaluated as in the FQL paper.
dataset:
  normalize: false
eval:
  episodes: 50
  average_last: 3
