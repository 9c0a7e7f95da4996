"""A column of times, as seconds."""

import contextlib
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from fql_trainer.data.tables.cells import is_text, trimmed
from fql_trainer.specs import TimeColumn
from fql_trainer.support.errors import UserError
from fql_trainer.support.keys import plain

#: Unix times that are this large count in nanoseconds, microseconds or milliseconds, and not in seconds.
UNITS = {1e17: 1e-9, 1e14: 1e-6, 1e11: 1e-3}
#: In seconds, by the last word of a column's name.
NAMED_UNITS = {
    "ns|nanoseconds?": 1e-9,
    "[uµμ]s|microseconds?": 1e-6,
    "ms|msec|millis|milliseconds?": 1e-3,
    "mins?|minutes?": 60,
    "h|hrs?|hours?": 3_600,
    "d|days?": 86_400,
}
#: Such as 20240314100000, with or without the seconds.
DIGITS_OF_A_DATE = r"^(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d[0-2]\d([0-5]\d){1,2}$"
HOUR, DAY = 3_600, 86_400
#: A spreadsheet counts days from 30 December 1899. Its counts between these stand for the years 1982 to 2064.
SPREADSHEETS_ZERO, SPREADSHEET_DAYS = -25_569 * DAY, (30_000, 60_000)
#: In seconds. Counts that rise by one of these are days, since no logger steps by 1/96 of a second.
USUAL_INTERVALS = (1, 2, 5, 10, 15, 20, 30, 60, 120, 300, 600, 900, 1_200, 1_800, 3_600, 7_200, 14_400)
#: A time zone that follows a time of day.
ZONE = r"(:\d\d(?:[.,]\d+)?)\s*(Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)$"
UTC = "UTC"
#: Numbers of seconds between these are taken for Unix times. The first is in 1979.
UNIX_SECONDS = 3e8, 1e11


class Times(NamedTuple):
    """One way to read a table's times."""

    #: From any origin, and with the time zones applied.
    seconds: np.ndarray
    source: TimeColumn
    text: Any = None

    def as_written(self) -> np.ndarray:
        """Unix seconds that a wall clock showed. Habits and tariffs follow that, so time zones are ignored."""
        return self.seconds + self.source.origin if self.text is None else wall_clock(self.text, self.source.format)

    def zones(self) -> tuple[str, ...]:
        """As a `Timing` has them."""
        if self.text is None:
            return (UTC,) if not self.source.origin and np.nanmin(self.seconds) > UNIX_SECONDS[0] else ()
        if np.isnan(offsets_of(self.text.iloc[:1])[0]):
            return ()
        offsets = np.unique(offsets_of(self.text.iloc[:: 1 + len(self.text) // 10_000]))
        return tuple(map(zone_name, offsets[~np.isnan(offsets)])) if offsets.any() else (UTC,)


def look_like_dates(cells: pa.Array) -> bool:
    if is_text(cells):
        if (pc.mean(pc.match_substring_regex(trimmed(cells), r"\d[-/:]|\d\.\d+\.|\pL{3}")).as_py() or 0) > 0.5:
            return True
    elif not pa.types.is_integer(cells.type):
        return bool(pa.types.is_temporal(cells.type) and not pa.types.is_duration(cells.type))
    return bool(pc.all(pc.match_substring_regex(trimmed(cells), DIGITS_OF_A_DATE)).as_py())


def from_numbers(values: np.ndarray, name: str) -> Times:
    word = plain(name).rpartition("_")[2]
    named = (unit for spellings, unit in NAMED_UNITS.items() if re.fullmatch(spellings, word))
    by_size = (unit for least, unit in UNITS.items() if np.nanmin(values) > least)
    unit = next(named, next(by_size, None))
    if unit in (None, DAY) and not re.fullmatch("s|secs?|seconds?", word) and _count_days(values, name):
        return Times(np.round(values * DAY), TimeColumn((name,), unit=DAY, origin=SPREADSHEETS_ZERO))
    return Times(values * (unit or 1), TimeColumn((name,), unit=unit or 1))


def require_a_unit(times: Times) -> None:
    """A clock needs to know whether numbers such as 45300 are seconds or a spreadsheet's days."""
    (name,), low, high = times.source.names, np.nanmin(times.seconds), np.nanmax(times.seconds)
    named = re.search("(^|_)(s|secs?|seconds?)$", plain(name))
    if times.source.unit == 1 and not named and SPREADSHEET_DAYS[0] < low <= high < SPREADSHEET_DAYS[1]:
        raise UserError(
            f"The times, such as {low:g}, may be seconds or a spreadsheet's count of days, and dataset.clock needs to "
            f"know. Save them as dates, or name the column {name} [s] or {name} [d] and give it in "
            "dataset.columns.time."
        )


def _count_days(values: np.ndarray, name: str) -> bool:
    rises = np.diff(values[:10_000])
    if not (SPREADSHEET_DAYS[0] < np.nanmin(values) <= np.nanmax(values) < SPREADSHEET_DAYS[1] and (rises > 0).any()):
        return False
    usual = DAY * np.quantile(rises[rises > 0], 0.5, method="lower")
    return bool(re.search("date|(^|_)(d|days?)$", plain(name))) or bool(
        np.isclose(usual, USUAL_INTERVALS, rtol=0.01).any()
    )


def from_dates(
    cells: pa.ChunkedArray, names: Sequence[str], spelling: str | None, place: Callable[[int], str]
) -> list[Times]:
    """One reading, or two if the day and the month could each be the other."""
    text = cells.to_pandas()
    first = text.dropna().iloc[0]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the order of day and month
        guesses = [guess_datetime_format(first, dayfirst=day) for day in (False, True)]
    year_first = [guess for guess in guesses[:1] if guess and guess.startswith("%Y")]
    spellings = [spelling] if spelling else ["ISO8601", *year_first] if year_first else [*filter(None, guesses)]
    readings, farthest = [], int(text.notna().argmax())
    for candidate in dict.fromkeys(spellings):
        with contextlib.suppress(ValueError):
            dates = pd.to_datetime(text, format=candidate, errors="coerce", utc=True)
            if (failed := dates.isna() & text.notna()).any():
                farthest = max(farthest, int(failed.argmax()))
            else:
                seconds = (dates - dates.min()).dt.total_seconds().to_numpy()
                seconds = _without_repeated_hours(seconds, dates)
                readings.append(Times(seconds, TimeColumn(tuple(names), candidate), text))
    if not readings:
        kind = "a date with its time" if text.iloc[farthest] == first else "a time like the others"
        raise UserError(
            f"In {place(farthest)}, {text.iloc[farthest]!r} cannot be read as {kind}. Correct it, give the format as "
            "in \"dataset.time_format='%d.%m.%Y %H:%M'\", or set dataset.columns.time=[]."
        )
    return readings[:1] if year_first else readings


def _without_repeated_hours(seconds: np.ndarray, dates: pd.Series) -> np.ndarray:
    """Local time goes back by an hour in the night when daylight saving ends. The times after that move up by one."""
    rise = np.diff(seconds, prepend=seconds[:1])
    if not (back := np.flatnonzero((rise < 0) & (rise > -HOUR))).size or not (rise > 0).any():
        return seconds
    when, usual = dates.iloc[back].dt, np.median(rise[rise > 0])
    changes = (when.hour < 4) & when.month.isin([3, 4, 10, 11]) & (np.abs(rise[back] + HOUR - usual) < usual / 2)
    return seconds + HOUR * np.isin(np.arange(len(seconds)), back[changes.to_numpy()]).cumsum()


def share_of(period: str, seconds: np.ndarray) -> np.ndarray:
    """How much of the day, the week or the year has passed at each Unix time. A week begins on Monday.

    >>> [share_of(period, np.array(1_704_110_400.0)).round(4).item() for period in ("day", "week", "year")]
    [0.5, 0.0714, 0.0014]
    """
    if period == "year":
        year = np.floor(seconds).astype("datetime64[s]").astype("datetime64[Y]")
        start, end = (
            moment.astype("datetime64[s]").astype(np.float64) for moment in (year, year + np.timedelta64(1, "Y"))
        )
        return np.asarray((seconds - start) / (end - start))
    length = {"day": DAY, "week": 7 * DAY}[period]
    return np.asarray((seconds + 3 * DAY) % length / length)  # Unix time began on a Thursday


def wall_clock(text: pd.Series, spelling: str | None) -> np.ndarray:
    """NaN where the text does not have that spelling."""
    without_zone = text.astype(object).str.replace(ZONE, r"\1", regex=True)
    spelling = re.sub(r"\s*(%[zZ]|Z$|UTC$|GMT$)", "", spelling or "ISO8601")
    dates = pd.to_datetime(without_zone, format=spelling, errors="coerce", utc=True)
    return np.asarray((dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds(), float)


def offsets_of(text: pd.Series) -> np.ndarray:
    """In seconds from UTC, with NaN for a time that names no zone.

    >>> offsets_of(pd.Series(["06:00Z", "06:00:00-03:30", "06:00"])).tolist()
    [0.0, -12600.0, nan]
    """

    def seconds(zone: str) -> float:
        digits = zone[1:].replace(":", "").ljust(4, "0") if zone[0] in "+-" else "0000"
        return (-1 if zone[0] == "-" else 1) * (HOUR * int(digits[:2]) + 60 * int(digits[2:]))

    return np.array([seconds(found[2]) if (found := re.search(ZONE, cell)) else np.nan for cell in text], float)


def zone_name(offset: float) -> str:
    return "{}{:02}:{:02}".format("-" if offset < 0 else "+", *divmod(abs(int(offset)) // 60, 60))
