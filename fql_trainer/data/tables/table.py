"""A table whose cells have been read: an array of numbers for each field."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from fql_trainer.data.column import spans
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.data.tables.fields import Fields
from fql_trainer.data.tables.times import Times
from fql_trainer.support.errors import UserError


@dataclass(frozen=True)
class Table:
    settings: DatasetSettings
    #: Of all columns, read or not.
    names: list[str]
    fields: Fields
    #: [rows, width] for each field, with NaN for an empty cell.
    arrays: Mapping[str, np.ndarray]
    #: Of each column that was read.
    widths: Mapping[str, int]
    #: For each column whose text was numbered.
    labels: Mapping[str, tuple[str, ...]]
    #: For each column of words such as ON and OFF, how it spells 0 and 1.
    switches: Mapping[str, tuple[str, ...]]
    #: The ways to read its time column. There are two if the day and the month could each be the other.
    times: Sequence[Times]
    #: For each observed column that names image files, those files. Its width is 0.
    images: Mapping[str, Sequence[Path]]
    #: For each column that has one behind its numbers.
    units: Mapping[str, str]
    files: Sequence[str]
    #: For each row, the number of its file, and its own number there.
    file_numbers: np.ndarray
    row_numbers: np.ndarray
    #: Names a row by that number.
    row_name: Callable[[int], str]
    #: The decimal mark, if new rows could be misread without it.
    decimal: str | None
    #: Whether the time column was known by its cells, and not by its name.
    found_the_time: bool
    notes: tuple[str, ...]
    warnings: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.row_numbers)

    def place(self, index: int | np.integer, column: str | None = None) -> str:
        file = self.files[self.file_numbers[index]]
        return ", ".join(filter(None, [file, self.row_name(self.row_numbers[index]), column and f"column {column}"]))

    def places(self, field: str) -> dict[str, slice]:
        """Where each of the field's columns lies in its array."""
        edges = np.cumsum([0, *(self.widths[name] for name in self.fields[field])]).tolist()
        return dict(zip(self.fields[field], map(slice, edges, edges[1:]), strict=True))

    def with_arrays(self, changes: Mapping[str, np.ndarray]) -> Self:
        return replace(self, arrays={**self.arrays, **changes})

    def refuse_empty(self, field: str, allowed: np.ndarray, hint: str = "") -> None:
        """`allowed` flags the rows in which that field may be empty."""
        array = self.arrays.get(field, np.zeros((0, 1)))
        for span in spans(len(array), array.shape[1]):
            if (empty := np.isnan(array[span]) & ~allowed[span, None]).any():
                row, position = np.argwhere(empty)[0]
                name = next(name for name, place in self.places(field).items() if position < place.stop)
                raise UserError(
                    f"In {self.place(span.start + row, name)}, the cell is empty or NaN. "
                    f"Fill it in, or remove its episode.{hint}"
                )
