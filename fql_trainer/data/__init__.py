"""From a file to checked, scaled transitions on the device."""
