# @package _global_
defaults:
  - recipe/antmaze

env:
  id: AntMaze_Large_Diverse_GR-v4
  dataset: D4RL/antmaze/large-diverse-v1
