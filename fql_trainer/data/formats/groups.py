"""A group of arrays for each episode, such as robomimic's `data/demo_0/…`."""

import contextlib
import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from fql_trainer.data.column import Column, column
from fql_trainer.data.fields import Columns
from fql_trainer.data.formats import flat
from fql_trainer.data.intake import from_episodes
from fql_trainer.data.names import SYNONYMS, assign
from fql_trainer.data.rows import Rows
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.support.errors import UserError, did_you_mean
from fql_trainer.support.keys import natural

#: LIBERO and robomimic say under these keys of a JSON attribute which task all of a file's episodes belong to.
TASK_STATEMENTS = {"data/@problem_info": "language_instruction", "data/@env_args": "env_name"}
STATED_TASK = "@stated_task"


def _episodes(columns: Columns) -> set[str]:
    """The groups that hold actions, at the shallowest depth at which any does."""
    paths, words = [name.split("/") for name in columns], SYNONYMS["actions"].split()
    holders = [path[:-1] for path in paths if path[-1].lower() in words]
    holders = holders or [path[:-2] for path in paths if path[-2:-1] and path[-2].lower() in words]  # a Dict of actions
    depth = min(map(len, holders), default=0)
    return {"/".join(holder) for holder in holders if len(holder) == depth > 0}


def claims(columns: Columns) -> bool:
    return "actions" not in assign({name.partition("/")[0] for name in columns}) and bool(_episodes(columns))


def by_episode(columns: Columns) -> dict[str, dict[str, Column]]:
    """Each group's columns, with the groups in natural order."""
    names = _episodes(columns)
    depth = next(iter(names)).count("/") + 1
    episodes: dict[str, dict[str, Column]] = defaultdict(dict)
    for name, source in columns.items():
        *group, key = name.split("/", depth)
        if "/".join(group) in names:
            episodes["/".join(group)][key] = source
    return {name: episodes[name] for name in sorted(episodes, key=natural)}


def is_robomimics(columns: Columns) -> bool:
    return any(name.startswith("data/demo_") for name in columns)


def subset_in(settings: DatasetSettings) -> str | None:
    """The name of one of robomimic's subsets, if that is what `dataset.keep` holds."""
    if not isinstance(keep := settings.keep, str) or keep == "successful":
        return None
    return keep if keep.startswith("mask/") or not settings.columns.task else None


def chosen(columns: Columns, settings: DatasetSettings) -> dict[str, dict[str, Column]]:
    """`by_episode`, for those in the subset that the settings name."""
    episodes, subset = by_episode(columns), subset_in(settings)
    if is_robomimics(columns) and not any(key.startswith("obs") for key in next(iter(episodes.values()))):
        raise UserError(
            "It is a raw robomimic recording, with simulator states and no observations. "
            "Convert it with robomimic's dataset_states_to_obs.py."
        )
    names = list(episodes) if subset is None else _subset(subset, columns, list(episodes))
    return {name: _task_attribute(columns) | episodes[name] for name in names}


def with_the_stated_task(episodes: Iterable[Columns], settings: DatasetSettings) -> DatasetSettings:
    """Unless the user has named another column for it."""
    is_stated = settings.columns.task is None and all(STATED_TASK in episode for episode in episodes)
    return settings.with_columns(task=[STATED_TASK.removeprefix("@")]) if is_stated else settings


def _task_attribute(columns: Columns) -> dict[str, Column]:
    for attribute, key in TASK_STATEMENTS.items():
        with contextlib.suppress(KeyError, TypeError, ValueError):  # the file does not say it there
            return {STATED_TASK: column(key, np.array(str(json.loads(columns[attribute].load().item())[key])))}
    return {}


def read(columns: Columns, settings: DatasetSettings) -> Rows:
    first, *others = every = by_episode(columns)
    if not others and not first[-1].isdigit():  # flat arrays inside one group
        return flat.read(every[first], settings)
    episodes, subset = chosen(columns, settings), subset_in(settings)
    settings = with_the_stated_task(episodes.values(), settings)
    rows = from_episodes(list(episodes.values()), settings, is_robomimics(columns), names=list(episodes))
    if subset is None:
        return rows
    return replace(rows, subset=subset).with_notes(f"{len(episodes):,} of {len(every):,} episodes are in {subset}.")


def _subset(name: str, columns: Columns, episodes: list[str]) -> list[str]:
    """robomimic lists the demonstrations of each subset under `mask/`."""
    key, subsets = f"mask/{name.removeprefix('mask/')}", [key for key in columns if key.startswith("mask/")]
    if key not in subsets:
        raise UserError(
            f"dataset.keep cannot be {name!r}.{did_you_mean(key, subsets)} It should be successful, or a share such "
            f"as 0.1{''.join(f', or {subset}' for subset in subsets[:20])}."
        )
    listed = {
        entry.decode(errors="replace") if isinstance(entry, bytes) else str(entry)
        for entry in columns[key].load().ravel()
    }
    if unknown := listed - {episode.rpartition("/")[2] for episode in episodes}:
        raise UserError(
            f"{key} lists {min(unknown)}, which the file does not hold. Correct it, or leave dataset.keep out."
        )
    return [episode for episode in episodes if episode.rpartition("/")[2] in listed]
