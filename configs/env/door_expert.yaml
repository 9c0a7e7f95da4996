defaults:
  - door
  - _self_

dataset: D4RL/door/expert-v2
