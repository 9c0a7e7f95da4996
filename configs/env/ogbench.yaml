# @package _global_
# An OGBench single-task name in env.id, evaluated as in the FQL paper.
env:
  behaviour:  # how dataset.recorded=true regenerates play data: with the published noise and number of episodes
    policy: oracles
    noise: 0.1
    episodes: >-
      ${by_prefix:${env.id},{cube-triple:3000, cube-quadruple:5000, puzzle-4x5:3000, puzzle-4x6:5000,
      visual-cube-triple:3000, visual-cube-quadruple:5000, visual-puzzle-4x5:3000, visual-puzzle-4x6:5000},1000}
# The visual-* tasks get the paper's encoder, frame stack and number of updates.
model:
  history: ${by_prefix:${env.id},{visual:3},1}
  encoder: ${by_prefix:${env.id},{visual:{kind:impala}},null}
trainer:
  steps: ${by_prefix:${env.id},{visual:500000},1000000}
dataset:
  normalize: false
eval:
  episodes: 50
  every: 100000
  average_last: 3
