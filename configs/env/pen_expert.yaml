defaults:
  - pen
  - _self_

dataset: D4RL/pen/expert-v2
