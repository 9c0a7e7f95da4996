id: Ant-v5
dataset: mujoco/ant/medium-v0
# D4RL's reference returns. Minari's data is not D4RL's, so the scores are not comparable with D4RL tables.
min_return: -325.6
max_return: 3879.7
