"""The cells of a spreadsheet: `.xlsx`, `.ods` or `.xls`. A formula gives the value that was saved with it."""

import datetime
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from fql_trainer.data.column import require_memory
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.data.tables.header import Score, header_scores, require_a_header
from fql_trainer.data.tables.packed import require_reason
from fql_trainer.data.tables.sheets import LINES_TO_FIND_THE_HEADER_IN, ROWS_IN_A_BATCH, Cells, Sheet, distinct
from fql_trainer.support.errors import UserError, did_you_mean, first_line

#: In calamine's grid and as a Python object.
BYTES_FOR_A_CELL = 64


def read_workbook(path: Path, settings: DatasetSettings) -> Sheet:
    if zipfile.is_zipfile(path):
        _require_room(path)
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            names = book.sheet_names
            if settings.sheet is not None and settings.sheet not in names:
                hint = did_you_mean(settings.sheet, names)
                raise UserError(f"It has no sheet named {settings.sheet}.{hint} It has {', '.join(names)}.")
            sheets = {name: book.get_sheet_by_name(name) for name in ([settings.sheet] if settings.sheet else names)}
            tops = {
                name: [
                    [_text(cell) or "" for cell in row] for row in sheet.to_python(False, LINES_TO_FIND_THE_HEADER_IN)
                ]
                for name, sheet in sheets.items()
            }
            name, header = _choose(tops, settings)
            rows = sheets[name].to_python(skip_empty_area=False)
    except CalamineError as error:
        raise UserError(
            f"It cannot be read as a spreadsheet ({first_line(error)}). Save it again as .xlsx, without a password."
        ) from None
    columns = distinct(tops[name][header])
    filled = [number for number in range(header + 1, len(rows)) if any(cell != "" for cell in rows[number])]

    def batch(numbers: list[int]) -> Cells:
        cells = zip(*(rows[number] for number in numbers), strict=True)
        return dict(zip(columns, map(_column, cells), strict=True)), np.array(numbers) + 1

    batches = (batch(filled[start : start + ROWS_IN_A_BATCH]) for start in range(0, len(filled), ROWS_IN_A_BATCH))
    return Sheet(columns, batches, title_lines=header)


def _choose(tops: dict[str, list[list[str]]], settings: DatasetSettings) -> tuple[str, int]:
    """The sheet that holds the log, and the number of its header's row."""

    def scores_of(rows: list[list[str]]) -> list[Score]:
        return header_scores(rows, lambda number, like: rows[number], settings.columns)

    scores = {name: scores_of(rows) for name, rows in tops.items() if rows}
    if not scores:
        raise UserError("It is empty. Save it again with the logged steps in it.")
    best = max(max(by_row)[1] for by_row in scores.values())
    first, *others = (name for name, by_row in scores.items() if max(by_row)[1] == best)
    if others:
        raise UserError(
            f"The log could be in any of the sheets {', '.join([first, *others][:20])}. Name one with dataset.sheet, "
            "or save each as a file of its own in one folder."
        )
    header = scores[first].index(max(scores[first]))
    require_a_header(tops[first][header])
    return first, header


def _column(cells: tuple[Any, ...]) -> pa.Array:
    if all(type(cell) in (int, float) or cell == "" for cell in cells):
        return pa.array([None if cell == "" else cell for cell in cells], pa.float64())
    return pa.array(map(_text, cells), pa.string())


def _text(cell: Any) -> str | None:
    """As a CSV file would have it. A spreadsheet gives a time at midnight as a bare date."""
    if isinstance(cell, float):
        return f"{cell:.0f}" if cell.is_integer() else repr(cell)
    if isinstance(cell, datetime.timedelta):
        return repr(cell.total_seconds())
    return str(cell) or None


def _require_room(path: Path) -> None:
    """The whole grid is built in memory, out to the farthest cell that a sheet states."""
    with zipfile.ZipFile(path) as archive:
        require_reason(sum(member.file_size for member in archive.infolist()), path.stat().st_size)
        for member in (name for name in archive.namelist() if name.startswith("xl/worksheets/sheet")):
            with archive.open(member) as file:
                if corner := re.search(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,7})"', file.read(4_096)):
                    width = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(corner[1])))
                    what = f"A sheet that reaches to the cell {corner[1].decode()}{corner[2].decode()}"
                    require_memory(BYTES_FOR_A_CELL * width * int(corner[2]), what)
