# A search run by W&B: `wandb sweep sweep.yaml`, then `wandb agent SWEEP_ID` with .venv activated.
# An agent trains one run at a time. For a plain grid, `-m` is much faster on a GPU.
project: fql_trainer
method: bayes
metric:
  name: eval/return_mean
  goal: maximize
parameters:
  algo.alpha:
    distribution: log_uniform_values
    min: 1
    max: 1000
  seed:
    values: [0, 1, 2]
command:
  - ${env}
  - ${interpreter}
  - -m
  - fql_trainer
  - algo=fql
  - env=halfcheetah
  - ${args_no_hyphens}  # Hydra takes key=value, not --key=value
