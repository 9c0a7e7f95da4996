"""A Minari dataset's folder, in its HDF5 format.

Minari's own loader may import and call the entry point that `metadata.json` names, and fails on
unusual `infos`. So this reads the few arrays that training needs, and treats the metadata as data.
"""

import json
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from fql_trainer.data.column import Column, column
from fql_trainer.data.formats.arrays import hdf5_columns
from fql_trainer.data.intake import from_episodes
from fql_trainer.data.names import natural
from fql_trainer.data.rows import Rows
from fql_trainer.envs.settings import Simulator
from fql_trainer.errors import UserError

NEEDED = ("observations", "actions", "rewards", "terminations", "truncations")
#: Read from `infos` where they have a row for each observation.
INFOS = ("action_mask", "state")


def _data_folder(path: Path) -> Path | None:
    """From the dataset's folder, its `data` folder or the file in that."""
    candidates = [path.parent] if path.name == "main_data.hdf5" else [path / "data", path]
    return next((folder for folder in candidates if (folder / "metadata.json").is_file()), None)


def claims(path: Path) -> bool:
    return _data_folder(path) is not None


def read(path: Path) -> Rows:
    folder = _data_folder(path)
    assert folder is not None
    metadata = json.loads((folder / "metadata.json").read_bytes())
    if metadata.get("data_format", "hdf5") != "hdf5":
        raise UserError(f"It is in Minari's {metadata['data_format']} format. Save it with data_format='hdf5'.")
    with h5py.File(folder / "main_data.hdf5") as file:
        rows = from_episodes([_episode(file[name], name) for name in sorted(file, key=natural)])
    _describe(rows, metadata)
    return rows


def _episode(group: h5py.Group, label: str) -> dict[str, Column]:
    found: dict[str, Column] = {}
    for name in NEEDED:
        member = group[name]
        if isinstance(member, h5py.Group):
            found |= hdf5_columns(member, f"{name}/", f"{label}/")
        else:
            found[name] = column(f"{label}/{name}", member)
    observations = next(iter(found.values()))
    for name, info in group.get("infos", {}).items():
        wanted = name in INFOS and (name != "state" or len(observations.shape) == 3)
        if wanted and isinstance(info, h5py.Dataset) and (info.shape or ())[:1] == observations.shape[:1]:
            found[name] = column(f"{label}/infos/{name}", info)
    return found


def _describe(rows: Rows, metadata: dict[str, Any]) -> None:
    space = json.loads(metadata.get("action_space") or "{}")
    if space.get("type") == "Box":
        rows.discrete, width = False, rows.actions.shape[-1]
        rows.action_low = np.reshape(space["low"], (-1, width)).min(0)  # over a team's agents
        rows.action_high = np.reshape(space["high"], (-1, width)).max(0)
    elif space.get("type") in ("Discrete", "MultiDiscrete"):
        rows.discrete, rows.num_actions = True, int(np.max(space.get("n") or space["nvec"]))
    spec = json.loads(metadata.get("eval_env_spec") or metadata.get("env_spec") or "{}")
    if not spec:
        return
    low, high = metadata.get("ref_min_score"), metadata.get("ref_max_score")
    scored = low is not None and high is not None and low < high
    rows.simulator = Simulator(
        id=spec["id"],
        kwargs={name: value for name, value in (spec.get("kwargs") or {}).items() if name != "render_mode"},
        max_episode_steps=spec.get("max_episode_steps"),
        min_return=low if scored else None,
        max_return=high if scored else None,
    )
    wrappers = [w["name"] for w in spec.get("additional_wrappers") or () if not w["name"].startswith("Record")]
    if wrappers:
        rows.warnings.append(
            f"The data was recorded through wrappers ({', '.join(wrappers)}) that evaluation does not apply. "
            "If they change observations or actions, use env=none."
        )
