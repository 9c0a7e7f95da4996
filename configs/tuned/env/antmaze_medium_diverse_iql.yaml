# @package _global_
defaults:
  - recipe/antmaze_iql
