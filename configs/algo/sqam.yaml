# @package _global_
# SQAM (arXiv 2610.10437), with defaults for data of your own. Where they are not the paper's, the comment gives that.
defaults:
  - /model/flow: flow
  - /model/actor: flow
  - /model/critic: ensemble  # 2 critics; the paper has 10
  - _self_

algo:
  name: sqam
  kl_budget: 0.5
  value_penalty: 0.3
  pessimism: 0.5
  steering: multiplicative  # additive
  clone_steps: ${if_true:${trainer.init_from},0,${share_of:${trainer.steps},0.4}}  # 300,000 of 1,300,000
  flow_steps: 5  # 10
  lr: 1.0e-3  # 3e-4, with the gradient clipped to 1
  lr_schedule: cosine  # constant
  discount: 0.99  # 0.995
  tau: 0.02  # 0.005
  td_steps: ${if_success_only:3,1}

dataset:
  normalize_rewards: true  # false
