"""One algorithm's update, scaled: stacked, traced, compiled and captured."""
