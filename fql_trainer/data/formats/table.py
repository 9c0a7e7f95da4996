"""A table with one row for each step: one file, or a folder of them."""

from collections.abc import Sequence
from pathlib import Path

from fql_trainer.data.formats.faults import naming
from fql_trainer.data.rows import Rows
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.errors import UserError
from fql_trainer.keys import natural

#: In a folder, these tell the tables from whatever else lies there.
SUFFIXES = {".csv", ".tsv", ".parquet", ".pq", ".jsonl", ".ndjson", ".arrow", ".feather"}
#: These count only if there are none of the above.
OTHER_SUFFIXES = {".json", ".txt"}


def _files(folder: Path) -> list[Path]:
    visible = [
        file
        for file in folder.rglob("*")
        if file.is_file() and not any(part.startswith((".", "_", "~$")) for part in file.relative_to(folder).parts)
    ]
    for suffixes in (SUFFIXES, OTHER_SUFFIXES):
        if found := [file for file in visible if suffixes & {suffix.lower() for suffix in file.suffixes}]:
            return sorted(found, key=lambda file: natural(str(file)))
    return []


def claims(path: Path) -> bool:
    return path.is_file() or bool(_files(path))


def read(path: Path, settings: DatasetSettings) -> Rows:
    return read_files(path, _files(path) if path.is_dir() else [path], settings)


def read_files(root: Path, files: Sequence[Path], settings: DatasetSettings) -> Rows:
    from fql_trainer.data.tables.gather import Gathered  # late: Arrow and pandas take a second to import
    from fql_trainer.data.tables.sheets import open_sheet
    from fql_trainer.data.tables.steps import rows_of

    table, titles = Gathered(settings), 0
    for file in files:
        name = "" if file == root else file.relative_to(root).as_posix()
        with naming(name), open_sheet(file, settings) as sheet:
            if {"type", "obs", "eps_id"} <= set(sheet.names):
                raise UserError(
                    "It holds RLlib's sample batches, whose observations are usually pickles. Decoding one could run "
                    "code, so it is never done. If you trust the file, load it in RLlib and save it with np.savez."
                )
            table.add(sheet, name)
            titles += sheet.title_lines
    rows = rows_of(table)
    if root.is_dir():
        rows.notes.append(f"{len(files):,} files were read, from {table.files[0]} to {table.files[-1]}.")
    if titles:
        rows.notes.append(f"{titles:,} lines above the header were skipped.")
    return rows
