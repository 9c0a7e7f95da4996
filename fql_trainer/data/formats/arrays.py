"""Files of named arrays: `.npz` and HDF5. The names inside decide which layout it is."""

import contextlib
import functools
import io
import math
import zipfile
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import IO

import h5py
import numpy as np

from fql_trainer.data.cameras import about_unread_frames
from fql_trainer.data.column import Column, Part, column, spans
from fql_trainer.data.fields import Columns
from fql_trainer.data.formats import aloha, d3rlpy, flat, groups, pymarl, split, table, torchrl
from fql_trainer.data.rows import Rows
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.support.errors import UserError

#: Each has `claims(columns)` and `read(columns, settings)`. What none claims is read as flat arrays.
LAYOUTS = (torchrl, pymarl, d3rlpy, split, groups, aloha)
#: No layout nests deeper, and links in an HDF5 file can form a circle.
DEEPEST = 5
#: NumPy reads a header of any stated length before it refuses a long one.
LONGEST_HEADER = 2**16


def claims(path: Path) -> bool:
    if not path.is_file() or table.is_workbook(path):
        return False
    with path.open("rb") as file:
        return file.read(4) in (b"PK\x03\x04", b"PK\x05\x06") or bool(h5py.is_hdf5(path))


def read(path: Path, settings: DatasetSettings) -> Rows:
    with opened(path) as columns:
        return read_columns(columns, settings)


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Columns]:
    if h5py.is_hdf5(path):
        with h5py.File(path) as file:
            yield hdf5_columns(file)
        return
    with zipfile.ZipFile(path) as archive:
        if not (columns := npz_columns(archive)) and archive.namelist():
            raise UserError(
                f"It is a zip archive of {', '.join(archive.namelist()[:5])}, and holds no NumPy array. Unpack it, "
                "or save a torch file's tensors with np.savez: pickles are never loaded."
            )
        yield columns


def parts_of(path: Path, name: str) -> Iterator[Part]:
    """One array's values, without a look at the file's other arrays."""
    if h5py.is_hdf5(path):
        with h5py.File(path) as file:
            yield from column(name, file[name]).parts()
    else:
        with zipfile.ZipFile(path) as archive:
            yield from _npy_parts(archive, f"{name}.npy")


def layout_of(columns: Columns) -> ModuleType:
    return next((layout for layout in LAYOUTS if layout.claims(columns)), flat)


def read_columns(columns: Columns, settings: DatasetSettings) -> Rows:
    refuse_table_keys(settings)
    rows: Rows = layout_of(columns).read(columns, settings)
    return rows.with_warnings(*about_unread_frames(columns, rows.unread, settings))


def refuse_table_keys(settings: DatasetSettings) -> None:
    if keys := settings.table_keys:
        raise UserError(f"dataset.{keys[0]} is for tables with a time column, and these are arrays. Leave it out.")


def hdf5_columns(group: h5py.Group, prefix: str = "", label: str = "") -> dict[str, Column]:
    """Every array and attribute under `group`, by its path. Messages call it by `label` and that path."""
    found = hdf5_attributes(group, prefix, label)
    for name, member in group.items():
        if isinstance(member, h5py.Dataset):
            found[prefix + name] = column(label + prefix + name, member)
        elif isinstance(member, h5py.Group) and prefix.count("/") < DEEPEST:
            found |= hdf5_columns(member, f"{prefix}{name}/", label)
    return found


def hdf5_attributes(group: h5py.Group, prefix: str = "", label: str = "") -> dict[str, Column]:
    """Those that hold one number or a short text, such as an episode's `success`. Their names begin with @."""
    found = {}
    for name in group.attrs:
        if (stored := group.attrs.get_id(name)).shape is not None and math.prod(stored.shape) == 1:
            value = np.asarray(group.attrs[name]).reshape(())
            if value.dtype.kind in "biuf" or (value.dtype.kind in "SU" and value.nbytes < 4_000):
                found[f"{prefix}@{name}"] = column(f"{label}{prefix}{name}", value)
    return found


def npz_columns(archive: zipfile.ZipFile) -> dict[str, Column]:
    members = [name for name in archive.namelist() if name.endswith(".npy")]
    return {name.removesuffix(".npy"): _npy_column(archive, name) for name in members}


def _npy_column(archive: zipfile.ZipFile, member: str) -> Column:
    """`np.load` gives no shape without the values, and would hold float64 data whole beside its float32 copy."""
    with archive.open(member) as file:
        shape, _, dtype = _header(io.BytesIO(file.read(LONGEST_HEADER)))
    return Column(member.removesuffix(".npy"), shape, dtype, functools.partial(_npy_parts, archive, member))


def _npy_parts(archive: zipfile.ZipFile, member: str) -> Iterator[Part]:
    name = member.removesuffix(".npy")
    with archive.open(member) as file:
        shape, by_column, dtype = _header(file)
        if by_column or not shape or dtype.hasobject:
            file.seek(0)
            yield Part(name, 0, np.lib.format.read_array(file, allow_pickle=False))
            return
        width = math.prod(shape[1:])
        for span in spans(shape[0], width):
            count = span.stop - span.start
            values = np.frombuffer(file.read(count * width * dtype.itemsize), dtype)
            yield Part(name, span.start, values.reshape(count, *shape[1:]))


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    old = np.lib.format.read_magic(file) == (1, 0)
    return (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(file)
