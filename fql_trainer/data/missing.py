"""`dataset.missing`: what becomes of the rows that have an empty value."""

from dataclasses import replace

import numpy as np

from fql_trainer.data.column import spans
from fql_trainer.data.episodes.find import Episodes
from fql_trainer.data.extras import YES_OR_NO
from fql_trainer.data.rows import Rows
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.support.errors import UserError
from fql_trainer.support.plurals import amount


def hold_or_find_empty(rows: Rows, episodes: Episodes, settings: DatasetSettings) -> tuple[Rows, np.ndarray]:
    """With empty observations held if the settings say so, and a flag for the rows that still have an empty value."""
    if settings.missing == "refuse":
        return rows, np.zeros(len(rows), bool)
    if settings.missing == "hold":
        rows = _holding(rows, episodes)
    of_the_step = [rows.actions, rows.rewards, *rows.next.values()]
    of_the_step += [values.numbers for name, values in rows.extras.items() if name not in YES_OR_NO]
    empty = _any_empty(list(rows.current.values())) | (_any_empty(of_the_step) & ~rows.final)
    if (empty | rows.final).all():
        raise UserError(
            f"Every row has an empty cell, and the column {_emptiest(rows)} has the most. Export it again with its "
            "values, or choose the columns to read with dataset.columns."
        )
    if empty.any():
        note = f"An empty cell rules out {amount(empty.sum(), 'row')}, and the episodes are cut there."
        rows = replace(rows, rewards=np.nan_to_num(rows.rewards)).with_notes(note)
    return rows, empty


def _emptiest(rows: Rows) -> str:
    named = [(rows.observation_columns, rows.observations), (rows.action_columns, rows.actions)]
    named += [(["reward"], rows.rewards), *(([name], values.numbers) for name, values in rows.extras.items())]
    counts = {
        name: count
        for names, values in named
        for name, count in zip(names, np.isnan(values).reshape(-1, len(names)).sum(0), strict=True)
    }
    return max(counts, key=counts.__getitem__)


def _any_empty(arrays: list[np.ndarray]) -> np.ndarray:
    empty = np.zeros(len(arrays[0]), bool)
    for array in arrays:
        for span in spans(len(array), array[0].size):
            empty[span] |= np.isnan(array[span]).reshape(span.stop - span.start, -1).any(1)
    return empty


def _holding(rows: Rows, episodes: Episodes) -> Rows:
    """No value is held across an episode's end, a hole in the log, or a row in which nothing was logged."""
    empty = np.isnan(rows.observations).reshape(len(rows), -1)
    blank = empty.all(1) & empty.any(1) & (rows.final | _any_empty([rows.actions]))
    starts = np.roll(~episodes.has_next_row, 1) | blank
    if count := int(empty.any(1).sum()):
        across_a_hole = bool((starts & ~np.roll(episodes.ends, 1) | rows.final)[empty.any(1)].any())
        held = _held(rows.observations, starts)
        filled = empty & ~np.isnan(held).reshape(empty.shape)
        rows = replace(rows, current={**rows.current, "observation": held}, corrected=rows.corrected or across_a_hole)
        rows = replace(rows, longest_held=tuple(map(longest_run, filled.T)))
        if count := count - int(_any_empty([held]).sum()):
            rows = rows.with_notes(f"Empty observations in {amount(count, 'row')} are filled with the previous value.")
    if (after := rows.next.get("observation")) is not None and _any_empty([after]).any():
        rows = replace(rows, next={**rows.next, "observation": np.where(np.isnan(after), rows.observations, after)})
    observed = {name: rows.extras[name] for name in rows.observed_extras}
    extras = {name: values._replace(numbers=_held(values.numbers, starts)) for name, values in observed.items()}
    return replace(rows, extras={**rows.extras, **extras}, holds=True)


def _held(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """
    >>> _held(np.array([[1], [np.nan], [np.nan], [2]]), np.array([True, False, True, False])).ravel().tolist()
    [1.0, 1.0, nan, 2.0]
    """
    held, numbers = values.copy(), np.arange(len(values))  # the original may be the user's own array
    for column in held.reshape(len(held), -1).T:
        if (empty := np.isnan(column)).any():
            column[:] = column[np.maximum.accumulate(np.where(empty & ~starts, 0, numbers))]
    return held


def longest_run(flags: np.ndarray) -> int:
    """
    >>> longest_run(np.array([True, False, True, True]))
    2
    """
    return int(np.diff(np.flatnonzero(np.pad(~flags, 1, constant_values=True))).max() - 1)
