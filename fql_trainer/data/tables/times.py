"""A column of times, as seconds."""

import contextlib
import re
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from fql_trainer.data.tables.cells import first_true, is_text, trimmed
from fql_trainer.data.tables.zones import HOUR, UTC, offsets_of, put_back, without_zones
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
#: A number follows a month's name. That tells it from a unit, as in `5 min`.
LIKE_A_DATE = r"\d[-/:]|\d\.\d+\.|\pL{3}.*\d"
#: Such as 20240314100000, with or without the seconds.
DIGITS_OF_A_DATE = r"^(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d[0-2]\d([0-5]\d){1,2}$"
DAY = 86_400
#: A spreadsheet counts days from 30 December 1899. Its counts between these stand for the years 1982 to 2064.
SPREADSHEETS_ZERO, SPREADSHEET_DAYS = -25_569 * DAY, (30_000, 60_000)
#: In seconds. Counts that rise by one of these are days, since no logger steps by 1/96 of a second.
USUAL_INTERVALS = (1, 2, 5, 10, 15, 20, 30, 60, 120, 300, 600, 900, 1_200, 1_800, 3_600, 7_200, 14_400)
#: The end of a day, as EnergyPlus and many meters write it.
MIDNIGHT = r"(^|[ T])24(:00(:00([.,]0+)?)?)$"
#: Dates without a year get the first of these in which all of them exist.
YEARS = 2001, 2004
#: Numbers of seconds between these are taken for Unix times. The first is in 1979.
UNIX_SECONDS = 3e8, 1e11


class Times(NamedTuple):
    """One way to read a table's times."""

    #: With the time zones applied, so that their differences are the time that has passed.
    seconds: np.ndarray
    #: Unix seconds that a wall clock showed. Habits and tariffs follow that, so time zones are ignored.
    written: np.ndarray
    source: TimeColumn
    #: As a `Timing` has them.
    zones: tuple[str, ...] = ()

    def text_at(self, index: int) -> str:
        is_a_date = self.source.format or self.source.origin or self.zones
        return (
            str(pd.Timestamp(round(self.written[index], 3), unit="s").round("ms"))
            if is_a_date
            else f"{self.written[index]:g} s"
        )

    def at(self, index: np.ndarray | slice) -> "Times":
        return self._replace(seconds=self.seconds[index], written=self.written[index])


def as_one_column(columns: Sequence[pa.Array]) -> pa.Array:
    """A date and a time of day are joined as text."""
    if len(columns) == 1 and not is_text(columns[0]):
        return columns[0]
    return pc.binary_join_element_wise(*map(trimmed, columns), " ")


def hold_dates(columns: Sequence[pa.Array], spelling: str | None) -> bool:
    return len(columns) > 1 or spelling is not None or look_like_dates(columns[0])


def look_like_dates(cells: pa.Array) -> bool:
    if is_text(cells):
        if (pc.mean(pc.match_substring_regex(trimmed(cells), LIKE_A_DATE)).as_py() or 0) > 0.5:
            return True
    elif not pa.types.is_integer(cells.type):
        return bool(pa.types.is_temporal(cells.type) and not pa.types.is_duration(cells.type))
    return bool(pc.all(pc.match_substring_regex(trimmed(cells), DIGITS_OF_A_DATE)).as_py())


def from_numbers(values: np.ndarray, name: str, stated_unit: str = "") -> Times:
    """The unit is the one that is stated under the header or behind the numbers, or else in the column's name."""
    word = plain(stated_unit or name).rpartition("_")[2]
    named = (unit for spellings, unit in NAMED_UNITS.items() if re.fullmatch(spellings, word))
    by_size = (unit for least, unit in UNITS.items() if np.nanmin(values) > least)
    unit = next(named, next(by_size, None))
    if unit in (None, DAY) and not re.fullmatch("s|secs?|seconds?", word) and _count_days(values, name):
        seconds = np.round(values * DAY) + SPREADSHEETS_ZERO
        return Times(seconds, seconds, TimeColumn((name,), unit=DAY, origin=SPREADSHEETS_ZERO))
    seconds = values * (unit or 1)
    zones = (UTC,) if np.nanmin(seconds) > UNIX_SECONDS[0] else ()
    return Times(seconds, seconds, TimeColumn((name,), unit=unit or 1), zones)


def require_a_clock(times: Times, periods: Sequence[str]) -> None:
    """A clock needs to know whether numbers such as 45300 are seconds or a spreadsheet's days, and a week the year."""
    if times.source.format is not None:
        if "week" in periods and _lacks_a_year(times.source.format):
            raise UserError(
                "Its dates have no year, so the day of the week is not known. Leave week out of dataset.clock, or save "
                "the dates with their year."
            )
        return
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
    parts: Sequence[pa.Array], names: Sequence[str], spelling: str | None, place: Callable[[int], str]
) -> list[Times]:
    """One reading, or two if the day and the month could each be the other. The `parts` follow one another."""
    is_typed = len({part.type for part in parts}) == 1 and pa.types.is_timestamp(parts[0].type)
    cells = pa.concat_arrays(parts if is_typed else [trimmed(part) for part in parts])
    if cells.null_count:
        raise UserError(
            f"In {place(first_true(cells.is_null()) or 0)}, the time is empty. Fill it in, or remove the row."
        )
    if is_typed:
        return [_from_timestamps(cells, names)]
    encoded = cells.dictionary_encode()  # a table with a row for each reading repeats every time
    text, index = encoded.dictionary, encoded.indices.to_numpy()
    offsets, zones = offsets_of(text)
    readings, farthest = [], 0
    for candidate in [spelling] if spelling else _spellings(without_zones(text[:1])[0].as_py()):
        with contextlib.suppress(ValueError):
            if (failed := np.isnan(written := wall_clock(text, candidate))).any():
                farthest = max(farthest, int(failed.argmax()))
                continue
            written = _across_new_year(written) if _lacks_a_year(candidate) else written
            source = TimeColumn(tuple(names), candidate)
            readings.append(Times(written - np.nan_to_num(offsets), written, source, zones).at(index))
            if candidate == "ISO8601":
                break
    if not readings:
        kind = "a time like the others" if farthest else "a date with its time"
        raise UserError(
            f"In {place(int((index == farthest).argmax()))}, {text[farthest].as_py()!r} cannot be read as {kind}. "
            "Correct it, give the format as in \"dataset.time_format='%d.%m.%Y %H:%M'\", or set "
            "dataset.columns.time=[]."
        )
    return readings


def _from_timestamps(cells: pa.Array, names: Sequence[str]) -> Times:
    per_second = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[cells.type.unit]
    seconds, written = (array.cast(pa.int64()).to_numpy() / per_second for array in (cells, pc.local_timestamp(cells)))
    zones = (UTC if cells.type.tz == "+00:00" else cells.type.tz,) if cells.type.tz else ()
    return Times(seconds, written, TimeColumn(tuple(names), "ISO8601"), zones)


def _spellings(example: str) -> list[str]:
    """The formats that a date may have. pandas guesses only those with a year of four digits, so it is given one.

    >>> _spellings("08/01 24:00:00"), _spellings("15-Jan-24 12:05:00 AM")
    (['%m/%d %H:%M:%S', '%d/%m %H:%M:%S'], ['%d-%b-%y %I:%M:%S %p'])
    """
    example = re.sub(MIDNIGHT, r"\g<1>00\2", example)
    example = re.sub(r"\d\d?(:[\d:.]+ ?)[AP]M", r"10\1AM", example, flags=re.IGNORECASE)
    example, short_year = re.subn(r"^(\d\d?[- ][A-Za-z]{3}[- ])(\d\d )", r"\g<1>20\2", example)
    example, no_year = re.subn(r"^(\d\d?([-/.])\d\d?)\.?(?=\s+\d\d?:)", r"\1\g<2>2004", dated := example)
    with warnings.catch_warnings(action="ignore"):  # about the order of day and month
        guesses = [guess for day in (False, True) if (guess := guess_datetime_format(example, dayfirst=day))]
    if guesses and guesses[0].startswith("%Y"):
        return ["ISO8601", guesses[0]]
    if no_year:
        guesses = [re.sub(".%Y", "." if ". " in dated else "", guess) for guess in guesses]
    return list(dict.fromkeys(guess.replace("%Y", "%y") if short_year else guess for guess in guesses))


def _lacks_a_year(spelling: str) -> bool:
    return bool(re.search("%[mbBj]", spelling)) and not re.search("%[YyG]", spelling)


def _across_new_year(written: np.ndarray) -> np.ndarray:
    """Dates without a year, such as those from November to February, begin after their longest pause."""
    days = np.unique(written // DAY)
    pauses, year = np.diff(days, append=days[-1]), 365 + (days[0] > 365 * (YEARS[1] - 1970))
    if pauses.max() <= max(31, year - np.ptp(days)):
        return written
    return written - year * DAY * (written // DAY > days[pauses.argmax()])


def without_repeated_hours(times: Times) -> Times:
    """Local time goes back by an hour in the night when daylight saving ends. The times after that move up by one."""
    if times.zones or times.source.format is None:
        return times
    forwards = slice(None, None, -1 if is_newest_first(times.written) else 1)
    repeats = np.isin(np.arange(len(times.written)), put_back(times.written[forwards]))
    return times._replace(seconds=times.seconds + HOUR * repeats.cumsum()[forwards])


def is_newest_first(seconds: np.ndarray) -> bool:
    return bool(np.sign(np.diff(seconds)).sum() < 0)


def about_day_and_month(readings: Sequence[Times], effect: str) -> UserError:
    first, second = (reading.source.format for reading in readings)
    return UserError(
        f"In its dates, either the day or the month may come first, and that changes the {effect}. Give the format, "
        f"as \"dataset.time_format='{second}'\" or \"dataset.time_format='{first}'\"."
    )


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


def wall_clock(text: pa.Array, spelling: str) -> np.ndarray:
    """Unix seconds as they are written. It is NaN where the text does not have that spelling."""
    text = without_zones(text)
    next_day = pc.match_substring_regex(text, MIDNIGHT).to_numpy(zero_copy_only=False)
    cells = (pc.replace_substring_regex(text, MIDNIGHT, r"\100\2") if next_day.any() else text).to_pandas()
    spelling = re.sub(r"\s*(%[zZ]|(?<!%)\b(Z|UTC|[A-Z]{2,4}T)$|(?<=%[Sf])Z$)", "", spelling.strip())

    def parsed(dates: pd.Series, form: str) -> np.ndarray:
        since = pd.to_datetime(dates, format=form, errors="coerce", utc=True) - pd.Timestamp(0, tz=UTC)
        return np.asarray(since.dt.total_seconds(), float) + DAY * next_day

    if not _lacks_a_year(spelling):
        return parsed(cells, spelling)
    by_year = [parsed(f"{year} " + cells, f"%Y {spelling}") for year in YEARS]
    return min(by_year, key=lambda seconds: np.isnan(seconds).sum())
