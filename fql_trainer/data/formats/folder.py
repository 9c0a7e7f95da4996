"""A folder of `.npz` or HDF5 files, with an episode or several in each."""

import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path

from fql_trainer.data.column import Column, Part
from fql_trainer.data.formats import arrays, groups, table
from fql_trainer.data.formats.faults import naming
from fql_trainer.data.intake import from_episodes
from fql_trainer.data.rows import Rows
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.support.plurals import amount


def claims(path: Path) -> bool:
    return (
        path.is_dir() and bool(table.files_in(path, table.ARRAY_SUFFIXES)) and not table.files_in(path, table.SUFFIXES)
    )


def read(path: Path, settings: DatasetSettings) -> Rows:
    files = table.files_in(path, table.ARRAY_SUFFIXES)
    names = [file.relative_to(path).as_posix() for file in files]
    if len(files) == 1:
        with naming(names[0]):
            return dataclasses.replace(arrays.read(files[0], settings), files=files)
    arrays.refuse_table_keys(settings)
    episodes: list[dict[str, Column]] = []
    for file, name in zip(files, names, strict=True):
        with naming(name), arrays.opened(file) as columns:
            closed = {key: _closed(source, file, key, name) for key, source in columns.items()}
        episodes += groups.by_episode(closed).values() if groups.claims(closed) else [closed]
    rows = from_episodes(episodes, settings, surely_single=False)
    note = f"The data is in {amount(len(files), 'file')}, from {names[0]} to {names[-1]}."
    return dataclasses.replace(rows.with_notes(note), files=files)


def _closed(source: Column, file: Path, key: str, label: str) -> Column:
    """A column that opens its file only while it is read. A folder may hold more files than can be open at once."""
    name = f"{label}: {source.name}"
    return dataclasses.replace(source, name=name, parts=functools.partial(_parts, source, file, key, name))


def _parts(source: Column, file: Path, key: str, name: str) -> Iterator[Part]:
    if source.whole is not None:
        yield Part(name, 0, source.whole)
    else:
        yield from (part._replace(name=name) for part in arrays.parts_of(file, key))
