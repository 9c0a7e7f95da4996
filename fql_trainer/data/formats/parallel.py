"""Arrays whose second axis holds parallel environments or an episode's steps, and not a team's agents."""

from dataclasses import replace

import numpy as np

from fql_trainer.data.checks.columns import refuse_pickle
from fql_trainer.data.column import Column, column, require_room
from fql_trainer.data.extras import EXTRA
from fql_trainer.data.fields import Columns, find, needed, prepared, tops
from fql_trainer.data.intake import from_episodes
from fql_trainer.data.rows import Rows
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.support.errors import UserError


def read(columns: Columns, settings: DatasetSettings, ordered: bool) -> Rows:
    """Each environment's log, or each row of steps, is read on its own. Its flags may divide it into episodes."""
    axis = int(settings.second_axis == "environments")
    used = needed(prepared(columns, settings))
    require_room(used.values())
    sizes = {source.name: source.shape[axis : axis + 1] for source in used.values()}
    flat = [source for name, source in used.items() if len(source.shape) < 2 and (axis or not name.startswith(EXTRA))]
    if flat or len(set(sizes.values())) > 1:
        shapes = ", ".join(f"{source.name} {source.shape}" for source in used.values())
        wanted = "[steps, environments, …]" if axis else "[episodes, steps, …]"
        raise UserError(
            f"dataset.second_axis={settings.second_axis} needs every array as {wanted}, but it has {shapes}. "
            "Save them so, or leave dataset.second_axis out."
        )
    for source in used.values():
        refuse_pickle(source)
    arrays = {name: source.load().swapaxes(0, axis) for name, source in used.items()}
    count, what = len(next(iter(arrays.values()))), "environment" if axis else "episode"
    logs = [
        {name: column(f"{used[name].name} of {what} {number}", array[number, ...]) for name, array in arrays.items()}
        for number in range(count)
    ]
    logs = logs if axis else list(map(_without_padding, logs))
    rows = from_episodes(
        logs, settings.without_columns(), surely_single=False, ordered=ordered or settings.columns.ordered
    )
    sources = {field: names.replace(f" of {what} 0, …", "") for field, names in rows.sources.items()}
    unread = [name for name in tops(columns) if name not in tops({array.name: array for array in used.values()})]
    rows = replace(rows, sources=sources, unread=unread)
    if axis:
        return rows.with_notes(f"The logs of {count:,} parallel environments are read one after another.")
    return rows


def _without_padding(episode: dict[str, Column]) -> dict[str, Column]:
    """Episodes of different lengths are filled up with rows of zeros."""
    found = find(episode)
    sources = [source for field in ("observations", "actions", "rewards") for source in found.get(field, {}).values()]
    steps = min(map(len, sources))
    filled = np.any([source.load()[:steps].reshape(steps, -1).any(1) for source in sources], 0)
    ended = [flag.load() for field in ("terminals", "timeouts", "dones") for flag in found.get(field, {}).values()]
    first_end = min((int(flag.reshape(steps, -1).all(1).argmax()) + 1 for flag in ended if flag.any()), default=0)
    if not (padding := steps - max(steps - int(filled[::-1].argmax()), first_end)):
        return episode
    return {
        name: column(array.name, array.load()[:-padding]) if array.shape else array for name, array in episode.items()
    }
