"""OGBench's files, which hold no rewards: its own package works them out for a single task."""

import contextlib
import io
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from fql_trainer.data.cameras import FRAME, load_cameras
from fql_trainer.data.column import column, require_room
from fql_trainer.data.faults import naming
from fql_trainer.data.fields import prepared
from fql_trainer.data.formats.arrays import npz_columns
from fql_trainer.data.intake import to_rows
from fql_trainer.data.regenerate import MARK
from fql_trainer.data.rows import Rows
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.data.store import cache_folder
from fql_trainer.envs.make import make_env
from fql_trainer.envs.ogbench import dataset_name, import_ogbench
from fql_trainer.envs.oracles import has_oracles
from fql_trainer.envs.settings import SimulatorSpec
from fql_trainer.support.errors import UserError, first_line


def fetch(simulator: SimulatorSpec) -> Path:
    """The task's file in OGBench's own folder, downloaded only if it is not there."""
    ogbench, name = import_ogbench(), dataset_name(simulator.id)
    make_env(simulator).close()  # a mistyped name should not look like a network fault
    path = Path(ogbench.utils.DEFAULT_DATASET_DIR, f"{name}.npz").expanduser()
    if not path.exists():
        try:
            with contextlib.redirect_stdout(sys.stderr):
                ogbench.download_datasets([name])
        except OSError as error:
            offer = " Or add dataset.recorded=true, which regenerates the data here with OGBench's own oracles."
            raise UserError(
                f"{path} is missing, and could not be downloaded ({first_line(error)}). "
                f"Copy it there, or name it with dataset.path.{offer if has_oracles(simulator.id) else ''}"
            ) from error
    return path


def file_at(path: Path) -> Path:
    """A folder that `record` has regenerated data into stands for that file."""
    files = list(path.glob("*-regenerated-*.npz"))
    return files[0] if len(files) == 1 else path


def claims(path: Path) -> bool:
    return "qpos" in (names := _arrays_in(path)) and "rewards" not in names


def is_regenerated(path: Path) -> bool:
    return MARK in _arrays_in(file_at(path))


def _arrays_in(path: Path) -> list[str]:
    """The list is empty if it is no readable archive. The file's reader then says what is wrong with it."""
    with contextlib.suppress(OSError, zipfile.BadZipFile):
        if path.is_file():
            with zipfile.ZipFile(path) as archive:
                return [name.removesuffix(".npy") for name in archive.namelist()]
    return []


def read(path: Path, simulator: SimulatorSpec, settings: DatasetSettings) -> Rows:
    ogbench, plain = import_ogbench(), settings.without_columns()
    with naming(path), make_env(simulator) as env, zipfile.ZipFile(path) as archive:
        columns = npz_columns(archive)
        frames = columns.pop("observations") if len(columns["observations"].shape) > 2 else None
        require_room(columns.values())
        if frames is None:
            arrays = ogbench.load_dataset(str(path), add_info=True)
        else:  # OGBench would hold every frame in memory twice, so it is given their numbers instead
            others = {name: source.load() for name, source in columns.items()}
            np.savez(small := io.BytesIO(), observations=np.arange(len(frames)), **others)  # type: ignore[arg-type]
            arrays = ogbench.load_dataset(io.BytesIO(small.getvalue()), np.int64, add_info=True)
        ogbench.relabel_utils.relabel_dataset(simulator.id, env, arrays)
        rows = to_rows(prepared({name: column(name, array) for name, array in arrays.items()}, plain), plain)
        if frames is not None:
            cached = settings.model_copy(update={"cache": str(cache_folder(settings.cache))})
            cameras, (numbers,) = load_cameras([{"": frames}], cached)
            current, after = (
                {"observation": rows.observations[:, :0], FRAME: numbers[arrays[name]]}
                for name in ("observations", "next_observations")
            )
            rows = replace(rows, cameras=cameras, current=current, next=after)
    return rows.with_notes(f"OGBench worked out the rewards and masks for {simulator.id}.")
