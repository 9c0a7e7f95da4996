"""Several datasets as one: reading each, matching their columns by name, and joining their rows."""
