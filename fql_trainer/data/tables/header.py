"""Which of a table's first lines is its header."""

import re
from collections.abc import Callable, Sequence

from fql_trainer.data.settings import ColumnSettings
from fql_trainer.data.tables.cells import NO_NUMBER, says
from fql_trainer.data.tables.fields import LETTER, fields_named
from fql_trainer.support.errors import UserError

MONTH = "(?i:jan|feb|mar|mrz|mär|apr|may|mai|jun|jul|aug|sep|oct|okt|nov|dec|dez)"
DATE = re.compile(
    rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|{MONTH})[-/. ](\d\d){{1,2}}\b|(\d\d?/\d\d? +)?\d\d?:\d\d"
)
NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,' ]*([eE][-+]?\d+)?$")
LINES_BELOW = 5

#: Whether a line is no row of data, how many of the needed fields it names, and how many of its cells are words.
Score = tuple[bool, int, int]


def is_a_figure(cell: str) -> bool:
    """Whether it is a number, a date or a time of day."""
    return bool(NUMBER.match(cell.strip()) or DATE.match(cell.strip()))


def header_scores(
    rows: Sequence[Sequence[str]], split_like: Callable[[int, int], Sequence[str]], settings: ColumnSettings
) -> list[Score]:
    """The header has the highest score. `split_like(a, b)` gives the cells of line a, by the separator of line b.

    A name counts only if no row of data has it, since a table with a row for each reading holds names in its cells.
    """
    are_data = [
        _is_data(row, [split_like(below, number) for below in range(number + 1, len(rows))[:LINES_BELOW]])
        for number, row in enumerate(rows)
    ]
    values = {cell for row, is_data in zip(rows, are_data, strict=True) if is_data for cell in row}
    if all(are_data):  # a header may have numbers, as 0,1,2,action has
        values = set()
    return [
        (not is_data, fields_named([cell for cell in row if cell not in values], settings), _words(row))
        for row, is_data in zip(rows, are_data, strict=True)
    ]


def _is_data(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """A row of data has a date, or else numbers and no word above a number."""
    if any(DATE.match(cell.strip()) for cell in row):
        return True
    pairs = (pair for other in below if len(other) == len(row) for pair in zip(row, other, strict=True))
    heads_numbers = (
        re.search(LETTER, cell) and not says(NO_NUMBER, cell) and is_a_figure(under) for cell, under in pairs
    )
    return any(map(is_a_figure, row)) and not any(heads_numbers)


def _words(row: Sequence[str]) -> int:
    return sum(bool(re.search(LETTER, cell)) for cell in row)


def require_a_header(cells: Sequence[str]) -> None:
    words = _words([cell for cell in cells if cell.lower() not in ("nan", "true", "false")])
    if len(cells) > 1 and (not words or sum(bool(DATE.match(cell.strip())) for cell in cells) == 1):
        raise UserError(
            f"It has no header: its first row is {', '.join(cells)[:60]}. Add a first row that names each column, such "
            "as obs_0,obs_1,action,reward,terminal."
        )
