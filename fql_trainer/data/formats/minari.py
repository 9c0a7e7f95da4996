"""A Minari dataset's folder, in its HDF5 format.

Minari's own loader may import and call the entry point that `metadata.json` names, and fails on
unusual `infos`. So this reads the few arrays that training needs, and treats the metadata as data.
"""

import json
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from fql_trainer.data import checks
from fql_trainer.data.rows import Rows
from fql_trainer.envs.settings import Simulator
from fql_trainer.errors import UserError

PER_STEP = {
    "actions": checks.vectors,
    "rewards": checks.numbers,
    "terminations": checks.flags,
    "truncations": checks.flags,
}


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
        names = sorted(file, key=lambda name: int(name.removeprefix("episode_")))
        episodes = [_episode(file[name], name) for name in names]
    if not episodes:
        raise UserError("It holds no episodes. Record it again.")
    arrays = {name: np.concatenate([episode[name] for episode in episodes]) for name in episodes[0]}
    rows = Rows(
        arrays["observations"],
        arrays["actions"],
        arrays["rewards"],
        arrays["terminations"],
        arrays["ends"],
        arrays["next_observations"],
    )
    _describe(rows, metadata)
    return rows


def _episode(group: h5py.Group, name: str) -> dict[str, np.ndarray]:
    if isinstance(group["observations"], h5py.Group) or isinstance(group["actions"], h5py.Group):
        raise UserError("Its observations or actions are a Dict or Tuple. Record it with both as flat vectors.")
    observations = checks.vectors(group["observations"][()], f"{name}/observations")
    arrays = {key: check(group[key][()], f"{name}/{key}") for key, check in PER_STEP.items()}
    arrays |= {"observations": observations[:-1], "next_observations": observations[1:]}
    checks.require_equal_lengths({f"{name}/{key}": value for key, value in arrays.items()})
    steps = len(arrays["rewards"])
    return arrays | {"ends": np.arange(steps) == steps - 1}


def _describe(rows: Rows, metadata: dict[str, Any]) -> None:
    space = json.loads(metadata.get("action_space") or "{}")
    if space:
        rows.discrete = space["type"] != "Box"
    if space.get("type") == "Box":
        rows.action_low, rows.action_high = np.ravel(space["low"]), np.ravel(space["high"])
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
