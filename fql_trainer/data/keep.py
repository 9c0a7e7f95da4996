"""`dataset.keep`: which episodes are trained on. The episodes of several datasets compete with one another."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fql_trainer.data.episodes.find import Episodes
from fql_trainer.data.extras import TASK
from fql_trainer.data.interventions import worth_cloning
from fql_trainer.data.labels import folded
from fql_trainer.data.rewards import ways_to_a_reward
from fql_trainer.data.rows import Rows
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.support.errors import UserError, did_you_mean


class Judged(NamedTuple):
    """A dataset whose episodes and rewards are known, before any of its rows are left out."""

    rows: Rows
    episodes: Episodes
    #: For each episode, if that is known.
    succeeded: np.ndarray | None
    #: For each row, whether it has an empty value, and the reward that its file gave it.
    empty: np.ndarray
    logged_rewards: np.ndarray
    #: For each row, whether a person had taken over.
    intervened: np.ndarray


def rows_to_keep(datasets: Sequence[Judged], settings: DatasetSettings) -> Sequence[np.ndarray | None]:
    """Flags for each dataset's rows. They are None if `dataset.keep` does not choose among them."""
    if settings.keep is None or any(dataset.rows.subset for dataset in datasets):
        return [None] * len(datasets)
    if settings.kept_tasks and TASK in datasets[0].rows.extras:
        return [_of_the_tasks(dataset.rows, settings.kept_tasks) for dataset in datasets]
    if settings.keep == "successful":
        chosen = [worth_cloning(np.asarray(each.succeeded), each.intervened, each.episodes) for each in datasets]
        if not any(map(np.any, chosen)):
            source = datasets[0].rows.sources["success"]
            raise UserError(f"No episode succeeded, according to {source}. Leave dataset.keep out.")
        return chosen
    if isinstance(settings.keep, float):
        keep = _best(datasets, settings.keep)
    else:
        raise UserError(
            f"dataset.keep cannot be {settings.keep!r}: it should be successful, or a share such as 0.1. Only "
            "robomimic's files have named subsets. To keep some tasks, name their column in dataset.columns.task."
        )
    lengths = [np.diff(dataset.episodes.starts, append=len(dataset.rows)) for dataset in datasets]
    return list(map(np.repeat, np.split(keep, np.cumsum([*map(len, lengths)])[:-1]), lengths))


def _of_the_tasks(rows: Rows, names: Sequence[str]) -> np.ndarray:
    codes, labels = rows.extras[TASK]
    known = [folded(label) for label in labels]
    if unknown := [name for name in names if folded(name.strip()) not in known]:
        raise UserError(
            f"dataset.keep names {unknown[0]!r}, which is no task of this data.{did_you_mean(unknown[0], labels)} "
            f"Its tasks are {', '.join(map(repr, labels[:20]))}."
        )
    return np.isin(codes[:, 0], [known.index(folded(name.strip())) for name in names])


def _best(datasets: Sequence[Judged], share: float) -> np.ndarray:
    """That share of each task's episodes, since one task's returns say nothing about another's."""
    if unpaid := [dataset.rows for dataset in datasets if dataset.rows.reward_origin is None]:
        raise UserError(
            f"dataset.keep={share:g} ranks episodes by return, but there are no rewards. {ways_to_a_reward(unpaid[0])}"
        )
    returns = np.concatenate([dataset.episodes.returns(dataset.rows.rewards) for dataset in datasets])
    if len(returns) == 1 and share < 1:
        raise UserError(
            "dataset.keep chooses among episodes, but there is only one. Split it with dataset.max_episode_steps."
        )
    tasks, keep = np.zeros(len(returns)), np.zeros(len(returns), bool)
    if TASK in datasets[0].rows.extras:
        tasks = np.concatenate([dataset.rows.extras[TASK].numbers[dataset.episodes.starts, 0] for dataset in datasets])
    for episodes in (np.flatnonzero(tasks == task) for task in np.unique(tasks)):
        count = max(1, math.ceil(share * len(episodes) - 1e-9))
        keep[episodes[np.argsort(-returns[episodes], kind="stable")[:count]]] = True
    return keep
