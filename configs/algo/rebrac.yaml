# @package _global_
# ReBRAC, with the networks of the FQL authors' code. Both α need tuning; these are d3rlpy's for HalfCheetah.
defaults:
  - /model/actor: deterministic
  - /model/critic: ensemble
  - _self_

algo:
  name: rebrac
  alpha: ${if_labelled:10.0,0.001}  # a critic learns too little from success labels to be followed far
  alpha_critic: 0.01
  penalty: sum
  actor_q: min
  actor_every: 2
  discount: 0.99
  tau: 0.005
  td_steps: 1
