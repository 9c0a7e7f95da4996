"""Flat arrays in an `.npz` or HDF5 file, under the names of D4RL and d3rlpy 1.x."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from fql_trainer.data import checks
from fql_trainer.data.rows import Rows
from fql_trainer.errors import UserError, nearest

COLUMNS = {
    "observations": checks.vectors,
    "actions": checks.vectors,
    "rewards": checks.numbers,
    "terminals": checks.flags,
    "timeouts": checks.flags,
    "episode_terminals": checks.flags,
    "next_observations": checks.vectors,
}
REQUIRED = ("observations", "actions", "rewards")
END_FLAGS = ("terminals", "timeouts", "episode_terminals")


def claims(path: Path) -> bool:
    return path.is_file() and (h5py.is_hdf5(path) or zipfile.is_zipfile(path))


def read(path: Path) -> Rows:
    with h5py.File(path) if h5py.is_hdf5(path) else np.load(path, allow_pickle=False) as file:
        unread = sorted(set(file) - set(COLUMNS))
        missing = [name for name in REQUIRED if name not in file]
        if not any(name in file for name in END_FLAGS):
            missing.append("terminals")
        if missing:
            raise UserError(
                f"It has no array named {' or '.join(missing)}; it holds {', '.join(list(file)[:20]) or 'nothing'}. "
                f"Save the arrays as {', '.join(REQUIRED)}, terminals and, optionally, timeouts and next_observations."
            )
        arrays = {name: check(_array(file, name), name) for name, check in COLUMNS.items() if name in file}
        discrete = bool(_array(file, "discrete_action")) if "discrete_action" in file else None
    checks.require_equal_lengths(arrays)
    terminated = arrays.get("terminals", np.zeros(len(arrays["actions"]), bool))
    ends = arrays.get("timeouts")
    if "episode_terminals" in arrays:  # it alone decides: d3rlpy may also set `terminals` on the row before an end
        ends = arrays["episode_terminals"]
        terminated = terminated & ends
    absent = [name for name in COLUMNS if name not in arrays]
    return Rows(
        arrays["observations"],
        arrays["actions"],
        arrays["rewards"],
        terminated,
        ends,
        arrays.get("next_observations"),
        discrete=discrete,
        warnings=[
            f"The array {name} was not read. If it holds the {meant}, save it under that name."
            for name in unread
            if (meant := _probably(name)) in absent
        ],
    )


def _probably(name: str) -> str | None:
    """The column that an array under another name may stand for."""
    return "timeouts" if name.lower().startswith("trunc") else nearest(name.lower(), COLUMNS)


def _array(file: Mapping[str, Any], name: str) -> np.ndarray:
    try:
        member = file[name]
    except ValueError as error:
        if "pickle" not in str(error):
            raise
        raise UserError(
            f"{name} is a pickled array of objects, which is never loaded because that could run code. "
            "Save it as a numeric array: np.concatenate joins episodes of different lengths."
        ) from None
    if isinstance(member, h5py.Group):
        raise UserError(f"{name} is a group of arrays ({', '.join(member)}). Join them into one array [rows, size].")
    return np.asarray(member)
