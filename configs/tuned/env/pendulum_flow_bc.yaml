# @package _global_
# At a lower learning rate, the flow policy fits the actions of a trained agent too loosely to balance the pendulum.
algo:
  lr: 1.0e-2
  lr_schedule: cosine
trainer:
  steps: 12000
