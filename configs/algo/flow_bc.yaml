# @package _global_
# Behaviour cloning with a flow policy.
defaults:
  - /model/flow: flow
  - _self_

algo:
  name: flow_bc
  flow_steps: 10
