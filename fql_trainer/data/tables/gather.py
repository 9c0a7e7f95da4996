"""One pass over a table's batches, which leaves an array for each field."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fql_trainer.data.column import require_memory
from fql_trainer.data.extras import EPISODE, EXTRA, TASK, wanted
from fql_trainer.data.faults import about_other_files
from fql_trainer.data.labels import renumbered
from fql_trainer.data.names import OPPOSITES, MissingColumnError
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.data.tables import times
from fql_trainer.data.tables.cells import (
    NO_LABEL,
    NO_NUMBER,
    OTHER_MARK,
    LabelReader,
    NumberReader,
    Place,
    blanked,
    holds_labels,
    holds_numbered_labels,
    is_text,
    numbers_among,
    switch_words,
    trimmed,
)
from fql_trainer.data.tables.dates import date_columns, own_time_columns
from fql_trainer.data.tables.fields import Fields, choose
from fql_trainer.data.tables.images import image_files, names_images
from fql_trainer.data.tables.lists import by_step
from fql_trainer.data.tables.sheets import Cells, Opener, Sheet
from fql_trainer.data.tables.table import Table
from fql_trainer.data.tables.units import unit_behind, without_unit
from fql_trainer.support.errors import UserError
from fql_trainer.support.keys import plain
from fql_trainer.support.limits import LARGEST, MOST_CATEGORIES
from fql_trainer.support.plurals import amount
from fql_trainer.support.progress import progress_bar

#: float32 could not tell large ones apart, or would round a reward's terms.
DOUBLE = ("steps", "times", "episodes", EXTRA)
MAY_HOLD_LABELS = ("observations", "actions", EXTRA)
#: Columns of these names may hold anything, so only the cells that mean something in dm_env are read.
DM_ENV = {
    "step_types": {
        r"0(\.0*)?|(steptype\.)?first": 0,
        r"1(\.0*)?|(steptype\.)?mid": 1,
        r"2(\.0*)?|(steptype\.)?last": 2,
    },
    "discounts": {r"0([.,]0*)?": 0},
}
#: The row of a final observation may say in words that it has none of these.
OF_A_STEP = ("actions", "rewards", "next_observations", "terminals", "timeouts", "dones", EXTRA)
ROWS_THAT_TELL = 2_000
TOTALS = ("total", "totals", "grand_total", "sum", "average", "mean")


def gather(openers: Sequence[Opener], settings: DatasetSettings) -> Table:
    """The sheets, one after another. They are read again if the decimal mark shows that some cells were thousands."""
    reader = _read_all(openers, settings)
    if decimal := reader.numbers.decimal_to_read_again_with():
        example = reader.numbers.first_with_either_meaning(OTHER_MARK[decimal])
        del reader
        reader = _read_all(openers, settings.model_copy(update={"decimal": decimal}))
        reader.notes.append(
            f"{example}, where the mark is read as a thousands separator, since the table's decimal mark is "
            f"{decimal!r}."
        )
    reader.numbers.require_one_spelling()
    return reader.table()


def _read_all(openers: Sequence[Opener], settings: DatasetSettings) -> "_Reader":
    """A file that shares no column with the logs, such as a table of statistics, is left out."""
    reader, others = _Reader(settings), []
    for opener in progress_bar(openers, desc="Reading the files", unit="file", delay=1):
        try:
            with opener() as sheet:
                reader.add(by_step(sheet, settings.columns))
        except MissingColumnError as error:
            others.append((sheet, error))
    names = set(map(plain, reader.names)) - {""}
    for sheet, fault in others:
        if not reader.files:
            raise fault
        if names & set(map(plain, sheet.names)):
            raise UserError(
                f"{fault} If the files hold different signals, join them by time with dataset.period. To read only "
                "some files, give dataset.path a pattern such as 'logs/run_*.csv'."
            )
    if others:
        reader.warnings.append(about_other_files([sheet.file for sheet, _ in others]))
    return reader


class _Reader:
    """It holds what the batches so far have shown. The attributes are those of a `Table`, as far as they are known."""

    def __init__(self, settings: DatasetSettings) -> None:
        self.settings = settings
        self.fields: Fields = {}
        self.names: list[str] = []
        self.arrays: dict[str, np.ndarray] = {}
        #: The cells of a time column that holds no plain numbers.
        self.dates: list[pa.Array] = []
        #: A column and its next value share one.
        self.labels: dict[str, LabelReader] = {}
        self.switches: dict[str, dict[int, str]] = {}
        self.ids = LabelReader()
        self.widths: dict[str, int] = {}
        self.numbers = NumberReader(settings.decimal)
        self.images: dict[str, list[Path]] = {}
        self.units: dict[str, str] = {}
        self.files: list[str] = []
        #: The newest, without its rows.
        self.sheet = Sheet([], [])
        self.starts: list[int] = []
        self.title_lines = self.unit_rows = 0
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.found_the_time = False
        self.row_numbers = np.zeros(0, np.uint32)

    def table(self) -> Table:
        if not len(self.row_numbers):
            raise UserError("It has a header but no rows. Export it again with the logged steps in it.")
        if self.title_lines:
            self.notes.append(f"The table starts after {amount(self.title_lines, 'line')} of other text.")
        if self.unit_rows:
            self.notes.append(f"Units under the header take {amount(self.unit_rows, 'row')}, now left out.")
        lengths = np.diff(self.starts, append=len(self.row_numbers))
        table = Table(
            settings=self.settings,
            names=self.names,
            fields=self.fields,
            arrays=self.arrays,
            widths=self.widths,
            labels={name: reader.in_order(ignoring_case=True)[0] for name, reader in self.labels.items()},
            switches={name: _both_words(words) for name, words in self.switches.items()},
            times=[],
            images=self.images,
            units=self.units,
            files=self.files,
            file_numbers=np.repeat(np.arange(len(lengths), dtype=np.int32), lengths),
            row_numbers=self.row_numbers,
            row_name=self.sheet.row_name,
            decimal=self.numbers.decimal_to_keep(),
            found_the_time=self.found_the_time,
            notes=(*self.sheet.notes, *self.notes),
            warnings=(*self.sheet.warnings, *self.warnings),
        )
        for field, array in self.arrays.items():
            if field == "episodes":
                array[:] = renumbered(array, self.ids.in_order(ignoring_case=False)[1])
            elif field != "times":
                for name, place in table.places(field).items():
                    if name in self.labels:
                        array[:, place] = renumbered(array[:, place], self.labels[name].in_order(ignoring_case=True)[1])
        return replace(table, times=self._times(table))

    def _times(self, table: Table) -> list[times.Times]:
        names = self.fields.get("times", [])
        if self.sheet.times:
            return [self.sheet.times]
        if self.dates:
            place = functools.partial(table.place, column=" and ".join(names))
            readings = times.from_dates(self.dates, names, self.settings.time_format, place)
            return list(map(times.without_repeated_hours, readings))
        units = {**self.sheet.units, **self.units}
        return [times.from_numbers(self.arrays["times"][:, 0], name, units.get(name, "")) for name in names]

    def add(self, sheet: Sheet) -> None:
        chosen = choose(sheet.names, self.settings)
        extras = {EXTRA + key: [name] for key, name in wanted(self.settings, sheet.names).items()}
        batches: Iterator[Cells] = (batch for batch in sheet.batches if len(batch[1]))
        if not self.fields and self.settings.columns.time is None and (first := next(batches, None)):
            _require_one_time_line(chosen, first[0])
            if not chosen.keys() & {"steps", "times"}:
                self._look_for_the_time(chosen, first[0])
            chosen, batches = choose(sheet.names, self.settings), itertools.chain([first], batches)
        fields = chosen | extras
        if fields.get("steps") and self.settings.max_gap is None and not self.settings.clock:
            fields.pop("times", None)  # the steps give the order
        if self.fields and _plain(fields) != _plain(self.fields):
            differing = sorted(_plain(fields) ^ _plain(self.fields))[0][1]
            raise UserError(
                f"This file and {self.files[0]} differ: only one has {differing}. Give all files the same columns."
            )
        self.fields, self.names = self.fields or fields, self.names or sheet.names
        self.files.append(sheet.file)
        self.starts.append(len(self.row_numbers))
        self.title_lines, self.unit_rows = self.title_lines + sheet.title_lines, self.unit_rows + sheet.unit_rows
        self.sheet = replace(sheet, batches=[])
        require_memory(4 * sheet.stated_rows * sum(map(len, fields.values())), f"A table of {sheet.stated_rows:,} rows")
        last = None
        for cells, row_numbers in batches:
            late = sorted(cells.keys() - set(sheet.names))
            if late and choose([*sheet.names, *late], self.settings) != chosen:
                raise UserError(f"{', '.join(late)} first appears near row {row_numbers[0]:,}. Save it in every row.")
            _append(self.row_numbers, row_numbers)
            for field, names in fields.items():
                self._add(field, [cells.get(name, pa.nulls(len(row_numbers))) for name in names], row_numbers)
            require_memory(sum(array.nbytes for array in self.arrays.values()) // 4, "The rest of the table")
            last = cells, row_numbers
        if last:
            _refuse_totals(*last)

    def _look_for_the_time(self, fields: Fields, cells: dict[str, pa.Array]) -> None:
        """Whatever its name, the one column of dates that moves on from row to row is the time."""
        read = {name for names in fields.values() for name in names}
        dates = date_columns({name: column for name, column in cells.items() if name not in read})
        if len(steady := [name for name, is_steady in dates.items() if is_steady]) == 1:
            self.settings, self.found_the_time = self.settings.with_columns(time=[steady[0].strip()]), True
        elif dates:
            self.warnings.append(
                f"The dates in {' and '.join(list(dates)[:5])} were not read, so the rows are taken in the file's "
                "order, with no pauses between them. Name the column that gives each row's time in "
                "dataset.columns.time, or set that key to [] if there is none."
            )

    def _add(self, field: str, columns: list[pa.Array], row_numbers: np.ndarray) -> None:
        names, first = self.fields[field], field not in self.arrays
        if field == "times" and (self.dates or (first and times.hold_dates(columns, self.settings.time_format))):
            self.dates.append(times.as_one_column(columns))
            return
        if field == "episodes":
            self.widths |= dict.fromkeys(names, 1)
            ids = self.ids.read(pc.binary_join_element_wise(*map(trimmed, columns), "\0"))
            _append(self.arrays.setdefault(field, np.zeros((0, 1))), ids)
            return
        if field in DM_ENV:
            self.widths[names[0]] = 1
            _append(self.arrays.setdefault(field, np.zeros((0, 1))), numbers_among(columns[0], DM_ENV[field]))
            return
        parts = []
        for number, (name, cells) in enumerate(zip(names, columns, strict=True)):
            place = self._place(row_numbers, name)
            if field == EXTRA + EPISODE:
                self.labels.setdefault(name, LabelReader())
            elif name not in self.widths and field.startswith(MAY_HOLD_LABELS):
                self._choose_a_reader(field, name, cells)
            elif (
                field == "next_observations"
                and (twin := self.fields["observations"][number:])
                and twin[0] in self.labels
            ):
                self.labels[name] = self.labels[twin[0]]
            if name not in self.widths and name not in self.labels and (unit := unit_behind(cells)):
                self.units[name] = unit
            values = self._values(field, name, cells, place)
            width = self.widths.setdefault(name, values.shape[1])
            if values.shape[1] != width and not np.isnan(values).all():
                raise UserError(f"{place(0)} holds {values.shape[1]} numbers, and the rows before hold {width}.")
            parts.append(values if values.shape[1] == width else np.full((len(values), width), np.nan))
        joined = np.hstack(parts)
        dtype = np.float64 if field.startswith(DOUBLE) else np.float32
        _append(self.arrays.setdefault(field, np.zeros((0, joined.shape[1]), dtype)), joined)

    def _choose_a_reader(self, field: str, name: str, cells: pa.Array) -> None:
        """By the column's first batch. A switch is read as 0 and 1, unless it is the whole action."""
        alone = field == "actions" and len(self.fields[field]) == 1
        words = switch_words(cells if self.settings.missing == "refuse" else blanked(cells))
        if field == EXTRA + TASK:
            self.labels[name] = LabelReader()
        elif field == "observations" and names_images(cells, self.sheet.folders):
            self.images[name] = []
        elif words and not (alone and holds_labels(cells)):
            self.switches[name] = words
        elif holds_labels(cells if alone else _telling(cells)) or holds_numbered_labels(
            cells[:ROWS_THAT_TELL], words_count=field == "actions" and self.settings.actions != "continuous"
        ):
            self.labels[name] = LabelReader()

    def _values(self, field: str, name: str, cells: pa.Array, place: Place) -> np.ndarray:
        if name in self.images:
            self.images[name] += image_files(cells, self.sheet.folders, place)
            return np.zeros((len(cells), 0))
        may_be_empty = self.settings.missing != "refuse" or field.startswith(OF_A_STEP)
        if may_be_empty and name not in self.labels:  # among labels, "none" may be one
            cells = blanked(cells, NO_NUMBER)
        if name not in self.labels:
            cells = without_unit(cells, self.units[name], place) if name in self.units else cells
            if len(self.switches.get(name, {})) == 1:
                self.switches[name] = (switch_words(cells) or {}) | self.switches[name]
            return self.numbers.read(cells, place, 1e30 if field.startswith(DOUBLE) else LARGEST)
        values = self.labels[name].read(blanked(cells, NO_LABEL) if self.settings.missing != "refuse" else cells)
        if len(self.labels[name]) > MOST_CATEGORIES and field not in ("actions", EXTRA + EPISODE):
            raise UserError(
                f"The column {name} holds more than {MOST_CATEGORIES:,} different texts, which is the limit for a "
                "category. Group them, or leave the column out with dataset.columns."
            )
        return values

    def _place(self, row_numbers: np.ndarray, name: str) -> Place:
        def place(index: int) -> str:
            row = self.sheet.row_name(row_numbers[index])
            return f"{row[0].upper()}{row[1:]}, column {name}"

        return place


def _telling(cells: pa.Array) -> pa.Array:
    """The first cells that have a value. If all say such a word as Shutdown, those may be a status's labels."""
    valued = blanked(cells, NO_NUMBER).drop_null()
    return (valued if len(valued) else blanked(cells))[:ROWS_THAT_TELL]


def _both_words(words: dict[int, str]) -> tuple[str, ...]:
    """A switch may never have been in one of its positions."""
    some = next(iter(words.values()))
    other = OPPOSITES[some.lower()]
    other = other.upper() if some.isupper() else other.title() if some.istitle() else other
    return tuple(words.get(number, other) for number in (0, 1))


def _require_one_time_line(fields: Fields, cells: dict[str, pa.Array]) -> None:
    own_times, read = own_time_columns(cells), [*fields["observations"], *fields["actions"]]
    if set(read) <= own_times.keys() and len(times := sorted({own_times[name] for name in read})) > 1:
        raise UserError(
            f"Its signals have times of their own, in {' and '.join(times[:5])}, so a row is not one moment. To join "
            "them by time, say how long a step is in dataset.period. If each row is one step, name its time in "
            "dataset.columns.time."
        )


def _refuse_totals(cells: dict[str, pa.Array], row_numbers: np.ndarray) -> None:
    """A last row that calls itself a total would pass for a step, or an episode of one."""
    for name, column in cells.items():
        word = column[-1].as_py() if is_text(column) else None
        if word and plain(word) in TOTALS and pc.sum(pc.equal(column.cast(pa.string()), word)).as_py() == 1:
            raise UserError(
                f"Row {row_numbers[-1]:,}, column {name} holds {word!r}, so it looks like a summary and not a step. "
                "Remove that row."
            )


def _plain(fields: Fields) -> set[tuple[str, str]]:
    return {(field, plain(name)) for field, names in fields.items() for name in names}


def _append(array: np.ndarray, rows: np.ndarray) -> None:
    """In place: joining the batches at the end would hold the data twice."""
    array.resize((len(array) + len(rows), *array.shape[1:]), refcheck=False)
    array[len(array) - len(rows) :] = rows
