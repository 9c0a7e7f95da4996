"""Why episodes end, where the file's flags do not tell: by an outcome that is rewarded, or at a time limit."""

from dataclasses import replace

import numpy as np

from fql_trainer.data.episodes.find import AT_THE_LIMIT, Episodes, last_steps
from fql_trainer.data.episodes.outcomes import FEWEST_OUTCOMES, outcomes_among
from fql_trainer.data.rows import Rows, of_the_team, with_rows
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.support.plurals import amount

#: Over fewer steps, equal episodes, equal lengths and rows of zeros come about by chance.
FEWEST_STEPS_OF_A_PATTERN = 8
#: The fields by which a file tells a time limit from a termination.
TELLS_TIME_LIMITS = ("timeouts", "episode_terminals", "masks", "discounts")


def settle_endings(rows: Rows, episodes: Episodes, rewards: np.ndarray, settings: DatasetSettings) -> Episodes:
    """`rewards` has a number for each row, which is NaN where the row is no step or its reward is not known."""
    last, steps = last_steps(episodes.ends, rows.final)
    outcomes = outcomes_among(rewards, last)
    if outcomes.any():
        only_outcomes = outcomes.sum() >= min(FEWEST_OUTCOMES, len(last) / 2)
        only_outcomes &= not np.nan_to_num(np.delete(rewards, last)).any()
        if only_outcomes and not np.ptp(steps):  # at a fixed horizon, a reward of 0 is an outcome too
            outcomes[:] = True
        episodes = _ending_by_outcome(rows, episodes, outcomes, only_outcomes)
        episodes = replace(episodes, rewards_outcomes=bool(outcomes[steps == time_limit_among(steps)].all()))
    return _ending_by_time(rows, episodes, outcomes, settings) if has_one_flag(rows) else episodes


def has_one_flag(rows: Rows) -> bool:
    """Whether the file has a single flag for the ends of episodes, which may then mark time limits too."""
    return ("terminals" in rows.sources) != ("dones" in rows.sources) and not rows.sources.keys() & TELLS_TIME_LIMITS


def time_limit_among(lengths: np.ndarray) -> int | None:
    """The longest length, if far more episodes have it than any that is a little shorter.

    >>> time_limit_among(np.array([12, 47, 50, 50, 50, 50, 50, 50])), time_limit_among(np.array([48, 49, 50] * 5))
    (50, None)
    """
    longest = int(lengths.max())
    at_limit, *below = (int((lengths == longest - fewer).sum()) for fewer in range(4))
    piles_up = at_limit >= max(3 + 3 * max(below), 0.01 * len(lengths))
    return longest if piles_up and longest >= FEWEST_STEPS_OF_A_PATTERN else None


def _ending_by_outcome(rows: Rows, episodes: Episodes, outcomes: np.ndarray, only_outcomes: bool) -> Episodes:
    """Such ends are terminal, unless a flag of the file says otherwise."""
    last, steps = last_steps(episodes.ends, rows.final)
    open_ends = ~of_the_team(episodes.terminated)[last]
    if rows.sources.keys() & {"terminals", "masks", "discounts"} or not (outcomes & open_ends).any():
        return episodes
    if "timeouts" in rows.sources and rows.marks.flagged is not None:
        open_ends &= ~rows.marks.flagged[last]
    ending = outcomes & open_ends
    if only_outcomes and ending.any():  # then 0 is an outcome too, unless the episode was cut off
        timed_out = steps == (episodes.limit or time_limit_among(steps))
        ending |= open_ends & ~timed_out & ~episodes.holes[episodes.ends]
    if not ending.any():
        return episodes
    episodes = replace(episodes, terminated=with_rows(episodes.terminated, last[ending], True), corrected=True)
    note = f"Episodes pay their outcome in their last step. It counts as terminal in {amount(ending.sum(), 'episode')}."
    return replace(episodes, notes=[*episodes.notes, note])


def _ending_by_time(rows: Rows, episodes: Episodes, outcomes: np.ndarray, settings: DatasetSettings) -> Episodes:
    """Flagged ends at the time limit are truncations. If the user has not given it, the lengths may show it."""
    (last, steps), limit = last_steps(episodes.ends, rows.final), settings.max_episode_steps
    guessed = limit is None and settings.columns.terminated is None and not rows.marks.flag_is_meant
    limit = time_limit_among(steps) if guessed else limit
    if limit is None or limit == 1:
        return episodes
    at_limit = last[(steps == limit) & ~outcomes]
    flagged = of_the_team(episodes.terminated)[at_limit]
    if not flagged.any():
        return episodes
    stays_set = rows.marks.flagged is not None and rows.marks.flagged[at_limit - 1].any()  # as it does at a goal
    if guessed and (stays_set or not flagged.all() or _look_alike(rows, at_limit, last)):
        return episodes
    episodes = replace(episodes, terminated=with_rows(episodes.terminated, at_limit, False), corrected=True)
    if not guessed:
        return replace(episodes, notes=[*episodes.notes, AT_THE_LIMIT.format(limit)])
    warning = (
        f"The end flag is set after exactly {limit:,} steps in {amount(len(at_limit), 'episode')}. That looks like a "
        f"time limit, so they count as truncated. To confirm it, set dataset.max_episode_steps={limit}. If they reach "
        "a terminal state there, name the flag in dataset.columns.terminated."
    )
    return replace(episodes, warnings=[*episodes.warnings, warning])


def _look_alike(rows: Rows, chosen: np.ndarray, last: np.ndarray) -> bool:
    """Whether some observed column, such as a countdown or the way to a goal, sets those last steps apart."""
    observations = rows.observations.reshape(len(rows), -1)
    others = np.setdiff1d(np.flatnonzero(~rows.final), last)
    sample = observations[others[np.linspace(0, len(others) - 1, min(len(others), 5_000)).astype(int)]]
    ending = observations[chosen]
    return bool(((ending.min(0) > sample.max(0)) | (ending.max(0) < sample.min(0))).any())
