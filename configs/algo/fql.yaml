# @package _global_
# Flow Q-learning, with the defaults of arXiv 2502.02538.
defaults:
  - /model/flow: flow
  - /model/actor: one_step
  - /model/critic: ensemble
  - _self_

algo:
  name: fql
  # A success earns 100, against which the paper's 10 lets the actor follow the critic's errors.
  alpha: ${if_true:${.normalize_q_loss},10.0,${if_labelled:300.0,10.0}}
  alpha_warmup_steps: 0  # updates at the start in which alpha is multiplied by the factor; the paper has none
  alpha_warmup_factor: 0.333
  q_agg: mean
  normalize_q_loss: false
  flow_steps: 10
  discount: 0.99
  tau: 0.005
  td_steps: ${if_success_only:50,1}  # one-step targets are slow to carry a single reward back
