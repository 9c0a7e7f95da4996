# A simulator that is fitted to the dataset. It serves evaluation and trainer.online_steps.
kwargs:
  steps: null  # bounds the updates of each fit
  penalty: 1.0  # for doubtful steps in the online phase, in standard deviations of the logged rewards
caveat: Returns in the learned simulator are estimates. It may overrate a policy that acts unlike the log.
