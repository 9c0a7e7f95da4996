# @package _global_
defaults:
  - recipe/antmaze

env:
  id: AntMaze_UMaze-v4
  dataset: D4RL/antmaze/umaze-diverse-v1
