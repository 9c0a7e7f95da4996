"""From a file's rows to a dataset, as a chain of steps that each return a new value."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fql_trainer.data.actions import read_actions
from fql_trainer.data.checks.columns import require_known_categories
from fql_trainer.data.checks.diagnostics import about_episodes
from fql_trainer.data.checks.order import about_order
from fql_trainer.data.checks.transitions import with_transitions_checked
from fql_trainer.data.choosing import change_limits, dithers, propensities
from fql_trainer.data.dataset import Dataset, assemble
from fql_trainer.data.episodes.alignment import aligned
from fql_trainer.data.episodes.find import Episodes, find_episodes, select
from fql_trainer.data.faults import naming
from fql_trainer.data.interventions import require_any_interventions, with_interventions_read
from fql_trainer.data.keep import Judged, rows_to_keep
from fql_trainer.data.label_table import with_given_labels
from fql_trainer.data.limits import about_limits, external_columns
from fql_trainer.data.missing import hold_or_find_empty
from fql_trainer.data.mixtures.joining import joined
from fql_trainer.data.mixtures.labels import with_common_labels
from fql_trainer.data.mixtures.matching import matched
from fql_trainer.data.relative import about_relative_actions
from fql_trainer.data.rewards import with_rewards, with_success_spread
from fql_trainer.data.rows import Log, Rows, team_rewards
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.data.tasks import with_tasks_named, with_the_task_observed
from fql_trainer.envs.spaces import Spaces


def comparable(logs: Sequence[Log], settings: DatasetSettings) -> list[Log]:
    """With the same columns, labels and tasks in each."""
    logs = with_tasks_named(logs, settings)
    return logs if len(logs) == 1 else with_common_labels(matched(logs, settings), settings)


def to_dataset(name: str, logs: Sequence[Log], settings: DatasetSettings, spaces: Spaces | None) -> Dataset:
    """From `comparable` logs. `spaces` are the simulator's, if there is one."""
    require_any_interventions(logs, settings)
    judged = [_judged(log, settings.for_dataset(log.listed), spaces) for log in logs]
    # Rewards and the choice of episodes come before any cut, so that they judge whole episodes.
    with naming(name):
        choice = rows_to_keep(judged, settings)
    kept, found, cut_rewards, dropped = [], [], [], []
    for log, part, chosen in zip(logs, judged, choice, strict=True):
        if chosen is not None and not (chosen & ~part.empty).any() and len(logs) > 1:
            dropped.append(f"dataset.keep leaves nothing of {log.name}, so no batch has any of it.")
            continue
        with naming(log.name):
            rows, episodes, lost = _selected(part, chosen, settings)
        kept.append(log._replace(rows=rows))
        found.append(episodes)
        cut_rewards.append(lost)
    rows, episodes = (kept[0].rows, found[0]) if len(logs) == 1 else joined(kept, found, settings)
    rows = with_the_task_observed(rows.with_warnings(*dropped), settings)
    actions = read_actions(name, rows, settings, spaces)
    dataset = assemble(name, rows if actions.discrete else _without_masks(rows), episodes, actions)
    if len(logs) > 1:
        dataset = dataset.with_members(kept, settings.weights)
    with naming(name):
        dataset = replace(dataset, max_change=change_limits(settings, actions.spec, rows.declared.joints))
        # These refuse a wrong name or column before any training.
        external_columns(dataset.spec, settings)
        dithers(rows, actions.spec)
        propensities(rows, actions.spec, dataset.index)
        rows = dataset.rows.with_notes(*about_limits(rows, dataset.has_next_row, dataset.index, settings))
        rows = rows.with_notes(*about_relative_actions(settings, dataset.spec))
    return with_transitions_checked(replace(dataset, rows=rows), np.concatenate(cut_rewards))


def _judged(log: Log, settings: DatasetSettings, spaces: Spaces | None) -> Judged:
    with naming(log.name):
        rows = aligned(log.rows, settings)
        episodes = find_episodes(rows, settings, None if spaces is None else spaces.max_episode_steps)
        rows, intervened = with_interventions_read(with_given_labels(rows, episodes, settings), settings)
        rows, logged_rewards = with_success_spread(rows, episodes), team_rewards(rows.rewards)
        rows, empty = hold_or_find_empty(rows, episodes, settings)
        return Judged(*with_rewards(rows, episodes, empty, settings), empty, logged_rewards, intervened)


def _selected(
    dataset: Judged, chosen: np.ndarray | None, settings: DatasetSettings
) -> tuple[Rows, Episodes, np.ndarray]:
    """The `chosen` rows that have no empty value, and the rewards of the steps that have one."""
    rows, episodes, _, empty, logged_rewards, intervened = dataset
    if chosen is None:
        chosen = np.ones(len(rows), bool)
    else:
        kept = np.logical_or.reduceat(chosen, episodes.starts)
        rows = rows.with_notes(f"{kept.sum():,} of {len(kept):,} episodes are kept.")
        if settings.keep == "successful" and intervened.any():
            note = "Every correction is kept, and none of the policy's steps that came before one in its episode."
            rows = replace(rows.with_notes(note), corrected=True)
    cut_rewards = logged_rewards[chosen & empty & ~rows.final]
    if rows.reward_origin != "file":
        cut_rewards = np.full_like(cut_rewards, np.nan)
    if not (keep := chosen & ~empty).all():
        rows, episodes = select(rows, episodes, keep)
    require_known_categories(rows)
    rows = rows.with_warnings(*about_order(rows, episodes, settings.shift_actions != "auto"))
    return rows, replace(episodes, warnings=[*episodes.warnings, *about_episodes(rows, episodes)]), cut_rewards


def _without_masks(rows: Rows) -> Rows:
    current, after = ({key: side[key] for key in side if key != "action_mask"} for side in (rows.current, rows.next))
    return replace(rows, current=current, next=after)
