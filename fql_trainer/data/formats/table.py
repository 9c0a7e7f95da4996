"""A table with one row for each step: one file, or a folder of them."""

import contextlib
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fql_trainer.data.formats.faults import naming
from fql_trainer.data.rows import Rows
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.support.errors import UserError
from fql_trainer.support.keys import natural
from fql_trainer.support.plurals import amount
from fql_trainer.support.progress import progress_bar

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
    from fql_trainer.data.tables.gather import Gathered, gather  # late: Arrow and pandas take a second to import
    from fql_trainer.data.tables.sheets import open_sheet
    from fql_trainer.data.tables.steps import rows_of
    from fql_trainer.data.tables.workbooks import read_workbook

    def fill(table: Gathered) -> None:
        for file in progress_bar(files, desc="Reading the files", unit="file", delay=1):
            name = "" if file == root else file.relative_to(root).as_posix()
            with naming(name), contextlib.ExitStack() as stack:
                sheet = (
                    read_workbook(file, settings)
                    if is_workbook(file)
                    else stack.enter_context(open_sheet(file, settings))
                )
                if {"type", "obs", "eps_id"} <= set(sheet.names):
                    raise UserError(
                        "It holds RLlib's sample batches, whose observations are usually pickles. Decoding one could "
                        "run code, so it is never done. If you trust the file, load it in RLlib and save it with "
                        "np.savez."
                    )
                table.add(sheet.where(*only) if only else sheet, name)

    table = gather(settings, fill)
    rows = rows_of(table, lists_episodes)
    if root.is_dir():
        first, last = table.files[0], table.files[-1]
        rows = rows.with_notes(f"The data is in {amount(len(files), 'file')}, from {first} to {last}.")
    if table.title_lines:
        rows = rows.with_notes(f"The table starts after {amount(table.title_lines, 'line')} of other text.")
    return rows
