"""One reader for each layout, chosen by content. Each is a module with `claims(path)` and `read(path, settings)`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fql_trainer.data.faults import naming
from fql_trainer.data.formats import arrays, folder, table
from fql_trainer.data.formats.refused import refuse_known_formats
from fql_trainer.data.formats.sources import FOLDER_FORMATS, Source
from fql_trainer.data.rows import Rows
from fql_trainer.data.settings import ColumnSettings, DatasetSettings
from fql_trainer.data.store import cache_folder
from fql_trainer.data.tables.fields import fields_among, fields_named
from fql_trainer.support.limits import free_host_memory

READERS = (*FOLDER_FORMATS, arrays)


def is_a_table(source: Source) -> bool:
    """It is whatever no other reader claims."""
    if source.files:
        return not source.are_arrays
    with naming(source.path):
        if not source.path.is_dir() or source.path.suffix == ".lance":
            refuse_known_formats(source.path)
        return not any(reader.claims(source.path) for reader in READERS)


def looks_like_a_log(source: Source, settings: DatasetSettings) -> bool:
    """Whether the first of its files has two of observations, actions and rewards. Statistics or an index do not."""
    if source.are_arrays:
        with arrays.opened(source.files[0]) as columns:
            names = [piece for name in columns for piece in name.split("/")]
    else:
        with table.openers(source.path, source.files, settings)[0]() as sheet:
            names = sheet.names
        if settings.period and fields_among(names, ColumnSettings()).get("times"):  # it may hold one signal
            return True
    return any(fields_named(names, keys) >= 2 for keys in (settings.columns, ColumnSettings()))


def read(source: Source, settings: DatasetSettings) -> Rows:
    path, files, is_table = source.path, source.files or _files_under(source.path), is_a_table(source)
    with naming(path):
        if is_table:
            rows = table.read(path, files, settings)
        elif source.files:
            rows = folder.read(path, files, _mapped_if_large(files, settings))
        else:
            reader = next(reader for reader in READERS if reader.claims(path))
            rows = reader.read(path, _mapped_if_large(files, settings))
    return replace(rows, files=[*files, *rows.files])


def _files_under(path: Path) -> list[Path]:
    """Without hidden folders, in which git and Hugging Face keep their own records."""
    if not path.is_dir():
        return [path]
    visible = (
        file for file in path.rglob("*") if not any(part[0] == "." for part in file.relative_to(path).parent.parts)
    )
    return sorted(file for file in visible if file.is_file())


def _mapped_if_large(files: Sequence[Path], settings: DatasetSettings) -> DatasetSettings:
    """The size on disk decides, so that a small file which expands without end is still refused."""
    if settings.cache or sum(file.stat().st_size for file in files) < free_host_memory() / 2:
        return settings
    return settings.model_copy(update={"cache": str(cache_folder(None))})
