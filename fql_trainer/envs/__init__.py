"""Making simulators, and playing and recording episodes in them."""
