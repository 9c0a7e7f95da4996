"""A column of times, as seconds."""

import contextlib
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.tseries.api import guess_datetime_format

from fql_trainer.errors import UserError

#: Unix times that are this large count in nanoseconds, microseconds or milliseconds, and not in seconds.
UNITS = {1e17: 1e-9, 1e14: 1e-6, 1e11: 1e-3}


def from_numbers(values: np.ndarray) -> np.ndarray:
    return values * next((unit for least, unit in UNITS.items() if np.nanmin(values) > least), 1)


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
        raise UserError(
            f"In {place(farthest)}, {text.iloc[farthest]!r} cannot be read as a time like the others. Correct "
            "it, give the spelling as in \"dataset.time_format='%d.%m.%Y %H:%M'\", or set dataset.columns.time=[]."
        )
    return readings
