"""A table with one row for each step: one file, or a folder of them."""

import contextlib
import functools
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from fql_trainer.data.faults import naming
from fql_trainer.data.formats.refused import refuse_known_formats
from fql_trainer.data.rows import Rows
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.support.errors import UserError
from fql_trainer.support.plurals import amount

if TYPE_CHECKING:
    from fql_trainer.data.tables.sheets import Opener


def is_workbook(path: Path) -> bool:
    with path.open("rb") as file:
        magic = file.read(4)
    if magic != b"PK\x03\x04":
        return magic == b"\xd0\xcf\x11\xe0"
    with zipfile.ZipFile(path) as archive:
        return any(name.startswith("xl/workbook.") or name == "content.xml" for name in archive.namelist())


def read(root: Path, files: Sequence[Path], settings: DatasetSettings) -> Rows:
    """`root` is the file itself, or a folder above all of them."""
    from fql_trainer.data.tables.layout import read_tables  # late: Arrow and pandas take a second to import

    rows = read_tables(openers(root, files, settings), settings)
    return rows.with_notes(about_files(root, files)) if root.is_dir() else rows


def openers(
    root: Path, files: Sequence[Path], settings: DatasetSettings, only: tuple[str, list[int]] | None = None
) -> "list[Opener]":
    """`only` names a column, and the values in it whose rows are read."""
    from fql_trainer.data.tables.sheets import Sheet, open_sheet
    from fql_trainer.data.tables.units import without_unit_rows
    from fql_trainer.data.tables.workbooks import read_workbook

    @contextlib.contextmanager
    def opened(file: Path) -> Iterator[Sheet]:
        name = "" if file == root else file.relative_to(root).as_posix()
        with naming(name), contextlib.ExitStack() as stack:
            refuse_known_formats(file)
            if is_workbook(file):
                sheet = read_workbook(file, settings)
            else:
                sheet = stack.enter_context(open_sheet(file, settings))
            if {"type", "obs", "eps_id"} <= set(sheet.names):
                raise UserError(
                    "It holds RLlib's sample batches, whose observations are usually pickles. Decoding one could run "
                    "code, so it is never done. If you trust the file, load it in RLlib and save it with np.savez."
                )
            sheet = sheet.where(*only) if only else without_unit_rows(sheet)
            yield replace(sheet, file=name, folders=(file.parent, root if name else file.parent))

    return [functools.partial(opened, file) for file in files]


def about_files(root: Path, files: Sequence[Path]) -> str:
    first, last = (file.relative_to(root).as_posix() for file in (files[0], files[-1]))
    return f"The data is in {amount(len(files), 'file')}, from {first} to {last}."
