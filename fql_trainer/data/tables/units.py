"""Units in a table: behind each number, or in rows of their own under the header."""

import itertools
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fql_trainer.data.tables.cells import NO_NUMBER, Place, blanked, first_true, is_text, says, trimmed
from fql_trainer.data.tables.header import is_a_figure
from fql_trainer.data.tables.sheets import Sheet
from fql_trainer.support.errors import UserError

WITH_A_UNIT = r"^(?P<number>[-+−]?[\d.,][\d.,' ]*?(?:[eE][-+]?\d+)?)[\s\x{a0}\x{202f}]*(?P<unit>[\pL%‰°℃℉$€£][^\s+-]*)$"
MOST_UNIT_ROWS, ROWS_THAT_TELL = 4, 200


def unit_behind(cells: pa.Array) -> str | None:
    """The unit that follows most of the first numbers, unless they are 0.

    >>> unit_behind(pa.array(["0", "21.5 °C", "22°C"])), unit_behind(pa.array(["1e5", "2", "3o"]))
    ('°C', None)
    """
    if not is_text(cells):
        return None
    text = blanked(cells, f"{NO_NUMBER}|0([.,]0*)?").drop_null()[:ROWS_THAT_TELL]
    units = [unit for unit in _split(text)[1].to_pylist() if unit]
    return max(units, key=units.count) if len(units) > len(text) / 2 else None


def without_unit(cells: pa.Array, unit: str, place: Place) -> pa.Array:
    """Only a 0 may lack the unit: beside 45%, a bare 0.5 could mean either 50% or 0.5%."""
    text = trimmed(cells)
    numbers, units = _split(text)
    other = pc.coalesce(pc.not_equal(units, unit), pc.match_substring_regex(text, r"^[-+−]?[\d.,]*[1-9][\d.,]*$"))
    if (index := first_true(other)) is not None:
        raise UserError(
            f"{place(index)} holds {text[index].as_py()!r}, but the other numbers there are in {unit}. Convert them to "
            "one unit, and write it behind all of them or none."
        )
    return pc.coalesce(numbers, text)


def _split(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Both are null where a cell has no unit."""
    found = pc.extract_regex(pc.if_else(pc.match_substring_regex(text, r"\d[eE][-+]?\d+$"), None, text), WITH_A_UNIT)
    return pc.struct_field(found, "number"), pc.struct_field(found, "unit")


def without_unit_rows(sheet: Sheet) -> Sheet:
    """Such rows follow the header. They have words, and no number, above two or more columns of numbers or dates."""
    batches = iter(sheet.batches)
    if (first := next(batches, None)) is None:
        return replace(sheet, batches=[])
    cells, numbers = first
    tops = {name: trimmed(column[:20]).fill_null("").to_pylist() for name, column in cells.items() if is_text(column)}
    figures = [top for top in tops.values() if np.mean([*map(is_a_figure, top[-len(top) // 2 :])] or 0) > 0.5]
    count = 0
    while len(figures) > 1 and count < min(MOST_UNIT_ROWS, len(numbers) - 1):
        row = [top[count] for top in figures]
        if any(map(is_a_figure, row)) or all(not cell or says(NO_NUMBER, cell) for cell in row):
            break
        count += 1
    rest = {name: column[count:] for name, column in cells.items()}, numbers[count:]
    units = {name: top[0] for name, top in tops.items()} if count else {}
    return replace(sheet, batches=itertools.chain([rest], batches), units=units, unit_rows=count)
