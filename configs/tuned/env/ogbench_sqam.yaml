# @package _global_
# The settings of the SQAM authors' code and README, by the start of the task's name. With their larger datasets, they
# use layers of 1024 and LayerNorm in both flows.
algo:
  steering: additive
  clone_steps: ${if_true:${trainer.init_from},0,${share_of:${trainer.steps},0.23077}}  # 300,000 of 1,300,000
  flow_steps: 10
  lr: 3.0e-4
  lr_schedule: constant
  max_grad_norm: 1.0
  tau: 0.005
  discount: ${by_prefix:${env.id},{humanoidmaze:0.999},0.995}
  pessimism: ${by_prefix:${env.id},{humanoidmaze:0.0},0.5}
  value_penalty: ${by_prefix:${env.id},{cube-double:0.0},0.3}
  chunk: ${by_prefix:${env.id},{cube:5, puzzle:5, scene:5},1}
model:
  critic:
    count: 10
trainer:
  steps: 1300000
dataset:
  normalize_rewards: false
env:
  caveat: The SQAM paper chooses algo.kl_budget for each domain, and this preset has its default of 0.5.
