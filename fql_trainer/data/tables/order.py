"""Putting a table's rows in order, and finding the ends that its ids, steps and times imply."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fql_trainer.data.tables import times
from fql_trainer.data.tables.table import Table
from fql_trainer.support.errors import UserError
from fql_trainer.support.plurals import amount

#: A pause this many times the usual one is worth a warning.
LONG_PAUSE = 20
#: On a regular clock, a pause this many times the usual one has lost a row.
HOLE = 1.75
#: A clock is regular if this share of its pauses are about the usual one.
SHARE_OF_A_REGULAR_CLOCK = 0.8


class Arrangement(NamedTuple):
    #: The rows in their right order, or None if they are. The flags below follow that order.
    order: np.ndarray | None
    ends: np.ndarray
    #: Rows after which steps are missing.
    gaps: np.ndarray
    #: Those among `ends` where the time pauses.
    pauses: np.ndarray
    warnings: list[str]
    #: Whether a step or a time rises from each row of an episode to the next.
    counted: bool
    #: The longest pause, in seconds, across which two rows would still form a transition.
    longest_step: float
    usual_step: float


def in_order(table: Table) -> tuple[Table, Arrangement]:
    """The sorted table has one reading of its times, and no longer the arrays of its ids and its steps.

    Its other arrays are those of `table`, sorted in place, since a copy would double the memory that reading takes.
    """
    settings, arrays = table.settings, dict(table.arrays)
    ids, step = (arrays.pop(field)[:, 0] if field in arrays else None for field in ("episodes", "steps"))
    for key in ("max_gap", "clock"):
        if getattr(settings, key) and not table.times:
            raise UserError(
                f"dataset.{key} needs a column of times, and none was recognised. Set dataset.columns.time."
            )
    if settings.clock:
        times.require_a_clock(table.times[0], settings.clock)
    group, max_gap = _groups(table, ids, has_steps=step is not None), settings.max_gap
    if max_gap is not None and max_gap < 1 and table.times[0].source.origin:
        max_gap *= times.DAY  # it is given in the column's own unit
    readings: list[np.ndarray | None] = [reading.seconds for reading in table.times]
    options = [arrange(group, step, seconds, max_gap, table.place) for seconds in readings or [None]]
    if len(options) > 1:
        first, second = options
        if not (np.array_equal(first.order, second.order) and np.array_equal(first.ends, second.ends)):  # type: ignore[arg-type]
            raise times.about_day_and_month(table.times, "episodes")
        if {"week", "year"} & {*settings.clock} and len(first.warnings) == len(second.warnings):
            raise times.about_day_and_month(table.times, "clock")
    best = min(range(len(options)), key=lambda number: len(options[number].warnings))
    table = replace(table, arrays=arrays, times=table.times[best : best + 1])
    if (order := options[best].order) is not None:
        for column in (column for array in arrays.values() for column in array.T):
            column[:] = column[order]
        table = replace(table, file_numbers=table.file_numbers[order], row_numbers=table.row_numbers[order])
        images = {name: [files[row] for row in order] for name, files in table.images.items()}
        table = replace(table, times=[reading.at(order) for reading in table.times], images=images)
    return table, options[best]


def _groups(table: Table, ids: np.ndarray | None, has_steps: bool) -> np.ndarray:
    """An episode goes on into the next file only where its id or its time says so. Ids may start anew in each."""
    files = table.file_numbers
    if ids is None:
        return files if table.settings.max_gap is None else np.zeros_like(files)
    count = int(ids.max()) + 1
    each_in_one_run = count > 1 and np.count_nonzero(np.diff(ids)) + 1 == count
    return ids if has_steps or each_in_one_run else files * float(count) + ids


def arrange(
    group: np.ndarray,
    step: np.ndarray | None,
    time: np.ndarray | None,
    max_gap: float | None,
    place: Callable[[int], str],
) -> Arrangement:
    """No episode spans two groups. An empty step or time is NaN, and belongs to a final observation."""
    order = np.argsort(group, kind="stable") if (group[1:] < group[:-1]).any() else None

    def ordered(values: np.ndarray) -> np.ndarray:
        return values if order is None else values[order]

    def row(index: int | np.integer) -> str:
        return place(int(index) if order is None else order[index])

    ends = np.append(np.diff(ordered(group)) != 0, True)
    clock, what = (time, "time") if step is None else (step, "step")
    if clock is not None:
        rise = _rise(ordered(clock))
        back = ~ends & ((rise < 0) if step is None else (rise <= 0))
        if back.any() and _starts_anew(ordered(clock), rise, ends, back):
            ends |= back
        elif back.any():
            order = np.lexsort((clock, group))
            if (tied := ~ends & (_rise(clock[order]) == 0)).any():
                raise UserError(
                    f"{row(tied.argmax())} and {row(tied.argmax() + 1)} have the same {what}, so the rows' order is "
                    "ambiguous. Remove the duplicate, name a column that tells episodes apart with "
                    f"dataset.columns.episode, or keep the file's order with dataset.columns.{what}=[]."
                    + (" Exports that overlap are merged if you set dataset.period." if step is None else "")
                )

    (gaps, pauses), warnings, longest_step, usual_step = np.zeros((2, len(ends)), bool), [], 0.0, 0.0
    counted = clock is not None and bool((_rise(ordered(clock))[~ends] > 0).all())
    if time is not None:
        pause = np.where(ends, np.nan, np.diff(ordered(time), append=np.nan))
        if np.nanmin(time) > times.UNIX_SECONDS[0]:  # such large numbers are exact only to a microsecond
            pause = pause.round(6)
        if step is None and (still := pause == 0).any():
            warnings.append(
                f"The time repeats in {amount(still.sum(), 'row')}, first in {row(still.argmax() + 1)}. Such rows are "
                "read as separate steps, which is right if the timestamps are coarse. If they are duplicates, remove "
                "them. If the logs of several machines are mixed, give each its own ids in dataset.columns.episode."
            )
        if max_gap is not None:
            _require_seconds(time, pause, max_gap)
            ends |= (pauses := pause > max_gap)
        elif step is None and (gaps := _holes(pause)).any():
            warnings.append(
                f"A row comes every {_usual(pause):g} seconds, but the log has {amount(gaps.sum(), 'hole')}, the "
                f"first of {pause[gaps][0]:,g} seconds after {row(gaps.argmax())}. No transition is made across a "
                "hole. If episodes end there, set dataset.max_gap below a hole's length. If the holes do no harm, set "
                f"it above the longest, {pause[gaps].max():,g}."
            )
        elif (long := pause > LONG_PAUSE * _usual(pause)).any():
            warnings.append(
                f"The log has {amount(long.sum(), 'long pause')}, the first for {pause[long][0]:,g} seconds after "
                f"{row(long.argmax())}, while rows are usually {_usual(pause):g} seconds apart. If episodes end there, "
                "set dataset.max_gap."
            )
        usual_step = _usual(pause)
        longest_step = max_gap or float(np.nanmax(pause[~gaps], initial=HOLE * _usual(pause)))
    if step is not None:
        rise = np.where(ends, np.nan, np.diff(ordered(step), append=np.nan))
        if (gaps := rise > 1.5 * _usual(rise)).any():
            warnings.append(
                f"Steps are missing in {amount(gaps.sum(), 'place')}, first after {row(gaps.argmax())}. No transition "
                "is made across them. If the step column does not count steps, set dataset.columns.step=[]."
            )
    return Arrangement(order, ends, gaps, pauses, warnings, counted, longest_step, usual_step)


def _holes(pause: np.ndarray) -> np.ndarray:
    """Where a clock that is otherwise regular misses a row or more."""
    known, usual = pause[~np.isnan(pause)], _usual(pause)
    regular = len(known) > 10 and (np.abs(known - usual) <= 0.2 * usual).mean() >= SHARE_OF_A_REGULAR_CLOCK
    return (pause > HOLE * usual) & regular


def _rise(clock: np.ndarray) -> np.ndarray:
    """To the next row. An empty cell counts as later than any other."""
    return np.diff(np.nan_to_num(clock, nan=1e300), append=1e300)


def _usual(rise: np.ndarray) -> float:
    rises = rise[(rise > 0) & (rise < 1e299)]
    return float(np.quantile(rises[:100_000], 0.5, method="lower")) if len(rises) else 1.0


def _starts_anew(clock: np.ndarray, rise: np.ndarray, ends: np.ndarray, back: np.ndarray) -> bool:
    """Whether the clock only ever goes back to where it began, as one that counts from each episode's start does."""
    groups, runs = np.flatnonzero(np.roll(ends, 1)), np.flatnonzero(np.roll(ends | back, 1))
    beginning = np.fmin.reduceat(clock, groups)[np.searchsorted(groups, runs, "right") - 1]
    return bool((clock[runs] - beginning < _usual(rise[~ends]) / 2).all())


def _require_seconds(time: np.ndarray, pause: np.ndarray, max_gap: float) -> None:
    if 30_000 < np.nanmin(time) < 60_000 and _usual(pause) < 0.05 and not (pause > max_gap).any():
        raise UserError(
            f"The times, such as {np.nanmin(time):g}, look like a spreadsheet's count of days, but dataset.max_gap is "
            "in seconds. Save them as dates or as seconds, or give dataset.max_gap in days."
        )
    if _usual(pause) > max_gap:
        raise UserError(
            f"dataset.max_gap is {max_gap:g} seconds, but rows usually lie {_usual(pause):g} apart, so nearly every "
            "row would end an episode. Raise dataset.max_gap. Times that are plain numbers count as seconds, unless "
            "the header names a unit."
        )
