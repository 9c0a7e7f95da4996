# @package _global_
defaults:
  - recipe/antmaze

env:
  id: AntMaze_Medium-v4
  dataset: D4RL/antmaze/medium-play-v1
