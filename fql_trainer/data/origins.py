"""Where a dataset can come from."""

from typing import Literal

#: Where data comes from. `random` episodes are the start for learning online from nothing.
DataOrigin = Literal["file", "memory", "downloaded", "recorded", "regenerated", "random"]
#: The name of data that a Python caller passes.
IN_MEMORY = "the data in memory"
