# @package _global_
algo:
  alpha: 10.0
