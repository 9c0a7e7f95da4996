"""Flat arrays with the points to split them at, as imitation writes. `terminal` has a flag for each episode."""

import numpy as np

from fql_trainer.data.checks import columns as checks
from fql_trainer.data.column import column, require_room
from fql_trainer.data.extras import EXTRA, SUCCESS
from fql_trainer.data.fields import Columns, find, prepared, tops
from fql_trainer.data.intake import from_episodes
from fql_trainer.data.names import assign
from fql_trainer.data.rows import Rows
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.support.errors import UserError

NAMES = ("indices", "split_indices", "episode_ends", "episode_lengths")


def _name(columns: Columns) -> str | None:
    return next((name for name in NAMES if name in columns and len(columns[name].shape) == 1), None)


def claims(columns: Columns) -> bool:
    """Whether an array lists the episodes. It does not if it has a number for each step, or steps have end flags."""
    fields, name = assign(columns), _name(columns)
    if name is None or "actions" not in fields:
        return False
    steps = columns[fields["actions"]].shape[:1]
    others = [name, *(fields[field] for field in ("timeouts", "episode_terminals", "episodes") if field in fields)]
    return all(columns[other].shape[:1] != steps for other in others)


def read(columns: Columns, settings: DatasetSettings) -> Rows:
    name = _name(columns) or ""
    points = columns[name].load().astype(np.int64)
    points = points.cumsum() if name == "episode_lengths" else points
    columns = prepared(columns, settings)
    steps = len(next(iter(find(columns)["actions"].values())))
    if (np.diff(points) < 0).any() or (points < 0).any() or (points > steps).any():
        raise UserError(f"{name} must rise from 0 to at most {steps:,}, the number of actions. Save it again.")
    rows = at(np.unique([0, *points, steps]), columns, settings)
    # imitation may set `terminal` at a time limit.
    return rows.with_marks(causes_known=settings.columns.terminated is not None)


def at(edges: np.ndarray, columns: Columns, settings: DatasetSettings) -> Rows:
    """From `prepared` columns, and the numbers of the steps at which episodes begin, followed by their total."""
    fields, steps = assign(tops(columns)), int(edges[-1])
    used = {
        key: array
        for key, array in columns.items()
        if key.partition("/")[0] in fields.values() or key.startswith(EXTRA)
    }
    require_room(used.values())
    episodes: list[dict] = [{} for _ in edges[1:]]
    for key, source in used.items():
        checks.refuse_pickle(source)
        values = source.load()
        if key in (fields.get("terminals"), EXTRA + SUCCESS) and len(values) == len(episodes):
            flags, values = values, np.zeros(steps, values.dtype)
            values[edges[1:] - 1] = flags
        if len(values) not in (steps, steps + len(episodes)):
            raise UserError(
                f"{key} has {len(values):,} rows, but there are {steps:,} actions in {len(episodes):,} episodes. "
                "Save one row for each step, and for observations at most one more for each episode."
            )
        cuts = edges + (np.arange(len(edges)) if len(values) > steps else 0)
        for number, episode in enumerate(episodes):
            episode[key] = column(f"{key} of episode {number}", values[cuts[number] : cuts[number + 1]])
    return from_episodes(episodes, settings.without_columns(), ordered=settings.columns.ordered)
