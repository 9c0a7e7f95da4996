# @package _global_
# No experiment.
