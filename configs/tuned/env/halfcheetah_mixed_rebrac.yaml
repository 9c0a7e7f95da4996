# @package _global_
defaults:
  - halfcheetah_rebrac
