"""Off-policy evaluation: what a policy is worth, judged from the log alone."""
