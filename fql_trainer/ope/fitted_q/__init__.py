"""Evaluating policies from logged data alone."""
