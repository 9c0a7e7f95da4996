# @package _global_
defaults:
  - recipe/locomotion_iql
