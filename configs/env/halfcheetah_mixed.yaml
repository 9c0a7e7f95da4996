# Recorded data from good and bad policies: a third of the episodes each from the bundled one, the same at half
# strength, and random actions.
defaults:
  - halfcheetah
  - _self_

dataset: null
behaviour:
  policy: halfcheetah_mixed
  noise: 0.1
