defaults:
  - hammer
  - _self_

dataset: D4RL/hammer/cloned-v2
