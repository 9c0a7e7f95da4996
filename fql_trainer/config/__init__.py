"""Hydra, and the step from a config to typed settings."""
