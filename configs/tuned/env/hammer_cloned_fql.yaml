# @package _global_
defaults:
  - recipe/adroit_fql
  - _self_

algo:
  alpha: 10000.0
