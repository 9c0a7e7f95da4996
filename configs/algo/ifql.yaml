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
  candidates: ${if_labelled:2,32}  # a critic learns too little from success labels to be followed far
  discount: 0.99
  tau: 0.005
  td_steps: 1
