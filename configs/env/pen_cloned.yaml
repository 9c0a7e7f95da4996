defaults:
  - pen
  - _self_

dataset: D4RL/pen/cloned-v2
