"""The trained policy, in the user's units, and its file."""
