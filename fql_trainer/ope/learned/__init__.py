"""A simulator that is learned from the data, and backtests of policies in it."""
