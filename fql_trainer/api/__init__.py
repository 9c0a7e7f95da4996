"""The functions that `fql_trainer` offers. Each command is a thin shell over the one with its name."""
