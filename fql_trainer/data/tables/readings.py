"""Each signal's readings, from tables that have a row for each reading or a column for each signal."""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fql_trainer.data.extras import may_stand_for, named_in
from fql_trainer.data.labels import folded
from fql_trainer.data.names import MissingColumnError, bare, matching
from fql_trainer.data.settings import ColumnSettings, DatasetSettings
from fql_trainer.data.tables.cells import is_text, trimmed
from fql_trainer.data.tables.dates import date_columns
from fql_trainer.data.tables.fields import fields_among
from fql_trainer.data.tables.sheets import Opener, Sheet
from fql_trainer.data.tables.times import as_one_column
from fql_trainer.support.errors import UserError
from fql_trainer.support.keys import plain
from fql_trainer.support.progress import progress_bar

LIKE_A_VALUE = re.compile(r"(.*_)?(value|val|reading|data|measurement|v)")
#: Where a column has more empty cells than this share, they only mark rows in which other signals were read.
MOST_DROPOUTS = 0.1
TIME, VALUE, ROW, EPISODE = "time", "value", "row", "episode"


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


def read_signals(openers: Sequence[Opener], settings: DatasetSettings) -> tuple[list[str], list[Readings]]:
    """The names of all signals, and the readings of those that the settings may need."""
    names: dict[str, str] = {}
    others = named_in(settings)

    @functools.cache
    def is_needed(name: str) -> bool:
        return bool(fields_among([name], settings.columns)) or any(may_stand_for(other, name) for other in others)

    def spelled(name: str) -> str:
        return names.setdefault(folded(name), name)

    readings: list[Readings] = []
    for opener in progress_bar(openers, desc="Reading the files", unit="file", delay=1):
        with opener() as sheet:
            readings += _of_a_sheet(sheet, settings, is_needed, spelled)
    return list(names.values()), readings


def time_columns(cells: Mapping[str, pa.Array], settings: DatasetSettings) -> list[str]:
    """The files of one folder may call their times by different names."""
    named = (fields_among(list(cells), columns).get("times") for columns in (settings.columns, ColumnSettings()))
    return next(filter(None, named), list(date_columns(cells))[:1])


def _of_a_sheet(
    sheet: Sheet, settings: DatasetSettings, is_needed: Callable[[str], bool], spelled: Callable[[str], str]
) -> Iterator[Readings]:
    batches = (batch for batch in sheet.batches if len(batch[1]))
    if (first := next(batches, None)) is None:
        return
    times = time_columns(first[0], settings)
    ids = fields_among(sheet.names, settings.columns).get("episodes", [])
    tags = matching("tag", settings.columns.tag or [], sheet.names, strict=False)
    values = [name for name in sheet.names if name.strip() and name not in (*times, *ids, *tags)]
    if tags:
        values = _value_columns(values, settings)
    signals = {} if tags else {name: spelled(signal) for name, signal in _signal_names(sheet, values, settings).items()}
    signals = {name: signal for name, signal in signals.items() if is_needed(signal)}
    if not (tags or signals):
        matching("tag", settings.columns.tag or [], sheet.names, strict=not sheet.file)
        return
    if not times:
        raise UserError(
            f"Its readings can be put in order only by their times, and none of {', '.join(sheet.names[:20])} is known "
            "as a time. Name that column in dataset.columns.time."
        )
    found = defaultdict(list)
    for cells, row_numbers in itertools.chain([first], batches):
        if tags:
            encoded = _joined([cells[name] for name in tags]).dictionary_encode()
            batch_signals = [spelled(tag) for tag in trimmed(encoded.dictionary).fill_null("").to_pylist()]
            codes = encoded.indices.fill_null(-1).to_numpy()
            rows = np.flatnonzero(np.array([*map(is_needed, batch_signals), False])[codes])
            cells, row_numbers = {name: cells[name].take(rows) for name in (*times, *ids, *values)}, row_numbers[rows]
        common = {TIME: as_one_column([cells[name] for name in times]), ROW: row_numbers}
        common |= {EPISODE: _joined([cells[name] for name in ids]).cast(pa.string())} if ids else {}
        if tags:
            value = cells[values[0]] if len(values) == 1 else pc.coalesce(*(trimmed(cells[name]) for name in values))
            table, codes = pa.table(common | {VALUE: value}), codes[rows]
            for code in np.unique(codes):
                found[batch_signals[code]].append(table.filter(codes == code))
        for name, signal in signals.items():
            found[signal].append(pa.table(common | {VALUE: cells.get(name, pa.nulls(len(row_numbers)))}))
    for signal, tables in found.items():
        table = _concatenated(tables)
        table = _without_idle_rows(table) if len(values) > 1 and not tags else table
        yield Readings(signal, sheet.file, tuple(times), sheet.units.get(times[0], ""), table)


def _value_columns(others: list[str], settings: DatasetSettings) -> list[str]:
    if settings.columns.value:
        return matching("value", settings.columns.value, others)
    if len(likely := value_columns(others)) != 1:
        raise MissingColumnError(
            f"It is not known which of {', '.join(others[:20]) or 'its columns'} holds the value of a reading. Name it "
            "in dataset.columns.value."
        )
    return likely


def value_columns(others: list[str]) -> list[str]:
    """The columns that may hold a reading's value, among those that hold neither its time nor its tag."""
    return others if len(others) == 1 else [name for name in others if LIKE_A_VALUE.fullmatch(bare(name))]


def _signal_names(sheet: Sheet, columns: list[str], settings: DatasetSettings) -> dict[str, str]:
    """A column keeps its name, unless the settings call it FILE.COLUMN, or it is the value in a file of one signal."""
    names = {name: name for name in columns}
    if not sheet.file:
        return names
    stem = re.sub(r"\.\w+(\.(gz|bz2|xz|zst))?$", "", PurePath(sheet.file).name)
    asked_for = {plain(name) for names in (*settings.columns.given().values(), named_in(settings)) for name in names}
    if len(values := value_columns(columns)) == 1 and not {plain(values[0]), bare(values[0])} & asked_for:
        is_generic = LIKE_A_VALUE.fullmatch(bare(values[0])) and not fields_among(values, settings.columns)
        names[values[0]] = stem if is_generic or bare(stem) in asked_for else values[0]
    return names | {
        name: f"{stem}.{name}" for name in columns if {plain(f"{stem}.{name}"), bare(f"{stem}.{name}")} & asked_for
    }


def _joined(columns: Sequence[pa.Array]) -> pa.Array:
    return columns[0] if len(columns) == 1 else pc.binary_join_element_wise(*map(trimmed, columns), ".")


def _concatenated(tables: Sequence[pa.Table]) -> pa.Table:
    return pa.table({name: one_array([table[name] for table in tables]) for name in tables[0].column_names})


def one_array(columns: Sequence[pa.ChunkedArray | pa.Array]) -> pa.Array:
    """Cells of different types become text."""
    arrays = [part for column in columns for part in getattr(column, "chunks", [column])]
    types = {array.type for array in arrays} - {pa.null()}
    kind = types.pop() if len(types) == 1 and not any(map(is_text, arrays)) else pa.string()
    return pa.concat_arrays([array.cast(kind) for array in arrays])


def _without_idle_rows(table: pa.Table) -> pa.Table:
    values = table[VALUE].combine_chunks()
    empty = pc.is_null(trimmed(values) if is_text(values) else values, nan_is_null=True)
    return table.filter(pc.invert(empty)) if pc.mean(empty).as_py() > MOST_DROPOUTS else table
