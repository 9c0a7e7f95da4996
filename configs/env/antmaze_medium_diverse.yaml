# @package _global_
defaults:
  - recipe/antmaze

env:
  id: AntMaze_Medium_Diverse_GR-v4
  dataset: D4RL/antmaze/medium-diverse-v1
