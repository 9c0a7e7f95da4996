# No simulator, and so no evaluation.
