defaults:
  - relocate
  - _self_

dataset: D4RL/relocate/expert-v2
