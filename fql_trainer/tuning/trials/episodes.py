"""What each episode of a log has earned, and which limits it has broken."""

from dataclasses import dataclass

import numpy as np

from fql_trainer.data.dataset import Dataset
from fql_trainer.data.expressions import Expression
from fql_trainer.data.extras import ARM, TRIAL_EPISODE
from fql_trainer.data.limits import breaks_in_the_log
from fql_trainer.data.rows import of_the_team, team_rewards
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.runs.trial import Arm
from fql_trainer.support.errors import UserError
from fql_trainer.tuning.trials.schedule import as_arms


@dataclass(frozen=True)
class Outcomes:
    """Each array has a value for each episode."""

    returns: np.ndarray
    steps: np.ndarray
    #: By limit, the share of the steps that break it.
    broken: dict[str, np.ndarray]
    #: Whether the returns have been scaled to one length.
    are_scaled: bool = False


def outcomes_of(dataset: Dataset, settings: DatasetSettings, endless: bool, episode: np.ndarray) -> Outcomes:
    """`episode` numbers the transitions. The last one is left out if it seems to be still running.

    Where episodes are `endless` and only cut off, a shorter one is no better for having cost less. So each counts as
    its mean reward over the usual number of steps.
    """
    episode = np.unique(episode, return_inverse=True)[1]
    steps, terminated = np.bincount(episode), of_the_team(dataset.episodes.terminated)[dataset.index]
    returns = np.bincount(episode, team_rewards(dataset.rows.rewards)[dataset.index]).astype(float)
    if are_scaled := endless and not terminated.any():
        returns, is_running = returns / steps * np.median(steps), steps[-1] < np.median(steps) / 2
    else:
        is_running = not terminated[-1] and steps[-1] < steps.max()
    kept = slice(len(steps) - is_running)

    def share(limit: str) -> np.ndarray:
        breaks = breaks_in_the_log(Expression("dataset.limits", limit), dataset.rows, dataset.has_next_row)
        return np.asarray(np.bincount(episode, breaks[dataset.index]) / steps)

    return Outcomes(returns[kept], steps[kept], {limit: share(limit)[kept] for limit in settings.limits}, are_scaled)


def episodes_of_a_trial(dataset: Dataset) -> tuple[np.ndarray, bool]:
    """A number for each transition, and whether those are the schedule's own."""
    if (given := dataset.rows.extras.get(f"({TRIAL_EPISODE})")) is None:
        return dataset.episode_of_each, False
    numbers = given.numbers[dataset.index, 0]
    if given.labels or (numbers < 0).any() or (numbers % 1).any() or (np.diff(numbers) < 0).any():
        raise UserError(
            f"{dataset.name}: The column {TRIAL_EPISODE} must hold the schedule's number of each row's episode, rising "
            "from 0. Correct it, or remove it."
        )
    return numbers.astype(int), True


def arms_of(dataset: Dataset, episode: np.ndarray) -> tuple[list[Arm], np.ndarray]:
    """For each episode, the arm of its first step, and whether another arm follows within it."""
    codes, labels = dataset.rows.extras[ARM]
    if not labels:
        raise UserError(f"{dataset.name}: The column arm holds numbers. Write policy or incumbent in each of its rows.")
    arms, codes = as_arms(labels), codes[dataset.index, 0].astype(int)
    _, first, episode = np.unique(episode, return_index=True, return_inverse=True)
    differs = codes != codes[first][episode]
    return [arms[code] for code in codes[first]], np.bincount(episode, differs) > 0
