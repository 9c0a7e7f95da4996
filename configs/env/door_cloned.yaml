defaults:
  - door
  - _self_

dataset: D4RL/door/cloned-v2
