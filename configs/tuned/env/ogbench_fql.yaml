# @package _global_
# Settings from the FQL authors' README, by the start of the task's name. Other tasks get FQL's defaults.
algo:
  alpha: >-
    ${by_prefix:${env.id},{humanoidmaze-medium-navigate:30, humanoidmaze-large-navigate:30, cube-single-play:300,
    cube-double-play:300, scene-play:300, puzzle-3x3-play:1000, puzzle-4x4-play:1000},10}
  discount: >-
    ${by_prefix:${env.id},{antmaze-giant-navigate:0.995, humanoidmaze-medium-navigate:0.995,
    humanoidmaze-large-navigate:0.995, antsoccer-arena-navigate:0.995},0.99}
  q_agg: ${by_prefix:${env.id},{antmaze-large-navigate:min, antmaze-giant-navigate:min},mean}
