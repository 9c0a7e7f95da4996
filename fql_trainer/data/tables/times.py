"""A column of times, as seconds."""

import contextlib
import re
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from fql_trainer.data.tables.cells import is_text, trimmed
from fql_trainer.errors import UserError
from fql_trainer.keys import plain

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


def look_like_dates(cells: pa.Array) -> bool:
    if is_text(cells):
        if (pc.mean(pc.match_substring_regex(trimmed(cells), r"\d[-/:]|\d\.\d+\.|\pL{3}")).as_py() or 0) > 0.5:
            return True
    elif not pa.types.is_integer(cells.type):
        return bool(pa.types.is_temporal(cells.type) and not pa.types.is_duration(cells.type))
    return bool(pc.all(pc.match_substring_regex(trimmed(cells), DIGITS_OF_A_DATE)).as_py())


def from_numbers(values: np.ndarray, name: str) -> np.ndarray:
    word = plain(name).rpartition("_")[2]
    named = (unit for spellings, unit in NAMED_UNITS.items() if re.fullmatch(spellings, word))
    by_size = (unit for least, unit in UNITS.items() if np.nanmin(values) > least)
    return values * next(named, next(by_size, 1))


def from_dates(cells: pa.ChunkedArray, spelling: str | None, place: Callable[[int], str]) -> list[np.ndarray]:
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
                readings.append((dates - dates.min()).dt.total_seconds().to_numpy())
    if not readings:
        kind = "a date with its time" if text.iloc[farthest] == first else "a time like the others"
        raise UserError(
            f"In {place(farthest)}, {text.iloc[farthest]!r} cannot be read as {kind}. Correct "
            "it, give the spelling as in \"dataset.time_format='%d.%m.%Y %H:%M'\", or set dataset.columns.time=[]."
        )
    return readings
