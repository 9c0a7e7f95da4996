"""Choosing α: the runs to try, and the choice among them."""
