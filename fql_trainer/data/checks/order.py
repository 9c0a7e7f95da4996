"""Warnings about rows that do not follow one another as steps do."""

from collections.abc import Iterator

import numpy as np

from fql_trainer.data.episodes.alignment import begins_with_zeros
from fql_trainer.data.episodes.find import Episodes
from fql_trainer.data.rows import Rows

ROWS, COLUMNS, FEWEST_ROWS = 2_000, 64, 100
MOST_ENVIRONMENTS = 256


def about_order(rows: Rows, episodes: Episodes, shift_is_settled: bool) -> Iterator[str]:
    steps = np.flatnonzero(episodes.has_next_row & ~np.roll(rows.final, -1))
    if len(steps) < FEWEST_ROWS:
        return
    sample = steps[:: -(-len(steps) // ROWS) | 1]
    observations = rows.observations.reshape(len(rows), -1)[:, :COLUMNS]
    if not rows.marks.counted and (count := _interleaved(observations, sample, episodes)):
        yield (
            f"Each row is much closer to the one {count} rows later than to the next, as if the logs of {count} "
            "parallel environments were interleaved. If so, save arrays as [steps, environments, …] and set "
            "dataset.second_axis=environments. In a table, add a column of episode ids and name it in "
            "dataset.columns.episode."
        )
    elif not shift_is_settled and (begins_with_zeros(rows, episodes.ends) or _lags(observations, rows, sample)):
        yield (
            "Each row seems to hold the action that led to its observation, and not the one that was chosen there. If "
            "so, dataset.shift_actions=true moves actions and rewards up by a row. If not, set it to false."
        )


def _interleaved(observations: np.ndarray, sample: np.ndarray, episodes: Episodes) -> int | None:
    """The number of environments, if a row resembles a later one far more than the next."""
    sample = sample[:: max(1, len(sample) // 400) | 1]
    scale, ends = observations[sample].std(0), np.flatnonzero(episodes.ends)
    room = ends[np.searchsorted(ends, sample)] - sample

    def distance(lag: int) -> float:
        starts = sample[room >= lag]
        change = np.abs(observations[starts + lag] - observations[starts])[:, scale > 0] / scale[scale > 0]
        return float(change.mean()) if len(starts) >= FEWEST_ROWS / 2 and change.size else np.inf

    if not 0.3 < (next_row := distance(1)) < np.inf:
        return None
    return next((lag for lag in range(2, MOST_ENVIRONMENTS + 1) if distance(lag) < next_row / 3), None)


def _lags(observations: np.ndarray, rows: Rows, sample: np.ndarray) -> bool:
    """Whether an action tells how its own row's observation came about, and nothing about the next one."""
    actions = rows.actions.reshape(len(rows), -1)[:, :COLUMNS]
    if len(sample) < 10 * (2 * observations.shape[1] + actions.shape[1]):
        return False
    now, later = observations[sample], observations[sample + 1]
    return _gain(later, now, actions[sample]) < 0.05 and _gain(actions[sample + 1], later, now) > 0.5


def _gain(target: np.ndarray, known: np.ndarray, further: np.ndarray) -> float:
    """The share of the residual of a linear fit to `known` that `further` explains, in the best `target` column."""

    def residual(*inputs: np.ndarray) -> np.ndarray:
        x = np.hstack(inputs, dtype=np.float64)
        x = (x - x.mean(0)) / np.where(x.std(0) > 0, x.std(0), 1)
        y = target - target.mean(0, np.float64)
        return np.asarray(np.square(y - x @ np.linalg.lstsq(x, y)[0]).mean(0))

    before, after = residual(known), residual(known, further)
    open_columns = before > 1e-9 * target.var(0, np.float64)
    return float((1 - after[open_columns] / before[open_columns]).max(initial=0))
