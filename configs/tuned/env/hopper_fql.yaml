# @package _global_
# α for hopper/medium in arXiv 2512.03973, which uses batches of 1024.
algo:
  alpha: 300.0
