"""dm_env's `step_type` and `discount`, which V-D4RL, DrQ and TF-Agents store."""

from dataclasses import replace

import numpy as np

from fql_trainer.data.rows import Rows, with_rows

FIRST, MID, LAST = 0, 1, 2


def marks_episodes(types: np.ndarray, ends_by_id: np.ndarray | None = None) -> bool:
    """Whether a column of that name is dm_env's. A recipe or a battery test has types of steps too.

    >>> marks_episodes(np.array([0, 1, 1, 2, 0, 1, 1, 2])), marks_episodes(np.array([0, 0, 1, 1, 1, 2]))
    (True, False)
    """
    first, last = types == FIRST, types == LAST
    if not np.isin(types, (FIRST, MID, LAST)).all() or not 0 < (first | last).mean() <= 0.5:
        return False
    if ends_by_id is not None and (_ends(types) & ~ends_by_id).any():
        return False
    if first.any() and last.any():
        return bool(first[1:][last[:-1]].all() and not (first[1:] & first[:-1]).any())
    marked = first | last  # a logger that writes a row for each action sees only one of the two
    return bool((first[0] or last[-1]) and not (marked[1:] & marked[:-1]).any())


def rewards_are_moved_up(types: np.ndarray, rewards: np.ndarray) -> bool:
    """Whether the empty reward is in each episode's last row. In dm_env's own steps, it is in the first."""
    return bool(np.isnan(rewards[types == LAST]).all() and not np.isnan(rewards[types == FIRST]).any())


def with_idle_cells_filled(types: np.ndarray, array: np.ndarray) -> np.ndarray:
    """One of an episode's two outer rows has no reward, and one has no action. Such cells become zeros."""
    return with_rows(array, types != MID, np.nan_to_num(array[types != MID]))


def read_step_types(rows: Rows, types: np.ndarray, discounts: np.ndarray | None) -> Rows:
    """A discount of 0 marks a termination. dm_env has it in the last row, and TF-Agents in the row before."""
    ends, moved_up = _ends(types), rewards_are_moved_up(types, rows.rewards)
    if discounts is not None and rows.marks.terminated is None:
        stops = (discounts == 0) & (types != FIRST)
        rows = rows.with_marks(terminated=ends & (stops | np.roll(stops, 1)), causes_known=True)
        moved_up |= bool((stops & ~ends).any())
    ends = ends if rows.marks.ends is None else rows.marks.ends | ends
    actions, rewards = (with_idle_cells_filled(types, array) for array in (rows.actions, rows.rewards))
    rows = rows.with_marks(ends=ends, step_types=types, rewards_moved_up=moved_up)
    return replace(rows, actions=actions, rewards=rewards, corrected=True)


def _ends(types: np.ndarray) -> np.ndarray:
    return np.asarray((types == LAST) | np.append(types[1:] == FIRST, False))
