"""Columns of dates that are not named like a time."""

import contextlib
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from fql_trainer.data.tables import times
from fql_trainer.data.tables.cells import trimmed
from fql_trainer.support.errors import UserError

ROWS_THAT_TELL, FEWEST_ROWS = 2_000, 5
#: The dates of a log move in one direction in at least this share of its rows. An episode may begin earlier.
STEADY = 0.9


def date_columns(cells: Mapping[str, pa.Array]) -> dict[str, bool]:
    """Those that hold dates, and for each whether it moves on from row to row as the time of a log does."""
    found = {}
    for name, column in cells.items():
        with contextlib.suppress(UserError, pa.ArrowException):  # it holds something else
            if times.look_like_dates(column[:FEWEST_ROWS]) and len(
                text := trimmed(column[:ROWS_THAT_TELL]).drop_null()
            ):
                readings = times.from_dates([text], [name], None, str)
                found[name] = not trimmed(column).null_count and any(
                    _is_steady(reading.seconds) for reading in readings
                )
    return found


def _is_steady(seconds: np.ndarray) -> bool:
    rise = np.diff(seconds)
    return len(seconds) >= FEWEST_ROWS and max((rise > 0).mean(), (rise < 0).mean()) >= STEADY
