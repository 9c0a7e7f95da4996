"""PyMARL's episode batches: arrays of [episodes, slots, …], padded to one length, with `filled` on the real slots."""

from dataclasses import replace

import numpy as np

from fql_trainer.data.checks import columns as checks
from fql_trainer.data.column import column, require_room
from fql_trainer.data.extras import EXTRA
from fql_trainer.data.fields import Columns, prepared
from fql_trainer.data.intake import OBSERVED, from_episodes
from fql_trainer.data.names import assign
from fql_trainer.data.rows import Rows
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.support.errors import UserError


def claims(columns: Columns) -> bool:
    return "filled" in columns and len(columns["filled"].shape) >= 2


def read(columns: Columns, settings: DatasetSettings) -> Rows:
    columns = prepared(columns, settings)
    names = assign(columns) | {name: name for name in columns if name.startswith(EXTRA)}
    slots = columns["filled"].shape[:2]
    for name in names.values():
        if columns[name].shape[:2] != slots:
            raise UserError(
                f"{name} has shape {columns[name].shape}, but filled has {slots[0]:,} episodes of {slots[1]} slots. "
                "Save all arrays as [episodes, slots, …]."
            )
    require_room(columns[name] for name in names.values())
    filled = checks.flags(columns["filled"]).reshape(slots)
    if (holes := filled[:, 1:] & ~filled[:, :-1]).any():
        raise UserError(f"Episode {holes.any(1).argmax()} has a filled slot after an empty one. Pad only at the end.")
    for name in names.values():
        checks.refuse_pickle(columns[name])
    arrays = {field: columns[name].load() for field, name in names.items()}

    episodes = []
    for number, length in enumerate(filled.sum(1)):
        # The last filled slot holds the final observation, beside an action that was never taken.
        steps = max(length - 1, 0)
        if "terminals" in arrays and length:
            ended = np.flatnonzero((arrays["terminals"][number, :length] == 1).reshape(length, -1).all(1))
            steps = ended[0] + 1 if len(ended) else steps
        stops = {field: min(steps + (field in OBSERVED), length) for field in arrays}
        episodes.append(
            {
                names[field]: column(f"{names[field]} of episode {number}", array[number, : stops[field]])
                for field, array in arrays.items()
            }
        )
    rows = from_episodes(episodes, settings.without_columns())
    sources = {field: names.get(field, source) for field, source in rows.sources.items()} | {"padding": "filled"}
    unread = [name for name in columns if name not in (*names.values(), "filled")]
    # `terminated` is often set at the time limit too.
    return replace(rows, sources=sources, unread=unread).with_marks(
        causes_known="timeouts" in names, flag_is_meant=True
    )
