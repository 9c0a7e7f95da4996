# @package _global_
# IFQL, with the defaults of the FQL authors' code.
defaults:
  - /model/flow: flow
  - /model/critic: ensemble
  - /model/value: value
  - _self_

algo:
  name: ifql
  expectile: 0.9
  flow_steps: 10
  candidates: 32
  discount: 0.99
  tau: 0.005
  td_steps: 1
