# @package _global_
# At a lower learning rate, the flow policy fits the actions of a trained agent too loosely to balance the pendulum.
algo:
  expectile: 0.7
  flow_steps: 5
  lr: 1.0e-2
  lr_schedule: cosine
  tau: 0.02
