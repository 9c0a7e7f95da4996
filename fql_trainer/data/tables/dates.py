"""Columns of dates that are not named like a time."""

import contextlib
import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from fql_trainer.data.names import bare
from fql_trainer.data.tables import times
from fql_trainer.data.tables.cells import trimmed
from fql_trainer.support.errors import UserError

ROWS_THAT_TELL, FEWEST_ROWS = 2_000, 5
#: The dates of a log move in one direction in at least this share of its rows. An episode may begin earlier.
STEADY = 0.9
LIKE_A_TIME = re.compile(r"(^|_)(time|time_?stamp|date_?time)(_\d+)?$")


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


def own_time_columns(cells: Mapping[str, pa.Array]) -> dict[str, str]:
    """In a trend export, each signal follows a time column of its own. This gives that one for each other column."""
    names = [name for name in cells if name.strip()]
    times = list(date_columns(cells)) or [name for name in names if _counts_time(name, cells[name])]
    width = len(names) // max(1, len(times))
    if len(times) < 2 or width < 2 or names[::width] != times or all(cells[name] == cells[times[0]] for name in times):
        return {}
    return {name: times[place // width] for place, name in enumerate(names) if name not in times}


def _counts_time(name: str, cells: pa.Array) -> bool:
    with contextlib.suppress(pa.ArrowException):  # it holds no numbers
        if LIKE_A_TIME.search(bare(name)):
            return _is_steady(trimmed(cells[:ROWS_THAT_TELL]).drop_null().cast(pa.float64()).to_numpy())
    return False


def _is_steady(seconds: np.ndarray) -> bool:
    rise = np.diff(seconds)
    return len(seconds) >= FEWEST_ROWS and max((rise > 0).mean(), (rise < 0).mean()) >= STEADY
