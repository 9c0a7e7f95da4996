"""The times of the rows that a policy is given, on the clock that its log had.

A time may be written as in the log, or be a date object or ISO 8601 text. `zones` are those of a `Timing`.
"""

import datetime
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fql_trainer.data.tables.cells import NumberReader
from fql_trainer.data.tables.times import UNITS, UNIX_SECONDS, look_like_dates, wall_clock
from fql_trainer.data.tables.zones import UTC, offsets_of, zone_name
from fql_trainer.specs import TimeColumn
from fql_trainer.support.errors import UserError


def on_the_logs_clock(columns: Sequence[Any], source: TimeColumn, zones: Sequence[str]) -> np.ndarray:
    """`Times.written`, as the log would have written those instants."""
    cells, text = _cells(columns)
    seconds, offsets = _read(cells, text, source, zones)
    if source.format is None and not source.origin:  # Unix time has no zone but UTC
        zones = [UTC]
    if not zones or np.isnan(offsets).all():
        return seconds.reshape(np.shape(columns[0]))
    if zones[0][0] not in "+-":
        local = pd.to_datetime(seconds - offsets, unit="s", utc=True).tz_convert(zones[0]).tz_localize(None)
        seconds = np.where(np.isnan(offsets), seconds, (local - pd.Timestamp(0)).total_seconds())
    else:
        for row in np.flatnonzero(~np.isnan(offsets)):
            if zone_name(offsets[row]) not in zones and not set(zones) <= _offsets_in_a_year(cells.iloc[row]):
                raise UserError(
                    f"{' and '.join(source.names)} is {text.iloc[row]!r}, but the log had only the offset "
                    f"{' and '.join(zones)}, so it is not known what its clock would show. Pass the local time "
                    "without an offset, or a date object with the log's own time zone, such as Europe/Berlin."
                )
    return seconds.reshape(np.shape(columns[0]))


def instants(columns: Sequence[Any], source: TimeColumn, zones: Sequence[str]) -> np.ndarray:
    """Seconds with any time zone applied, so that their differences are the time that has passed."""
    seconds, offsets = _read(*_cells(columns), source, zones)
    return np.reshape(seconds - np.nan_to_num(offsets), np.shape(columns[0]))


def _cells(columns: Sequence[Any]) -> tuple[pd.Series, pd.Series]:
    """The first column, and all of them as one text."""
    cells = [pd.Series(np.ravel(np.asarray(column, object)), dtype=object) for column in columns]
    text = cells[0].map(str).str.strip()
    for more in cells[1:]:  # a date that is followed by a time may have a midnight of its own
        text = text.str.removesuffix(" 00:00:00") + " " + more.map(str).str.strip()
    return cells[0], text


def _read(cells: pd.Series, text: pd.Series, source: TimeColumn, zones: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Seconds as they are written, and each time's offset from UTC, which is NaN where it names none."""
    name = " and ".join(source.names)
    as_text = pa.array(text, pa.string())
    if source.format is None and not look_like_dates(as_text):
        numbers = NumberReader(None).read(as_text, lambda index: name, 1e30)[:, 0]
        seconds, offsets = _seconds(numbers, source, is_unix=UTC in zones), np.full(len(text), np.nan)
    else:
        seconds, offsets = wall_clock(as_text, "ISO8601"), offsets_of(as_text)[0]
        if source.format and source.format != "ISO8601":
            local = wall_clock(as_text, source.format)
            is_a_date = cells.map(lambda cell: hasattr(cell, "year")).to_numpy(bool)
            seconds = np.where(np.isnan(local) | is_a_date, seconds, local)
    if np.isnan(seconds).any():
        like = f"in the format {source.format}" if source.format else "as a number, in the unit that the log had"
        raise UserError(
            f"{name} is {text.iloc[int(np.isnan(seconds).argmax())]!r}, which is not a time. Pass it {like}."
        )
    return seconds, offsets


def _seconds(numbers: np.ndarray, source: TimeColumn, is_unix: bool) -> np.ndarray:
    """A Unix time tells its unit by its size. A number that cannot be meant in the log's unit becomes NaN."""
    seconds, (earliest, latest) = numbers * source.unit, UNIX_SECONDS
    if source.origin:
        return np.where(np.abs(seconds) < latest, np.round(seconds) + source.origin, np.nan)
    unix = numbers * np.select([numbers > least for least in UNITS], list(UNITS.values()), 1)
    misread = (seconds > latest) | (is_unix & (seconds < earliest))
    return np.where(misread, np.where(unix > earliest, unix, np.nan), seconds)


def _offsets_in_a_year(cell: Any) -> set[str]:
    """Those of a date object's time zone, in winter and in summer."""
    zone = getattr(cell, "tzinfo", None)
    offsets = [zone.utcoffset(datetime.datetime(cell.year, month, 15)) for month in (1, 7)] if zone else []
    return {zone_name(offset.total_seconds()) for offset in offsets}
