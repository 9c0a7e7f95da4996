"""What is made of finished runs: their ranking, and their report."""
