id: Walker2d-v5
dataset: mujoco/walker2d/medium-v0
# D4RL's reference returns. Minari's data is not D4RL's, so the scores are not comparable with D4RL tables.
min_return: 1.629008
max_return: 4592.3
