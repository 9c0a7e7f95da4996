defaults:
  - hammer
  - _self_

dataset: D4RL/hammer/expert-v2
