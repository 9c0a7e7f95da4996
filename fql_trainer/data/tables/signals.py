"""From the readings in each file to whole signals on one time line."""

import contextlib
import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fql_trainer.data.settings import DatasetSettings
from fql_trainer.data.tables import times
from fql_trainer.data.tables.cells import NumberReader, is_text, trimmed
from fql_trainer.data.tables.readings import ROW, TIME, Readings, one_array
from fql_trainer.data.tables.times import Times
from fql_trainer.data.tables.units import unit_behind, without_unit
from fql_trainer.data.tables.zones import HOUR, put_back
from fql_trainer.support.errors import UserError

#: Times are compared as whole numbers of microseconds, so that a reading at 0.3 s is not later than 3 × 0.1 s.
SECOND = 1_000_000
#: If a larger share of a signal's readings contradict others, they are not of one signal.
MOST_CONFLICTS = 0.2


@dataclass(frozen=True)
class Signal:
    #: In microseconds, and rising.
    times: np.ndarray
    cells: pa.Array
    #: For each reading, the seconds by which the log's own clock was ahead.
    offsets: np.ndarray
    #: For each reading, a number that is the same where the cells are.
    codes: np.ndarray


class ConflictError(UserError):
    """Readings under one name come from several sources."""


def merged(name: str, parts: Sequence[tuple[Times, pa.Array]]) -> Signal:
    """From each file's times and cells. Of several readings at one time, the last counts."""
    seconds, written = (np.concatenate([getattr(at, kind) for at, _ in parts]) for kind in ("seconds", "written"))
    cells, moments = one_array([values for _, values in parts]), np.round(seconds * SECOND).astype(np.int64)
    order = np.argsort(moments, kind="stable")
    codes, files = _codes(cells)[order], np.repeat(np.arange(len(parts)), [len(values) for _, values in parts])[order]
    is_last = np.diff(moments[order], append=np.iinfo(np.int64).max // 2) > 0
    contradicts = ~is_last[:-1] & (codes[1:] != codes[:-1])
    changes_file = np.diff(files) != 0
    within_files = (contradicts & ~changes_file).sum()
    between_files = (contradicts & changes_file).sum() + (np.diff(files[is_last]) != 0).sum()
    if within_files > MOST_CONFLICTS * is_last.sum() or between_files >= len(parts) + MOST_CONFLICTS * _overlap(parts):
        raise ConflictError(
            f"{name} has different values for the same times, as if it stood for several signals. If they are in "
            f"different files, put the name of the file or its folder first, as in FILE.{name}. If a "
            "column tells them apart, add it to dataset.columns.tag, or name it in dataset.columns.episode. If the "
            "times are too coarse, export finer ones."
        )
    kept = order[is_last]
    return Signal(moments[kept], cells.take(kept), (written - seconds)[kept].round(), codes[is_last])


def _overlap(parts: Sequence[tuple[Times, pa.Array]]) -> int:
    """How many readings lie before the end of a file that began earlier."""
    count, end = 0, -np.inf
    for seconds in sorted((at.seconds for at, _ in parts), key=np.min):
        count, end = count + int((seconds <= end).sum()), max(end, seconds.max())
    return count


def _codes(cells: pa.Array) -> np.ndarray:
    """One export may write 21.0 where another has 21."""
    if pa.types.is_nested(cells.type):
        cells = pa.array(map(str, cells.to_pylist()))
    elif is_text(cells):
        with contextlib.suppress(pa.ArrowInvalid):
            cells = trimmed(cells).cast(pa.float64())
    return cells.dictionary_encode(null_encoding="encode").indices.to_numpy()


def times_of(readings: Sequence[Readings], settings: DatasetSettings) -> list[Times]:
    """Files that write their times alike are read together, since one alone may not show where the month stands."""
    alike = defaultdict(list)
    for number, part in enumerate(readings):
        example = trimmed(part.cells[TIME].combine_chunks()[:1])[0].as_py() or ""
        alike[re.sub(r"[\w\s+]", "", example)[:2], part.time_columns, part.time_unit].append(number)
    found: dict[int, Times] = {}
    for numbers in alike.values():
        together = _read_together([readings[number] for number in numbers], settings, are_all=len(alike) == 1)
        found |= dict(zip(numbers, together, strict=True))
    if len({bool(at.zones) for at in found.values()}) > 1:
        zoned, local = (
            next(readings[n].file for n, at in found.items() if bool(at.zones) == has) for has in (True, False)
        )
        raise UserError(
            f"The times in {zoned} have a known zone, and those in {local} do not, so they cannot be lined up. Save "
            "all of them with their zone, or all in local time."
        )
    return _without_repeated_hours([found[number] for number in range(len(readings))])


def _read_together(readings: Sequence[Readings], settings: DatasetSettings, are_all: bool) -> list[Times]:
    names, columns = readings[0].time_columns, [part.cells[TIME].combine_chunks() for part in readings]
    edges = np.cumsum([0, *map(len, columns)])

    def place(index: int) -> str:
        part = int(np.searchsorted(edges, index, "right")) - 1
        row = readings[part].cells[ROW][index - edges[part]].as_py()
        return ", ".join(filter(None, [readings[part].file, f"row {row:,}", f"column {' and '.join(names)}"]))

    # `dataset.time_format` may be meant for the other files.
    is_iso = not are_all and re.match(r"\d{4}-\d\d-\d\d", trimmed(columns[0][:1])[0].as_py() or "")
    spelling = None if is_iso else settings.time_format
    if times.hold_dates(columns[:1] * len(names), spelling):
        options = times.from_dates(columns, names, spelling, place)
        spans = [np.ptp(option.written) for option in options]
        if len(options) > 1 and spans[0] == spans[1] and options[0].written[0] != options[1].written[0]:
            if not are_all:
                raise times.about_day_and_month(options, "readings that go together")
            if {"week", "year"} & {*settings.clock}:
                raise times.about_day_and_month(options, "clock")
        whole = options[int(np.argmin(spans))]  # with day and month swapped, a log would leap from month to month
    else:
        cells, reader = one_array(columns), NumberReader(settings.decimal)
        cells = without_unit(cells, unit, place) if (unit := unit_behind(cells)) else cells
        numbers = reader.read(cells, place, 1e30)[:, 0]
        reader.require_one_spelling()
        if np.isnan(numbers).any():
            raise UserError(
                f"In {place(int(np.isnan(numbers).argmax()))}, the time is empty. Fill it in, or remove the row."
            )
        whole = times.from_numbers(numbers, names[0], unit or readings[0].time_unit)
    return [whole.at(slice(start, stop)) for start, stop in itertools.pairwise(edges)]


def _without_repeated_hours(every: list[Times]) -> list[Times]:
    """Local time goes through one hour twice when daylight saving ends. One signal may show that for all of them.

    A reading in that hour belongs to the second pass, unless its signal goes back in time after it.
    """
    if any(at.zones or at.source.format is None for at in every):
        return every
    forwards = [slice(None, None, -1 if times.is_newest_first(at.written) else 1) for at in every]
    clocks = [at.written[direction] for at, direction in zip(every, forwards, strict=True)]
    hours = {start for clock in clocks for start in clock[put_back(clock)] // HOUR * HOUR}

    def shift(clock: np.ndarray, start: float) -> np.ndarray:
        within = (clock >= start) & (clock < start + HOUR)
        goes_back = within & np.roll(within, -1) & (np.diff(clock, append=np.inf) <= 0)
        is_first_pass = within & (goes_back[::-1].cumsum()[::-1] > 0)
        return np.asarray(HOUR * ((clock >= start) & ~is_first_pass))

    return [
        at._replace(seconds=(clock + sum(map(functools.partial(shift, clock), hours)))[direction])
        for at, clock, direction in zip(every, clocks, forwards, strict=True)
    ]
