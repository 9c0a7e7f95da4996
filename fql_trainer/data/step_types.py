"""dm_env's `step_type` and `discount`, which V-D4RL, DrQ and TF-Agents store."""

import numpy as np

from fql_trainer.data.rows import Rows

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


def fill_idle_cells(types: np.ndarray, *arrays: np.ndarray) -> None:
    """One of an episode's two outer rows has no reward, and one has no action. Such cells become zeros."""
    for array in arrays:
        if np.isnan(outer := array[types != MID]).any():
            array[types != MID] = np.nan_to_num(outer)


def read_step_types(rows: Rows, types: np.ndarray, discounts: np.ndarray | None) -> None:
    """A discount of 0 marks a termination. dm_env has it in the last row, and TF-Agents in the row before."""
    ends = _ends(types)
    rows.step_types, rows.corrected = types, True
    rows.rewards_moved_up = rewards_are_moved_up(types, rows.rewards)
    rows.actions, rows.rewards = rows.actions.copy(), rows.rewards.copy()  # they may be the user's own arrays
    fill_idle_cells(types, rows.actions, rows.rewards)
    rows.ends = ends if rows.ends is None else rows.ends | ends
    if discounts is not None and rows.terminated is None:
        stops = (discounts == 0) & (types != FIRST)
        rows.terminated, rows.causes_known = ends & (stops | np.roll(stops, 1)), True
        rows.rewards_moved_up |= bool((stops & ~ends).any())


def _ends(types: np.ndarray) -> np.ndarray:
    return np.asarray((types == LAST) | np.append(types[1:] == FIRST, False))
