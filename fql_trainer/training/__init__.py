"""What happens at which step, and what a run leaves in its folder."""
