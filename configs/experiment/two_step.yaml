# @package _global_
# The QMIX paper's two-step game, played at random. QMIX earns 8; VDN and independent learners settle for 7.
defaults:
  - override /algo: dqn

env:
  id: fql_trainer/two_step-v0
  behaviour:
    policy: random
    noise: 0.0
    episodes: 2000
algo:
  lr: 1.0e-3
  cql_weight: 0.0  # the data covers every action
  target_every: 100
trainer:
  steps: 1500
  batch_size: 256
eval:
  episodes: 1
