"""Rows that are no ordinary steps: Gymnasium's reset rows, and rows that hold the action or the reward before them."""

from dataclasses import replace

import numpy as np

from fql_trainer.data.episodes.final_rows import as_final, closed_at
from fql_trainer.data.episodes.step_types import FIRST, LAST
from fql_trainer.data.rows import Rows, of_the_team, with_rows
from fql_trainer.data.settings import DatasetSettings

#: A reset moves the observation at least this many times as far as a usual step does.
RESET = 2
#: Fewer episodes may begin with a zero action by chance.
FEWEST_EPISODES = 3


def aligned(rows: Rows, settings: DatasetSettings) -> Rows:
    automatic = settings.shift_actions == "auto"
    if rows.marks.step_types is not None and settings.shift_actions is not True:
        return _aligned_time_steps(rows, rows.marks.step_types, may_shift=automatic)
    if settings.shift_actions is True or (automatic and "episode_starts" in rows.sources and begins_with_zeros(rows)):
        return _shifted(rows)
    return _with_reset_rows_final(rows)


def begins_with_zeros(rows: Rows, ends: np.ndarray | None = None) -> bool:
    """Whether every episode's first action and reward are zeros, which hardly any other action is."""
    first = np.roll(_ends(rows) if ends is None else ends, 1)
    if first.sum() < FEWEST_EPISODES or first.all() or rows.actions[first].any() or rows.rewards[first].any():
        return False
    zeros = np.count_nonzero(rows.actions.reshape(len(rows), -1), 1) == 0
    return bool(zeros[~first].mean() < 0.05)


def _aligned_time_steps(rows: Rows, types: np.ndarray, may_shift: bool) -> Rows:
    """dm_env's last row is a final observation. Each row has the reward that led to it, and DrQ's has that action too.

    TF-Agents, which also stores `next_step_type`, has moved both up already.
    """
    first, last = types == FIRST, types == LAST
    last[0] = False

    actions_lag = may_shift and not rows.actions[first].any() and rows.actions[last].any()
    moved_up = rows.marks.rewards_moved_up or "next_step_type" in rows.unread or rows.rewards[first].any()
    rewards_lag = may_shift and rows.rewards.any() and (rows.rewards[last].any() or not moved_up)
    if rows.next or not (first.any() and last.any()) or (rows.rewards[first].any() and rows.rewards[last].any()):
        return rows  # every row is a whole step
    if actions_lag and not rows.rewards[first].any():
        return _shifted(rows)
    if rewards_lag:
        ends = _ends(rows := closed_at(rows, last))
        rows = replace(rows, rewards=with_rows(rows.rewards[np.arange(len(rows)) + ~ends], ends, 0))
        note = "Each row holds the reward that led to it, as in dm_env, so rewards are moved up by one row."
        return rows.with_notes(note)
    return rows if rows.rewards[last].any() else closed_at(rows, last)


def _ends(rows: Rows) -> np.ndarray:
    ends = np.zeros(len(rows), bool) if rows.marks.ends is None else rows.marks.ends.copy()
    if rows.marks.terminated is not None and not rows.marks.ends_decide:
        ends |= of_the_team(rows.marks.terminated)
    ends &= ~np.roll(rows.final, -1)
    ends[-1] = True
    return ends


def _shifted(rows: Rows) -> Rows:
    """Each row takes the action, the reward and the flags of the row after it. The last one keeps its observation."""
    ends = _ends(rows)
    following = np.arange(len(rows)) + ~ends
    if rows.marks.terminated is not None:
        rows = rows.with_marks(terminated=with_rows(rows.marks.terminated[following], ends, False))
    extras = dict(rows.extras)
    for name, values in rows.extras.items():
        if name not in rows.observed_extras and len(values.numbers) == len(rows):
            extras[name] = values._replace(numbers=values.numbers[following])
    actions, rewards = rows.actions[following], with_rows(rows.rewards[following], ends, 0)
    rows = replace(rows, actions=actions, rewards=rewards, next={}, extras=extras, final=ends, shifted=True)
    return rows.with_marks(ends=ends).with_notes(
        "Each row is taken to hold the action and the reward that led to its observation, as Dreamer and DrQ log them, "
        "so actions and rewards are moved up by one row. To read them unshifted, set dataset.shift_actions=false."
    )


def _with_reset_rows_final(rows: Rows) -> Rows:
    """After an end, a Gymnasium vector environment spends a step on the reset: it earns 0 and ignores its action."""
    if rows.marks.flagged is None or rows.final.any():
        return rows
    after = 1 + np.flatnonzero(rows.marks.flagged[:-2] & ~rows.marks.flagged[1:-1])
    unpaid = after[~rows.rewards[after].reshape(len(after), rows.rewards[0].size).any(1)]
    if len(unpaid) < max(2, 0.7 * len(after)):
        return rows

    def moves(starts: np.ndarray) -> np.ndarray:
        return np.asarray(rows.distances(starts + 1, starts).reshape(len(starts), -1).sum(1))

    ordinary = np.flatnonzero(~rows.marks.flagged[:-1] & ~np.roll(rows.marks.flagged, 1)[:-1])[:10_000]
    into, out = moves(unpaid - 1), moves(unpaid)
    if not len(ordinary) or not np.nanmedian(out) > RESET * max(np.nanmedian(into), np.nanmedian(moves(ordinary))):
        return rows
    # Among sparse rewards a 0 says nothing. Then it is the row after that must look like an episode's first.
    here, after_it = (np.nanmedian(rows.distances(numbers, 0)) for numbers in (unpaid, unpaid + 1))
    if np.count_nonzero(rows.rewards) < rows.rewards.size / 2 and here <= after_it:
        return rows
    # Where one environment's log follows another's, the row after an end is a real first step.
    resets = unpaid[~(into > RESET * np.maximum(out, np.nanmedian(into)))]
    return as_final(rows, with_rows(rows.final, resets, True)).with_notes(
        f"{len(resets):,} rows that follow an episode's end only reset the environment, as in Gymnasium's vector "
        "environments. They are read as final observations."
    )
