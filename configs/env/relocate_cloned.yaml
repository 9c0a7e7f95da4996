defaults:
  - relocate
  - _self_

dataset: D4RL/relocate/cloned-v2
