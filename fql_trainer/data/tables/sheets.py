"""CSV, JSON lines, Parquet and Arrow files as batches of named cells. Text stays text here: nothing is retyped."""

import contextlib
import csv
import functools
import io
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from xopen import xopen

from fql_trainer.data.column import require_memory
from fql_trainer.data.formats.imitation import STREAM
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.data.tables.header import header_scores, require_a_header
from fql_trainer.data.tables.packed import (
    arrow_batches,
    arrow_rows,
    require_room_for_a_batch,
    stream_batches,
    unpacked_size,
)
from fql_trainer.data.tables.times import Times
from fql_trainer.support.errors import UserError, first_line

LINES_TO_FIND_THE_HEADER_IN = 100
ROWS_IN_A_BATCH = 2**15
LONGEST_LINE = 50_000_000
#: The least that JSON takes while it is parsed: as bytes, as text and as objects.
BYTES_FOR_A_CHARACTER = 3
#: In the order of preference, for a header that holds several: a name may well contain a comma or a space.
SEPARATORS = "\t;|, "

#: Columns by name, and each row's number as the user would count it.
Cells = tuple[dict[str, pa.Array], np.ndarray]


@dataclass(frozen=True)
class Sheet:
    names: list[str]
    batches: Iterable[Cells]
    #: The lines above the header.
    title_lines: int = 0
    #: How many rows the file says it has, if it does.
    stated_rows: int = 0
    #: Its name in messages, if it is one of several files.
    file: str = ""
    #: The folder of its file, and the one that holds all of the dataset. Data in memory has neither.
    folders: tuple[Path, Path] | None = None
    #: How many rows under the header were no steps, and the cells of the first by column.
    unit_rows: int = 0
    units: Mapping[str, str] = field(default_factory=dict)
    #: Of a table that was put on a grid, in place of a time column.
    times: Times | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    def row_name(self, number: int) -> str:
        return f"row {number:,}" if self.times is None else f"the step at {self.times.text_at(number)}"

    def where(self, name: str, values: list[int]) -> "Sheet":
        """Only the rows that have one of those values in that column."""

        def batches() -> Iterator[Cells]:
            for cells, numbers in self.batches:
                kept = np.isin(cells[name].to_numpy(zero_copy_only=False), values)
                yield {key: array.filter(kept) for key, array in cells.items()}, numbers[kept]

        return replace(self, batches=batches())


#: Opens a sheet, as often as it is called. Errors within its block are given the file's name.
Opener = Callable[[], contextlib.AbstractContextManager[Sheet]]


def leaves(table: pa.Table | pa.RecordBatch) -> dict[str, pa.Array]:
    """Its columns, with each field of a nested object as `object.field`."""
    table = pa.table(table)
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    names = distinct(table.column_names)
    return {name: values.combine_chunks() for name, values in zip(names, table.columns, strict=True)}


def from_arrow(schema: pa.Schema, batches: Iterable[pa.RecordBatch], rows: int) -> Sheet:
    def numbered() -> Iterator[Cells]:
        first = 1
        for batch in batches:
            yield leaves(batch), np.arange(first, first + len(batch))
            first += len(batch)

    return Sheet(list(leaves(schema.empty_table())), numbered(), stated_rows=rows)


def from_table(table: pa.Table) -> Sheet:
    return from_arrow(table.schema, table.to_batches(ROWS_IN_A_BATCH), len(table))


def from_records(records: Iterable[tuple[int, Any]]) -> Sheet:
    """From a dict for each row, with its number. A key that a row lacks is an empty cell."""
    remaining = iter(records)

    def batches() -> Iterator[Cells]:
        while batch := list(itertools.islice(remaining, ROWS_IN_A_BATCH // 4)):
            if other := next((number for number, record in batch if not isinstance(record, dict)), None):
                raise UserError(f"Row {other:,} is not an object with named values. Save one for each step.")
            keys = dict.fromkeys(key for _, record in batch for key in record)
            table = pa.table({str(key): _cells([record.get(key) for _, record in batch]) for key in keys})
            yield leaves(table), np.array([number for number, _ in batch])

    rest = batches()
    first = list(itertools.islice(rest, 1))
    return Sheet([name for cells, _ in first for name in cells], itertools.chain(first, rest))


def _cells(values: list[Any]) -> pa.Array:
    """A column of mixed types stays text, so that the odd cell is named if the column is needed."""
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):
        return pa.array([None if value is None else str(value) for value in values])


def _json_lines(file: TextIO) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE), ""), 1):
        if len(line) == LONGEST_LINE:
            raise UserError(f"Row {number:,} is longer than {LONGEST_LINE:,} characters. Save one step on each line.")
        if line := line.strip("\ufeff \t\n"):
            try:
                yield number, json.loads(line)
            except json.JSONDecodeError as error:
                raise UserError(
                    f"Row {number:,} is not JSON ({error.msg} at character {error.pos}): {line[:60]!r}. Save one "
                    "object on each line. If it is the last row, the file may be cut off."
                ) from None


@contextlib.contextmanager
def open_sheet(path: Path, settings: DatasetSettings) -> Iterator[Sheet]:
    with path.open("rb") as file:
        magic = file.read(6)
    if magic.startswith(b"PAR1"):
        with pyarrow.parquet.ParquetFile(path, pre_buffer=False) as parquet:  # or Arrow keeps all that it has read
            require_room_for_a_batch(parquet, ROWS_IN_A_BATCH)
            yield from_arrow(parquet.schema_arrow, parquet.iter_batches(ROWS_IN_A_BATCH), parquet.metadata.num_rows)
    elif magic == b"ARROW1":
        with pa.memory_map(str(path)) as mapped:
            reader = pa.ipc.open_file(mapped)
            yield from_arrow(reader.schema, arrow_batches(reader, mapped.size(), ROWS_IN_A_BATCH), arrow_rows(path))
    elif magic.startswith(STREAM):
        with pa.ipc.open_stream(str(path)) as stream:
            yield from_arrow(stream.schema, stream_batches(path, ROWS_IN_A_BATCH), 0)
    else:
        size = unpacked_size(path)
        try:
            with xopen(path, "rb", threads=0) as file:
                yield _text(file, _first_lines(path, settings.encoding), size, settings)
        except (UnicodeError, pa.ArrowInvalid) as error:
            if isinstance(error, UnicodeError) or "UTF8" in str(error):
                raise UserError(
                    f"It is not {settings.encoding} text, nor a Parquet, NumPy or HDF5 file. If it is a table, save it "
                    "as UTF-8, or name its encoding. Files from Windows often need dataset.encoding=cp1252 or utf-16."
                ) from None
            raise UserError(f"It cannot be parsed: {first_line(error)}. Fix the file, or copy it again.") from None


def _first_lines(path: Path, encoding: str) -> list[str]:
    with io.TextIOWrapper(xopen(path, "rb", threads=0), encoding) as text:
        lines = list(itertools.islice(iter(lambda: text.readline(2**20), ""), LINES_TO_FIND_THE_HEADER_IN))
    return [line.lstrip("\ufeff") for line in lines]


def _text(file: BinaryIO, lines: list[str], size: int, settings: DatasetSettings) -> Sheet:
    start = "".join("".join(lines[:5]).split())
    if not "".join(lines).strip():
        raise UserError("It is empty, or cut off. Export or copy it again.")
    if start.startswith("[{"):
        require_memory(BYTES_FOR_A_CHARACTER * size, "It is one JSON array, not one object on each line, so reading it")
        return from_records(enumerate(json.loads(file.read().decode(settings.encoding).lstrip("\ufeff")), 1))
    if start.startswith("{") or any(line.startswith('{"') for line in lines[:5]):
        return from_records(_json_lines(io.TextIOWrapper(file, settings.encoding)))
    separators = [_separator(line) for line in lines]
    split = functools.cache(lambda number, separator: _split(lines[number], separator))
    rows = [split(*line) for line in enumerate(separators)]
    scores = header_scores(rows, lambda number, like: split(number, separators[like]), settings.columns)
    header = max((number for number, row in enumerate(rows) if "".join(row).strip()), key=scores.__getitem__, default=0)
    require_a_header(rows[header])
    names, separator = distinct(rows[header]), separators[header]
    return Sheet(names, _csv_batches(file, names, separator, header + 1, settings.encoding), title_lines=header)


def _separator(line: str) -> str:
    """As if the line were the header, where a comma cannot be a decimal mark."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(SEPARATORS)
    try:
        return sniffer.sniff(line[:2_000], SEPARATORS).delimiter
    except csv.Error:
        return ","


def _split(line: str, separator: str) -> list[str]:
    line = line.removeprefix("# ") if separator == " " else line  # as np.savetxt marks its header
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=separator != " "))
    except csv.Error:
        return [line]


def distinct(names: list[str]) -> list[str]:
    """Pads repeated names with spaces. A pattern then matches all of them, and the ambiguity is reported."""
    names = [name.strip() for name in names]
    return [name + " " * names[:i].count(name) for i, name in enumerate(names)]


def _csv_batches(file: BinaryIO, names: list[str], separator: str, skip: int, encoding: str) -> Iterator[Cells]:
    blank: list[int] = []
    ragged: list[pyarrow.csv.InvalidRow] = []

    def on_other_width(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(separator + " \t"):
            ragged.append(row)
            return "error"
        blank.append(row.number)
        return "skip"

    first = skip + 1
    try:
        for batch in pyarrow.csv.open_csv(
            file,
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=2**21, skip_rows=skip, column_names=names, encoding=encoding
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_other_width,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        ):
            numbers = np.setdiff1d(np.arange(first, first + len(batch) + len(blank)), blank, True)[: len(batch)]
            first = int(numbers[-1]) + 1 if len(batch) else first
            filled = _filled(batch)
            yield (
                dict(zip(names, (batch if filled.all() else batch.filter(filled)).columns, strict=True)),
                numbers[filled],
            )
    except pa.ArrowInvalid as error:
        if ragged and separator == " " and "  " in ragged[0].text:
            raise UserError("Its columns are lined up with runs of spaces. Save it with commas or tabs.") from None
        if ragged:
            raise UserError(
                f"Row {ragged[0].number:,} has {ragged[0].actual_columns} cells, but the header has {len(names)}: "
                f"{ragged[0].text[:60]!r}. Fix or remove the row, and quote any cell that holds a {separator!r}. If it "
                "is the last row, the file may be cut off."
            ) from None
        if "Empty CSV" not in str(error):
            raise


def _filled(batch: pa.RecordBatch) -> np.ndarray:
    filled = np.zeros(len(batch), bool)
    for cells in batch.columns:
        filled |= pc.not_equal(pc.utf8_trim_whitespace(cells), "").to_numpy(zero_copy_only=False)
        if filled.all():
            break
    return filled
