"""Each signal's readings, from tables that have a row for each reading or a column for each signal."""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fql_trainer.data.extras import may_stand_for, named_in
from fql_trainer.data.labels import folded
from fql_trainer.data.names import MissingColumnError, bare, matching, unit_in
from fql_trainer.data.settings import ColumnSettings, DatasetSettings
from fql_trainer.data.tables.cells import blanked, is_text, trimmed
from fql_trainer.data.tables.dates import date_columns, own_time_columns
from fql_trainer.data.tables.fields import fields_among
from fql_trainer.data.tables.images import image_files, names_images
from fql_trainer.data.tables.remarks import remark_columns, with_bad_readings_marked
from fql_trainer.data.tables.sheets import Cells, Opener, Sheet
from fql_trainer.data.tables.times import as_one_column
from fql_trainer.support.errors import UserError
from fql_trainer.support.keys import plain
from fql_trainer.support.progress import progress_bar

LIKE_A_VALUE = re.compile(r"(.*_)?(value|val|reading|data|measurement|v)")
#: What follows a signal's name in that of its file, as in `Room_2024-01.csv.gz`.
FILE_ENDING = re.compile(r"([-_ ](19|20)\d\d([-_]?\d\d){1,5})?\.\w+(\.(gz|bz2|xz|zst))?$")
#: Where a column has more empty cells than this share, they only mark rows in which other signals were read.
MOST_DROPOUTS = 0.1
TIME, VALUE, ROW, EPISODE, REMARK = "time", "value", "row", "episode", "(remark)/"


@dataclass(frozen=True)
class Readings:
    """One signal's in one file, in the file's order."""

    signal: str
    file: str
    #: The columns that held the time, and any unit that a row under the header gave it.
    time_columns: tuple[str, ...]
    time_unit: str
    #: `TIME` and `VALUE` as the file has them, the number of each `ROW`, and the `EPISODE` if the file has ids.
    cells: pa.Table
    #: As the header of its column states it.
    unit: str = ""
    #: By their names, the columns that may tell of each reading's quality or source.
    remarks: Mapping[str, pa.Array] = field(default_factory=dict)


@dataclass(frozen=True)
class _Wanted:
    is_needed: Callable[[str], bool]
    #: From a signal's name to the spelling in which it was first seen.
    spelled: Callable[[str], str]
    settings: DatasetSettings


def read_signals(openers: Sequence[Opener], settings: DatasetSettings) -> tuple[list[str], list[Readings]]:
    """The names of all signals, and the readings of those that the settings may need."""
    names: dict[str, str] = {}
    others = named_in(settings)

    @functools.cache
    def is_needed(name: str) -> bool:
        return bool(fields_among([name], settings.columns)) or any(may_stand_for(other, name) for other in others)

    wanted = _Wanted(is_needed, lambda name: names.setdefault(folded(name), name), settings)
    readings: list[Readings] = []
    for opener in progress_bar(openers, desc="Reading the files", unit="file", delay=1):
        with opener() as sheet:
            readings += (_finished(part, sheet) for part in _of_a_sheet(sheet, wanted))
    return list(names.values()), readings


def time_columns(cells: Mapping[str, pa.Array], settings: DatasetSettings) -> list[str]:
    """The files of one folder may call their times by different names. A last row may be a footer."""
    named = (fields_among(list(cells), columns).get("times") for columns in (settings.columns, ColumnSettings()))
    body = {name: column[: max(1, len(column) - 1)] for name, column in cells.items()}
    return next(filter(None, named), list(date_columns(body))[:1])


def value_columns(others: list[str]) -> list[str]:
    """The columns that may hold a reading's value, among those that hold neither its time nor its tag."""
    return others if len(others) == 1 else [name for name in others if LIKE_A_VALUE.fullmatch(bare(name))]


def one_array(columns: Sequence[pa.ChunkedArray | pa.Array]) -> pa.Array:
    """Cells of different types become text, and lists of different types lists of doubles."""
    arrays = [part for column in columns for part in getattr(column, "chunks", [column])]
    types = {array.type for array in arrays} - {pa.null()}
    if len(types) == 1 and not any(map(is_text, arrays)):
        (kind,) = types
    else:
        kind = pa.list_(pa.float64()) if any(map(pa.types.is_nested, types)) else pa.string()
    return pa.concat_arrays([array.cast(kind) for array in arrays])


def _of_a_sheet(sheet: Sheet, wanted: _Wanted) -> Iterable[Readings]:
    batches = (batch for batch in sheet.batches if len(batch[1]))
    if (first := next(batches, None)) is None:
        return []
    sheet = replace(sheet, batches=itertools.chain([first], batches))
    tags = matching("tag", wanted.settings.columns.tag or [], sheet.names, strict=not sheet.file)
    return _by_tag(sheet, first[0], tags, wanted) if tags else _by_column(sheet, first[0], wanted)


def _by_tag(sheet: Sheet, first: Mapping[str, pa.Array], tags: list[str], wanted: _Wanted) -> Iterator[Readings]:
    times, ids = time_columns(first, wanted.settings), _id_columns(sheet, wanted.settings)
    others = [name for name in sheet.names if name.strip() and name not in (*times, *ids, *tags)]
    values = _value_columns(others, wanted.settings)
    remarks = remark_columns(first, [name for name in others if name not in values])
    _require_a_time(sheet, times)
    found = defaultdict(list)
    for cells, row_numbers in sheet.batches:
        encoded = _joined([cells[name] for name in tags]).dictionary_encode()
        signals = [wanted.spelled(tag) for tag in trimmed(encoded.dictionary).fill_null("").to_pylist()]
        codes = encoded.indices.fill_null(-1).to_numpy()
        rows = np.flatnonzero(np.array([*map(wanted.is_needed, signals), False])[codes])
        needed = {name: cells[name].take(rows) for name in (*times, *ids, *values, *remarks) if name in cells}
        table = _table((needed, row_numbers[rows]), times, ids, values, remarks)
        for code in np.unique(codes[rows]):
            found[signals[code]].append(table.filter(codes[rows] == code))
    for signal, tables in found.items():
        yield Readings(signal, sheet.file, tuple(times), sheet.units.get(times[0], ""), _concatenated(tables))


def _by_column(sheet: Sheet, first: Mapping[str, pa.Array], wanted: _Wanted) -> Iterator[Readings]:
    settings = wanted.settings
    shared_time, ids = time_columns(first, settings), _id_columns(sheet, settings)
    own_times = own_time_columns(first) if settings.columns.time is None else {}
    columns = [name for name in own_times or sheet.names if name.strip() and name not in (*shared_time, *ids)]
    signals = {name: wanted.spelled(signal) for name, signal in _signal_names(sheet, columns, settings).items()}
    signals = {name: signal for name, signal in signals.items() if wanted.is_needed(signal)}
    if not signals:
        return
    _require_a_time(sheet, shared_time or list(own_times.values()))
    times = {name: [own_times[name]] if own_times else shared_time for name in signals}
    has_one_signal = list(signals) == value_columns(columns)
    remarks = remark_columns(first, [name for name in columns if name not in signals]) if has_one_signal else []
    found = defaultdict(list)
    for batch in sheet.batches:
        for name in signals:
            found[name].append(_table(batch, times[name], ids, [name], remarks))
    for name, tables in found.items():
        table = _concatenated(tables)
        if own_times:  # the signals end in different rows
            table = table.filter(pc.is_valid(table[TIME]))
        if len(columns) > 1:
            table = _without_idle_rows(table)
        time_unit = sheet.units.get(times[name][0], "")
        yield Readings(signals[name], sheet.file, tuple(times[name]), time_unit, table, unit_in(name))


def _table(batch: Cells, times: list[str], ids: list[str], values: list[str], remarks: list[str]) -> pa.Table:
    cells, row_numbers = batch
    nothing = pa.nulls(len(row_numbers))
    value, *others = choices = [cells.get(name, nothing) for name in values]
    if others:  # a column that does not hold the value may say NULL
        value = pc.coalesce(*(trimmed(blanked(each)) for each in choices), *map(trimmed, choices))
    columns = {TIME: as_one_column([cells[name] for name in times]), ROW: row_numbers, VALUE: value}
    if ids:
        columns[EPISODE] = _joined([cells[name] for name in ids]).cast(pa.string())
    return pa.table(columns | {REMARK + name: cells.get(name, nothing) for name in remarks})


def _finished(part: Readings, sheet: Sheet) -> Readings:
    """With bad readings marked, and with the whole path of each image, since the steps no longer know their file."""
    columns = {name: part.cells[name].combine_chunks() for name in part.cells.column_names}
    remarks = {name.removeprefix(REMARK): columns.pop(name) for name in list(columns) if name.startswith(REMARK)}
    values = with_bad_readings_marked(columns[VALUE], remarks)
    if names_images(values, sheet.folders):
        files = image_files(values, sheet.folders, lambda index: f"Row {columns[ROW][index].as_py():,}")
        values = pa.array(map(str, files))
    return replace(part, cells=pa.table(columns | {VALUE: values}), remarks=remarks)


def _id_columns(sheet: Sheet, settings: DatasetSettings) -> list[str]:
    return fields_among(sheet.names, settings.columns).get("episodes", [])


def _require_a_time(sheet: Sheet, times: list[str]) -> None:
    if not times:
        raise UserError(
            f"Its readings can be put in order only by their times, and none of {', '.join(sheet.names[:20])} is known "
            "as a time. Name that column in dataset.columns.time."
        )


def _value_columns(others: list[str], settings: DatasetSettings) -> list[str]:
    if settings.columns.value:
        return matching("value", settings.columns.value, others)
    if len(likely := value_columns(others)) != 1:
        raise MissingColumnError(
            f"It is not known which of {', '.join(others[:20]) or 'its columns'} holds the value of a reading. Name it "
            "in dataset.columns.value."
        )
    return likely


def _signal_names(sheet: Sheet, columns: list[str], settings: DatasetSettings) -> dict[str, str]:
    """A column keeps its name, unless it is the value in a file of one signal, or the settings add its file's name."""
    names = {name: name for name in columns}
    if not sheet.file:
        return names
    path, given = PurePath(sheet.file), (*settings.columns.given().values(), named_in(settings))
    stem, asked_for = FILE_ENDING.sub("", path.name), {plain(name) for each in given for name in each}

    def is_asked_for(name: str) -> bool:
        return plain(name) in asked_for or bare(name) in asked_for

    if len(values := value_columns(columns)) == 1 and not is_asked_for(values[0]):
        is_generic = LIKE_A_VALUE.fullmatch(bare(values[0])) and not fields_among(values, settings.columns)
        if is_asked_for(path.stem):
            names[values[0]] = path.stem
        elif is_generic or is_asked_for(stem):
            names[values[0]] = stem
    for column, name in names.items():
        longer = (f"{stem}.{column}", f"{path.parent.name}.{name}") if path.parent.name else (f"{stem}.{column}",)
        names[column] = next(filter(is_asked_for, longer), name)
    return names


def _joined(columns: Sequence[pa.Array]) -> pa.Array:
    return columns[0] if len(columns) == 1 else pc.binary_join_element_wise(*map(trimmed, columns), ".")


def _concatenated(tables: Sequence[pa.Table]) -> pa.Table:
    return pa.table({name: one_array([table[name] for table in tables]) for name in tables[0].column_names})


def _without_idle_rows(table: pa.Table) -> pa.Table:
    values = table[VALUE].combine_chunks()
    empty = pc.is_null(trimmed(values) if is_text(values) else values, nan_is_null=True)
    return table.filter(pc.invert(empty)) if (pc.mean(empty).as_py() or 0) > MOST_DROPOUTS else table
