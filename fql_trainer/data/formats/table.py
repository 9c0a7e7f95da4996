"""A table with one row for each step: one file, or a folder of them."""

import contextlib
import functools
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from fql_trainer.data.formats.faults import naming
from fql_trainer.data.rows import Rows
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.support.errors import UserError
from fql_trainer.support.keys import natural
from fql_trainer.support.plurals import amount

#: In a folder, these tell the tables from whatever else lies there.
SUFFIXES = {".csv", ".tsv", ".parquet", ".pq", ".jsonl", ".ndjson", ".arrow", ".feather"}
ARRAY_SUFFIXES = {".npz", ".h5", ".hdf5", ".hdf"}
#: Where there are no such tables and no arrays, these count, and the first set before the second.
OTHER_SUFFIXES = {".xlsx", ".xlsm", ".xls", ".ods"}, {".json", ".txt"}


def files_in(folder: Path, suffixes: set[str]) -> list[Path]:
    found = [
        file
        for file in folder.rglob("*")
        if suffixes & {suffix.lower() for suffix in file.suffixes}
        and file.is_file()
        and not any(part.startswith((".", "_", "~$")) for part in file.relative_to(folder).parts)
    ]
    return sorted(found, key=lambda file: natural(str(file)))


def _files(folder: Path) -> list[Path]:
    return next(filter(None, (files_in(folder, suffixes) for suffixes in (SUFFIXES, *OTHER_SUFFIXES))), [])


def is_workbook(path: Path) -> bool:
    with path.open("rb") as file:
        magic = file.read(4)
    if magic != b"PK\x03\x04":
        return magic == b"\xd0\xcf\x11\xe0"
    with zipfile.ZipFile(path) as archive:
        return any(name.startswith("xl/workbook.") or name == "content.xml" for name in archive.namelist())


def claims(path: Path) -> bool:
    return path.is_file() or bool(_files(path))


def read(path: Path, settings: DatasetSettings) -> Rows:
    try:
        files = _files(path) if path.is_dir() else [path]
        return replace(read_files(path, files, settings), files=files)
    except UserError as error:
        if path.is_dir() and files_in(path, ARRAY_SUFFIXES):
            raise UserError(f"{error} To read the folder's arrays instead, move its tables elsewhere.") from None
        raise


def read_files(
    root: Path,
    files: Sequence[Path],
    settings: DatasetSettings,
    lists_episodes: bool = False,
    only: tuple[str, list[int]] | None = None,
) -> Rows:
    """`only` names a column, and the values in it whose rows are read."""
    from fql_trainer.data.tables.gather import gather  # late: Arrow and pandas take a second to import
    from fql_trainer.data.tables.sheets import Sheet, open_sheet
    from fql_trainer.data.tables.steps import rows_of
    from fql_trainer.data.tables.workbooks import read_workbook

    @contextlib.contextmanager
    def opened(file: Path) -> Iterator[Sheet]:
        name = "" if file == root else file.relative_to(root).as_posix()
        with naming(name), contextlib.ExitStack() as stack:
            if is_workbook(file):
                sheet = read_workbook(file, settings)
            else:
                sheet = stack.enter_context(open_sheet(file, settings))
            if {"type", "obs", "eps_id"} <= set(sheet.names):
                raise UserError(
                    "It holds RLlib's sample batches, whose observations are usually pickles. Decoding one could run "
                    "code, so it is never done. If you trust the file, load it in RLlib and save it with np.savez."
                )
            yield replace(sheet.where(*only) if only else sheet, file=name)

    rows = rows_of(gather([functools.partial(opened, file) for file in files], settings), lists_episodes)
    return rows.with_notes(about_files(root, files)) if root.is_dir() else rows


def about_files(root: Path, files: Sequence[Path]) -> str:
    first, last = (file.relative_to(root).as_posix() for file in (files[0], files[-1]))
    return f"The data is in {amount(len(files), 'file')}, from {first} to {last}."
