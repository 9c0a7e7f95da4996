# @package _global_
defaults:
  - recipe/antmaze

env:
  id: AntMaze_Large-v4
  dataset: D4RL/antmaze/large-play-v1
