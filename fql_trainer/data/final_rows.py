"""Rows that hold only an episode's final observation, and are known by having no action."""

import numpy as np

from fql_trainer.data.outcomes import standing_out
from fql_trainer.data.rows import Rows, of_the_team


def may_be_final(rewards: np.ndarray, no_action: np.ndarray) -> np.ndarray:
    """The rows without an action whose reward is empty, 0 or an outcome. Any other reward is a sign of a lag."""
    if not no_action.any():
        return no_action
    own = np.nan_to_num(rewards).reshape(len(rewards), -1).mean(1)
    return no_action & ((own == 0) | standing_out(own, own[~no_action])[0])


def mark_rows_without_actions(rows: Rows) -> None:
    """For arrays, in which such a row ends its episode or follows an end flag."""
    no_action = np.isnan(rows.actions).reshape(len(rows), -1).all(1)
    if not no_action.any() or no_action[0]:
        return
    closing = np.arange(len(rows)) == len(rows) - 1
    if rows.ends is not None:
        closing |= rows.ends
    if rows.flagged is not None:
        closing |= rows.flagged | np.roll(rows.flagged, 1)
    final = may_be_final(rows.rewards, no_action) & closing & ~np.roll(no_action | rows.final, 1)
    if final.any():
        close_episodes_at(rows, final)
        rows.rewards = with_outcomes_moved_up(rows.rewards, final)
        rows.corrected = True


def close_episodes_at(rows: Rows, final: np.ndarray) -> None:
    """Makes those rows final observations. A termination in one of them belongs to the step before."""
    rows.final = rows.final | final
    rows.ends = final if rows.ends is None else rows.ends | final
    rows.actions = rows.actions[np.arange(len(rows)) - final]
    if rows.terminated is not None:
        rows.terminated[np.roll(final & of_the_team(rows.terminated), -1)] = True
        rows.terminated[final] = False


def with_outcomes_moved_up(rewards: np.ndarray, final: np.ndarray) -> np.ndarray:
    """A reward beside a final observation was earned by the step before.

    >>> with_outcomes_moved_up(np.array([0, 0, 100, 0, np.nan]), np.array([0, 0, 1, 0, 1], bool)).tolist()
    [0.0, 100.0, 0.0, 0.0, 0.0]
    """
    moved, rows = rewards.copy(), np.flatnonzero(final)
    moved[rows - 1] += np.nan_to_num(moved[rows])
    moved[rows] = 0
    return moved
