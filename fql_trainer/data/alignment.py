"""Rows that are no ordinary steps: Gymnasium's reset rows, and rows that hold the action or the reward before them."""

import numpy as np

from fql_trainer.data.final_rows import close_episodes_at
from fql_trainer.data.rows import Rows, of_the_team
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.data.step_types import FIRST, LAST

#: A reset moves the observation at least this many times as far as a usual step does.
RESET = 2
#: Fewer episodes may begin with a zero action by chance.
FEWEST_EPISODES = 3


def align(rows: Rows, settings: DatasetSettings) -> None:
    automatic = settings.shift_actions == "auto"
    if rows.step_types is not None and settings.shift_actions is not True:
        _align_time_steps(rows, rows.step_types, may_shift=settings.shift_actions == "auto")
    elif settings.shift_actions is True or (automatic and "episode_starts" in rows.sources and begins_with_zeros(rows)):
        _shift(rows)
    else:
        _mark_reset_rows(rows)


def begins_with_zeros(rows: Rows, ends: np.ndarray | None = None) -> bool:
    """Whether every episode's first action and reward are zeros, which hardly any other action is."""
    first = np.roll(_ends(rows) if ends is None else ends, 1)
    if first.sum() < FEWEST_EPISODES or first.all() or rows.actions[first].any() or rows.rewards[first].any():
        return False
    zeros = np.count_nonzero(rows.actions.reshape(len(rows), -1), 1) == 0
    return bool(zeros[~first].mean() < 0.05)


def _align_time_steps(rows: Rows, types: np.ndarray, may_shift: bool) -> None:
    """dm_env's last row is a final observation. Each row has the reward that led to it, and DrQ's has that action too.

    TF-Agents, which also stores `next_step_type`, has moved both up already.
    """
    first, last = types == FIRST, types == LAST
    last[0] = False

    actions_lag = may_shift and not rows.actions[first].any() and rows.actions[last].any()
    moved_up = rows.rewards_moved_up or "next_step_type" in rows.unread or rows.rewards[first].any()
    rewards_lag = may_shift and rows.rewards.any() and (rows.rewards[last].any() or not moved_up)
    if rows.next or not (first.any() and last.any()) or (rows.rewards[first].any() and rows.rewards[last].any()):
        return  # every row is a whole step
    if actions_lag and not rows.rewards[first].any():
        _shift(rows)
    elif rewards_lag:
        close_episodes_at(rows, last)
        rows.rewards = rows.rewards[np.arange(len(rows)) + ~_ends(rows)]
        rows.rewards[_ends(rows)] = 0
        rows.notes.append("Each row holds the reward that led to it, as in dm_env, so rewards are moved up by one row.")
    elif not rows.rewards[last].any():
        close_episodes_at(rows, last)


def _ends(rows: Rows) -> np.ndarray:
    ends = np.zeros(len(rows), bool) if rows.ends is None else rows.ends.copy()
    if rows.terminated is not None and not rows.ends_decide:
        ends |= of_the_team(rows.terminated)
    ends &= ~np.roll(rows.final, -1)
    ends[-1] = True
    return ends


def _shift(rows: Rows) -> None:
    """Each row takes the action, the reward and the flags of the row after it. The last one keeps its observation."""
    ends = _ends(rows)
    following = np.arange(len(rows)) + ~ends
    rows.actions, rows.rewards, rows.next = rows.actions[following], rows.rewards[following], {}
    rows.rewards[ends] = 0
    if rows.terminated is not None:
        rows.terminated = rows.terminated[following]
        rows.terminated[ends] = False
    for name, values in rows.extras.items():
        if name not in rows.observed_extras and len(values.numbers) == len(rows):
            rows.extras[name] = values._replace(numbers=values.numbers[following])
    rows.ends, rows.final, rows.shifted = ends, ends.copy(), True
    rows.notes.append(
        "Each row is taken to hold the action and the reward that led to its observation, as Dreamer and DrQ log them, "
        "so actions and rewards are moved up by one row. To read them unshifted, set dataset.shift_actions=false."
    )


def _mark_reset_rows(rows: Rows) -> None:
    """After an end, a Gymnasium vector environment spends a step on the reset: it earns 0 and ignores its action."""
    if rows.flagged is None or rows.final.any():
        return
    after = 1 + np.flatnonzero(rows.flagged[:-2] & ~rows.flagged[1:-1])
    unpaid = after[~rows.rewards[after].reshape(len(after), rows.rewards[0].size).any(1)]
    if len(unpaid) < max(2, 0.7 * len(after)):
        return

    def moves(starts: np.ndarray) -> np.ndarray:
        return np.asarray(rows.distances(starts + 1, starts).reshape(len(starts), -1).sum(1))

    ordinary = np.flatnonzero(~rows.flagged[:-1] & ~np.roll(rows.flagged, 1)[:-1])[:10_000]
    into, out = moves(unpaid - 1), moves(unpaid)
    if not len(ordinary) or not np.nanmedian(out) > RESET * max(np.nanmedian(into), np.nanmedian(moves(ordinary))):
        return
    # Among sparse rewards a 0 says nothing. Then it is the row after that must look like an episode's first.
    here, after_it = (np.nanmedian(rows.distances(own, 0)) for own in (unpaid, unpaid + 1))
    if np.count_nonzero(rows.rewards) < rows.rewards.size / 2 and here <= after_it:
        return
    # Where one environment's log follows another's, the row after an end is a real first step.
    resets = unpaid[~(into > RESET * np.maximum(out, np.nanmedian(into)))]
    rows.final[resets] = True
    rows.ends = rows.final.copy() if rows.ends is None else rows.ends | rows.final
    rows.actions = rows.actions[np.arange(len(rows)) - rows.final]
    rows.notes.append(
        f"{len(resets):,} rows that follow an episode's end only reset the environment, as in Gymnasium's vector "
        "environments. They are read as final observations."
    )
