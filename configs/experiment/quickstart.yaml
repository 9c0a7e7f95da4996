# @package _global_
# A first result within minutes on a laptop: small networks, and the preset's recorded data in place of a download.
dataset:
  recorded: true
model:
  hidden: [128, 128]
algo:
  lr: 3.0e-3
  lr_schedule: cosine
trainer:
  steps: 8000
  batch_size: 128
eval:
  every: 2000
