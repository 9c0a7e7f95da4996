id: HalfCheetah-v5
dataset: mujoco/halfcheetah/medium-v0
# D4RL's reference returns. Minari's data is not D4RL's, so the scores are not comparable with D4RL tables.
min_return: -280.178953
max_return: 12135.0
behaviour:
  policy: halfcheetah
  noise: 0.3
  episodes: 200
