id: Hopper-v5
dataset: mujoco/hopper/medium-v0
# D4RL's reference returns. Minari's data is not D4RL's, so the scores are not comparable with D4RL tables.
min_return: -20.272305
max_return: 3234.3
