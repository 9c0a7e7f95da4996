# @package _global_
# What the FQL and IQL papers share on AntMaze: −1 for each step away from the goal, and raw observations.
dataset:
  reward_shift: -1.0
  normalize: false
eval:
  episodes: 50
