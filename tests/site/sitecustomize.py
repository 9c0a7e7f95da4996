"""Python runs this in each process that a test starts. It spares them seconds of garbage collection."""

import atexit
import gc

gc.set_threshold(50_000)
atexit.register(gc.freeze)
