"""A randomised comparison of a policy with the incumbent, on the real system."""
