"""From a file's rows to a dataset, as a chain of steps that each return a new value."""

from dataclasses import replace

import numpy as np

from fql_trainer.data.actions import read_actions
from fql_trainer.data.checks.columns import require_known_categories
from fql_trainer.data.checks.order import about_order
from fql_trainer.data.checks.transitions import with_transitions_checked
from fql_trainer.data.dataset import Dataset, assemble
from fql_trainer.data.episodes.alignment import aligned
from fql_trainer.data.episodes.find import find_episodes, select
from fql_trainer.data.formats.faults import naming
from fql_trainer.data.limits import about_limits, external_columns
from fql_trainer.data.missing import hold_or_find_empty
from fql_trainer.data.rewards import episodes_to_keep, with_rewards, with_success_spread
from fql_trainer.data.rows import Rows, team_rewards
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.envs.spaces import Spaces


def to_dataset(name: str, rows: Rows, settings: DatasetSettings, spaces: Spaces | None) -> Dataset:
    """`spaces` are the simulator's, if there is one."""
    with naming(name):
        rows = aligned(rows, settings)
        episodes = find_episodes(rows, settings, None if spaces is None else spaces.max_episode_steps)
        rows, logged_rewards = with_success_spread(rows, episodes), team_rewards(rows.rewards)
        rows, empty = hold_or_find_empty(rows, episodes, settings)
        # Rewards and the choice of episodes come before any cut, so that they judge whole episodes.
        rows, episodes, succeeded = with_rewards(rows, episodes, empty, settings)
        chosen = np.ones(len(rows), bool)
        if (kept := episodes_to_keep(rows, episodes, succeeded, settings)) is not None:
            chosen = np.repeat(kept, np.diff(episodes.starts, append=len(rows)))
            rows = rows.with_notes(f"{kept.sum():,} of {len(kept):,} episodes are kept.")
        cut_rewards = logged_rewards[chosen & empty & ~rows.final]
        if rows.reward_origin != "file":
            cut_rewards = np.full_like(cut_rewards, np.nan)
        if not (keep := chosen & ~empty).all():
            rows, episodes = select(rows, episodes, keep)
        require_known_categories(rows)
    rows = rows.with_warnings(*about_order(rows, episodes, settings.shift_actions != "auto"))
    actions = read_actions(name, rows, settings, spaces)
    dataset = assemble(name, rows if actions.discrete else _without_masks(rows), episodes, actions)
    with naming(name):
        external_columns(dataset.spec.observation, settings)  # a wrong name is refused before any training
        rows = dataset.rows.with_notes(*about_limits(rows, dataset.has_next_row, dataset.index, settings))
    return with_transitions_checked(replace(dataset, rows=rows), cut_rewards)


def _without_masks(rows: Rows) -> Rows:
    current, after = ({key: side[key] for key in side if key != "action_mask"} for side in (rows.current, rows.next))
    return replace(rows, current=current, next=after)
