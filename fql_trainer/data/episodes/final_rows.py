"""Rows that hold only an episode's final observation, and are known by having no action."""

from dataclasses import replace

import numpy as np

from fql_trainer.data.episodes.outcomes import standing_out
from fql_trainer.data.rows import Rows, of_the_team, with_rows


def may_be_final(rewards: np.ndarray, no_action: np.ndarray) -> np.ndarray:
    """The rows without an action whose reward is empty, 0 or an outcome. Any other reward is a sign of a lag."""
    if not no_action.any():
        return no_action
    paid = np.nan_to_num(rewards).reshape(len(rewards), -1).mean(1)
    return no_action & ((paid == 0) | standing_out(paid, paid[~no_action])[0])


def with_actionless_rows_final(rows: Rows) -> Rows:
    """For arrays, in which such a row ends its episode or follows an end flag."""
    no_action = np.isnan(rows.actions).reshape(len(rows), -1).all(1)
    if not no_action.any() or no_action[0]:
        return rows
    closing = np.arange(len(rows)) == len(rows) - 1
    if rows.marks.ends is not None:
        closing |= rows.marks.ends
    if rows.marks.flagged is not None:
        closing |= rows.marks.flagged | np.roll(rows.marks.flagged, 1)
    final = may_be_final(rows.rewards, no_action) & closing & ~np.roll(no_action | rows.final, 1)
    if not final.any():
        return rows
    return replace(closed_at(rows, final), rewards=with_outcomes_moved_up(rows.rewards, final), corrected=True)


def as_final(rows: Rows, final: np.ndarray) -> Rows:
    """With those rows as final observations."""
    rows = rows.with_marks(ends=final if rows.marks.ends is None else rows.marks.ends | final)
    return replace(rows, final=rows.final | final, actions=rows.actions[np.arange(len(rows)) - final])


def closed_at(rows: Rows, final: np.ndarray) -> Rows:
    """`as_final`, where a termination in one of those rows belongs to the step before."""
    if (terminated := rows.marks.terminated) is not None:
        terminated = with_rows(with_rows(terminated, np.roll(final & of_the_team(terminated), -1), True), final, False)
    return as_final(rows.with_marks(terminated=terminated), final)


def with_outcomes_moved_up(rewards: np.ndarray, final: np.ndarray) -> np.ndarray:
    """A reward beside a final observation was earned by the step before.

    >>> with_outcomes_moved_up(np.array([0, 0, 100, 0, np.nan]), np.array([0, 0, 1, 0, 1], bool)).tolist()
    [0.0, 100.0, 0.0, 0.0, 0.0]
    """
    moved, rows = rewards.copy(), np.flatnonzero(final)
    moved[rows - 1] += np.nan_to_num(moved[rows])
    moved[rows] = 0
    return moved
