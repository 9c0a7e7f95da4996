# @package _global_
# A task for a CPU, on recorded data from good and bad policies: a third of the episodes each from the bundled one,
# the same at half strength, and random actions.
defaults:
  - halfcheetah@env
  - _self_

env:
  dataset: null
  behaviour:
    policy: halfcheetah_mixed
    noise: 0.1
model:
  hidden: [128, 128]
algo:
  lr: 3.0e-3
  lr_schedule: cosine
trainer:
  steps: 20000
  batch_size: 128
eval:
  episodes: 30
