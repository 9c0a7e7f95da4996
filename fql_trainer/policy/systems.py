"""Which system each of a user's rows belongs to, and when it was observed."""

import contextlib
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fql_trainer.preprocessing.inputs import has_names
from fql_trainer.specs import Timing
from fql_trainer.support.errors import UserError
from fql_trainer.support.keys import Named


def systems_of(rows: Any) -> Any:
    """A data frame's index."""
    return getattr(rows, "index", None) if hasattr(rows, "columns") else None


def seconds_of(rows: Any, timing: Timing, shape: tuple[int, ...]) -> Tensor | None:
    """As [*shape, 1]. It is None if the rows have no time that can be read, since none is required."""
    if not has_names(rows):
        return None
    with contextlib.suppress(KeyError, UserError, ValueError):
        columns = [Named(rows).look_up(name) for name in timing.source.names]
        from fql_trainer.data.tables.new_times import instants  # late: pandas takes a second to import

        return torch.tensor(
            np.broadcast_to(instants(columns, timing.source, timing.zones), shape), dtype=torch.float64
        )[..., None]
    return None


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
