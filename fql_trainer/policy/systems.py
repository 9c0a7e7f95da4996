"""Telling from the indexes of two data frames whether their rows are the same systems in another order."""

from typing import Any

import numpy as np


def places_among(before: Any, now: Any) -> np.ndarray | None:
    """For each label of `now`, its place in `before`, or −1. It is None if the labels do not name systems.

    They do if both indexes have the same ones, or share some that are text. Row numbers and times do neither.

    >>> import pandas as pd
    >>> places_among(pd.Index(["north", "south"]), pd.Index(["south", "east"])).tolist()
    [1, -1]
    >>> places_among(pd.Index([0, 1]), pd.Index([1, 2])) is None
    True
    """
    if before is None or now is None or len(before) != len(now) or not (before.is_unique and now.is_unique):
        return None
    known = {label: place for place, label in enumerate(before)}
    places = np.array([known.get(label, -1) for label in now], int)
    shared_names = any(isinstance(label, str) and label in known for label in now)
    return places if shared_names or (places >= 0).all() else None
