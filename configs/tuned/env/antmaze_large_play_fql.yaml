# @package _global_
# The FQL authors' settings for D4RL's AntMaze.
algo:
  alpha: 3.0
trainer:
  steps: 500000
