"""A TorchRL rollout: the outcome of each action is under `next`, and the flags at the top are those from before it."""

import numpy as np

from fql_trainer.data.fields import Columns, find, prepared
from fql_trainer.data.formats import flat
from fql_trainer.data.levels import looks_one_hot
from fql_trainer.data.rows import Rows
from fql_trainer.data.settings import DatasetSettings

OUTCOMES = {"reward": "rewards", "terminated": "terminals", "truncated": "timeouts", "done": "dones"}


def claims(columns: Columns) -> bool:
    return "next/reward" in columns or "next/done" in columns


def read(columns: Columns, settings: DatasetSettings) -> Rows:
    usual = {name: source for name, source in columns.items() if name not in (*OUTCOMES, "is_init")}
    usual |= {field: columns[f"next/{name}"] for name, field in OUTCOMES.items() if f"next/{name}" in columns}
    usual |= {"episode": columns["collector/traj_ids"]} if "collector/traj_ids" in columns else {}
    named = dict(prepared(usual, settings))
    for field, group in find(named).items():
        twins = {key: columns.get(f"next/{source.name}") for key, source in group.items()}
        if field in ("observations", "action_masks") and all(twin is not None for twin in twins.values()):
            later = {f"next_{field}/{key}".removesuffix("/"): twin for key, twin in twins.items() if twin is not None}
            named |= later if field == "action_masks" or settings.columns.next_observation is None else {}
    # An outcome has the shape [*batch, 1], so a batch of environments shows in a third axis.
    batched = len(next(columns[name] for name in ("next/done", "next/reward") if name in columns).shape) > 2
    changes = {"second_axis": "time"} if batched and settings.second_axis == "auto" else {}
    kept = {name: source for name, source in named.items() if not name.startswith("next/")}
    rows = flat.read(kept, settings.without_columns().model_copy(update=changes), settings.columns.ordered)
    action = next(iter(find(named)["actions"].values()))
    if np.dtype(action.dtype).kind in "biu" and looks_one_hot(rows.actions):  # TorchRL's default for a choice
        return rows.with_declared(discrete=True)
    return rows
