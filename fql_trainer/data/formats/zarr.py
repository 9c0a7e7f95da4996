"""Diffusion Policy's zarr folder or zip: an array for each key under `data/`, and `meta/episode_ends`."""

import dataclasses
import json
import os
import zipfile
import zlib
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from fql_trainer.data.column import Column, Part, column
from fql_trainer.data.fields import prepared
from fql_trainer.data.formats.arrays import refuse_table_keys
from fql_trainer.data.intake import to_rows
from fql_trainer.data.names import assign
from fql_trainer.data.rows import Rows
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.support.errors import UserError, first_line, missing_extra

ENDS = "meta/episode_ends"
#: Arrays that are observed only if `dataset.columns.observation` names them.
BOOKKEEPING = ("timestamp", "stage")
#: A file names the codecs that decode it, and one of numcodecs' would unpickle it.
CODECS = {"blosc", "bz2", "gzip", "lz4", "lzma", "zlib", "zstd", "delta", "shuffle", "bytes", "crc32c", "transpose"}


def claims(path: Path) -> bool:
    if path.is_dir():
        return (path / ENDS).is_dir()
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.startswith(f"{ENDS}/") for name in archive.namelist())


def read(path: Path, settings: DatasetSettings) -> Rows:
    if not find_spec("zarr"):
        raise missing_extra("Reading zarr", "zarr")
    import zarr

    refuse_table_keys(settings)
    with zarr.storage.LocalStore(path, read_only=True) if path.is_dir() else zarr.storage.ZipStore(path) as store:
        root = path if path.is_dir() else zipfile.Path(path)
        names = sorted(folder.name for folder in (root / "data").iterdir() if _description(folder))
        for name in (ENDS, *(f"data/{name}" for name in names)):
            _require_known_codecs(name, _description(root / name))
        opened = {name: zarr.open_array(store, path=f"data/{name}", mode="r") for name in names}
        arrays = {name: _checked(name, array, root / "data" / name) for name, array in opened.items()}
        points = np.asarray(zarr.open_array(store, path=ENDS, mode="r")[...], np.int64).ravel()
        steps = len(next(iter(arrays.values()), ()))
        if not len(points) or (np.diff(points, prepend=0) <= 0).any() or points[-1] != steps:
            raise UserError(f"{ENDS} must rise to {steps:,}, the number of rows. Copy or save it again.")
        others = {name for field, name in assign(arrays).items() if field not in ("observations", "states")}
        others |= {
            settings.success_column or "",
            *(settings.columns.intervention or ()),
            *(settings.columns.task or ()),
            *(() if settings.columns.observation else BOOKKEEPING),
        }
        others |= {
            name for key, patterns in settings.columns.given().items() if key != "observation" for name in patterns
        }
        columns = {name if name in others else f"observations/{name}": array for name, array in arrays.items()}
        ends = np.isin(np.arange(steps), points - 1)
        rows = to_rows(prepared(columns, settings), settings, ends, ordered=settings.columns.ordered)
    rows = rows.with_marks(ends=ends, ends_decide=True)
    return rows


def _checked(name: str, array: Any, folder: Path | zipfile.Path) -> Column:
    """Zarr reads a missing chunk as its fill value, and may leave out a chunk that holds only that value.

    So a chunk may be missing only from a sparse signal, such as a reward, which has that value in other rows too. The
    check waits until the array is read, because one that is not used may be incomplete.
    """
    source, remedy = column(name, array), "Copy or save the data again."

    def parts() -> Iterator[Part]:
        missing, blank, blank_rows = array.nchunks - array.nchunks_initialized, array.fill_value or 0, []
        try:
            _require_whole_blosc_chunks(folder)
            for part in source.parts():
                if missing:
                    values = part.values.reshape(len(part.values), -1)
                    blank_rows.append(((values == blank) | (values != values)).all(1))
                yield part
        except (ValueError, RuntimeError, EOFError, zlib.error) as error:
            raise UserError(f"A chunk of data/{name} is cut off or damaged ({first_line(error)}). {remedy}") from None
        if missing and (array.ndim > 2 or not _is_sparse(name, np.concatenate(blank_rows), array.chunks[0])):
            raise UserError(f"data/{name} lacks {missing:,} of its {array.nchunks:,} chunks. {remedy}")

    return dataclasses.replace(source, parts=parts)


def _require_whole_blosc_chunks(array: Path | zipfile.Path) -> None:
    """Blosc would decode a chunk that is cut off from whatever lies behind it in memory. Its header has its length."""
    description = _description(array)
    last = description.get("compressor") or (description.get("codecs") or [{}])[-1]
    places = [*array.iterdir()] if "blosc" in (last.get("id"), last.get("name")) else []
    while places:
        if (place := places.pop()).is_dir():
            places += place.iterdir()
        elif place.name[0].isdecimal():
            with place.open("rb") as file:
                if int.from_bytes(file.read(16)[12:], "little") != file.seek(0, os.SEEK_END):
                    raise ValueError(f"{place.name} does not have the length that its header gives")


def _is_sparse(name: str, blank_rows: np.ndarray, chunk: int) -> bool:
    """Whether blank rows are to be expected: it is a reward or a flag, or some chunk has both them and others."""
    if {*assign([name])} & {"rewards", "terminals", "timeouts"} and blank_rows.all():
        return True
    return any(rows.any() and not rows.all() for rows in np.split(blank_rows, range(chunk, len(blank_rows), chunk)))


def _description(array: Path | zipfile.Path) -> dict:
    """Of an array in version 2 or 3 of the format. It is empty for anything else."""
    files = [array / name for name in (".zarray", "zarr.json") if (array / name).is_file()]
    found = [json.loads(file.read_bytes()) for file in files]
    if len(found) > 1 or not all(isinstance(entry, dict) for entry in found):
        raise UserError(f"The description of {array.name} is damaged. Copy or save it again.")
    return found[0] if found and "shape" in found[0] else {}


def _require_known_codecs(name: str, description: dict) -> None:
    codecs = [description.get("compressor"), *(description.get("filters") or ()), *(description.get("codecs") or ())]
    for codec in filter(None, codecs):
        kinds = [codec[key] for key in ("id", "name") if key in codec] if isinstance(codec, dict) else [codec]
        for kind in kinds:
            if str(kind) not in CODECS:
                raise UserError(
                    f"{name} is stored with the codec {kind}, which is not supported. Pickles are never loaded, "
                    "because that could run code. If you trust the file, save it again with Blosc, zstd or no "
                    "compression."
                )
