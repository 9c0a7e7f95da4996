id: AdroitHandPen-v1
dataset: D4RL/pen/human-v2
# D4RL's reference returns.
min_return: 96.262799
max_return: 3076.833102
