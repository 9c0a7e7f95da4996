"""Several `.npz` or HDF5 files, with an episode or several in each."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from fql_trainer.data.column import Column, Part
from fql_trainer.data.faults import naming
from fql_trainer.data.fields import Columns, tops
from fql_trainer.data.formats import aloha, arrays, flat, groups, table
from fql_trainer.data.formats.refused import refuse_known_formats
from fql_trainer.data.intake import from_episodes
from fql_trainer.data.names import assign
from fql_trainer.data.rows import Rows
from fql_trainer.data.settings import DatasetSettings


def by_layout(root: Path, files: Sequence[Path]) -> list[list[Path]]:
    """The files that can be read as the episodes of one dataset. One that has a layout of its own stands alone."""
    alike = defaultdict(list)
    for file in files:
        with naming(file.relative_to(root).as_posix()):
            refuse_known_formats(file)
            with arrays.opened(file) as columns:
                layout = arrays.layout_of(columns)
                if layout is groups:
                    columns = next(iter(groups.by_episode(columns).values()))
                stands_alone = layout not in (groups, aloha, flat) or "discrete_action" in columns
                alike[file if stands_alone else frozenset(assign(tops(columns)))].append(file)
    return list(alike.values())


def read(root: Path, files: Sequence[Path], settings: DatasetSettings) -> Rows:
    names = [file.relative_to(root).as_posix() for file in files]
    if len(files) == 1:
        with naming(names[0]):
            return arrays.read(files[0], settings)
    arrays.refuse_table_keys(settings)
    episodes: dict[str, Columns] = {}
    are_demos, notes = True, {table.about_files(root, files): None}
    for file, name in zip(files, names, strict=True):
        with naming(name), arrays.opened(file) as columns:
            closed = {key: _closed(source, file, key, name) for key, source in columns.items()}
            are_demos &= groups.is_robomimics(closed)
            if groups.claims(closed):
                episodes |= {f"{name}: {key}": episode for key, episode in groups.chosen(closed, settings).items()}
            else:
                episodes[name] = aloha.decoded(closed)
                notes |= dict.fromkeys(aloha.about_colours(closed))
    with_task = groups.with_the_stated_task(episodes.values(), settings)
    rows = from_episodes(list(episodes.values()), with_task, surely_single=are_demos, names=list(episodes))
    return dataclasses.replace(rows.with_notes(*notes), subset=groups.subset_in(settings) if are_demos else None)


def _closed(source: Column, file: Path, key: str, label: str) -> Column:
    """A column that opens its file only while it is read. A folder may hold more files than can be open at once."""
    name = f"{label}: {source.name}"
    return dataclasses.replace(source, name=name, parts=functools.partial(_parts, source, file, key, name))


def _parts(source: Column, file: Path, key: str, name: str) -> Iterator[Part]:
    if source.whole is not None:
        yield Part(name, 0, source.whole)
    else:
        yield from (part._replace(name=name) for part in arrays.parts_of(file, key))
