"""A log's cells as the numbers that a policy takes, and the numbers that it gives as cells again."""

import unicodedata
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from fql_trainer.data.labels import folded
from fql_trainer.data.names import switches_off_or_on
from fql_trainer.specs import ActionSpec, Choice, Clock, Levels
from fql_trainer.support.errors import UserError, did_you_mean
from fql_trainer.support.limits import LARGEST

MOST_LABELS_LISTED = 30
#: It stands for a reading that is known to be wrong. Unlike NaN, it is not replaced by the value before it.
INVALID = 2 * LARGEST


def numbers(
    cells: Any, part: Any, name: str, decimal: str | None = None, unit: str | None = None, tolerant: bool = False
) -> Any:
    """The values of one `part` of a spec, with labels and other text as numbers, and a matrix flattened."""
    cells = cells.to_list() if hasattr(cells, "to_list") else cells  # a column may hold a vector in each cell
    try:
        array = np.asarray(cells)
    except ValueError:
        return cells  # they are ragged, which the caller reports
    labels, is_text = getattr(part, "labels", ()), array.dtype.kind in "SUO"
    is_switch = isinstance(part, Levels) and switches_off_or_on(labels)
    # Where a label is itself a number, a number stands for that label, and not for a position.
    if labels and not is_switch and (is_text or (not isinstance(part, Choice) and any(map(str.isdecimal, labels)))):
        return _positions(np.asarray(cells, object), labels, name, tolerant)
    if is_text:
        return _parsed(np.asarray(cells, object), name, decimal, unit)
    shape = getattr(part, "shape", ())
    return array.reshape(*array.shape[: -len(shape)], -1) if shape and array.shape[-len(shape) :] == shape else array


def _positions(cells: np.ndarray, labels: Sequence[str], name: str, tolerant: bool) -> np.ndarray:
    import pandas as pd  # late: Arrow and pandas take a second to import

    from fql_trainer.data.tables.cells import NO_LABEL, says

    places, positions = {folded(label): place for place, label in enumerate(labels)}, []
    for text in ("" if pd.isna(cell) is True else _text(cell) for cell in cells.ravel()):
        is_unknown = folded(text) not in places and text and not says(NO_LABEL, text)
        if is_unknown and not tolerant:
            listed = ", ".join(labels[:MOST_LABELS_LISTED]) + (", …" if len(labels) > MOST_LABELS_LISTED else "")
            raise UserError(
                f"{name} is {text!r}, which the training data never held.{did_you_mean(text, labels)} "
                f"Pass one of {listed}."
            )
        positions.append(INVALID if is_unknown else places.get(folded(text), np.nan))
    return np.reshape(positions, cells.shape)


def _parsed(cells: np.ndarray, name: str, decimal: str | None, unit: str | None) -> np.ndarray:
    import pandas as pd
    import pyarrow as pa

    from fql_trainer.data.tables.cells import NO_NUMBER, NumberReader, blanked

    def as_logged(cell: Any) -> str:
        if isinstance(cell, Real):
            return _text(cell).replace(".", decimal or ".")
        return _text(cell).removesuffix(unit or "")

    texts, reader = (
        [None if pd.isna(cell) is True else as_logged(cell) for cell in cells.ravel()],
        NumberReader(decimal),
    )
    try:
        values = reader.read(blanked(pa.array(texts, pa.string()), NO_NUMBER), lambda index: name)
        reader.require_one_spelling()
    except UserError as error:
        raise UserError(
            f"{str(error).partition('. ')[0].rstrip('.')}. Pass a number, or a word such as ON or no."
        ) from None
    return values.reshape(*cells.shape, -1) if values.shape[1] > 1 else values.reshape(cells.shape)


def _text(cell: Any) -> str:
    cell = int(cell) if isinstance(cell, float) and cell.is_integer() else cell
    return unicodedata.normalize("NFC", cell.decode() if isinstance(cell, bytes) else str(cell)).strip()


def clock(columns: Sequence[Any], part: Clock, zones: Sequence[str]) -> np.ndarray:
    """The position in the clock's period, from the cells of the columns that held the time. `zones` are the log's."""
    from fql_trainer.data.tables.new_times import on_the_logs_clock
    from fql_trainer.data.tables.times import share_of

    return share_of(part.period, on_the_logs_clock(columns, part.source, zones))


def action_cells(actions: np.ndarray, spec: ActionSpec) -> dict[str, Any]:
    """The log's action columns, from actions [rows, size] or choices [rows] as `Policy.step` gives them."""
    keys = spec.keys or {"action": spec.stored_size}
    if spec.discrete and sum(keys.values()) == 1:
        return {next(iter(keys)): np.asarray(spec.labels)[actions] if spec.labels else actions}
    if spec.discrete:
        actions = np.eye(spec.size, dtype=np.int64)[actions]
    columns = list(actions.T)
    for at, part in spec.levels.items():
        if part.labels:
            are_flags = [label.lower() for label in part.labels] == ["false", "true"]
            columns[at] = np.asarray([False, True] if are_flags else part.labels)[columns[at].astype(np.int64)]
        else:  # as they were logged, and not as float32 has them
            levels = np.asarray(part.values, np.float64 if np.mod(part.values, 1).any() else np.int64)
            columns[at] = levels[np.abs(columns[at][:, None] - levels).argmin(1)]
    cells, start = {}, 0
    for key, width in keys.items():
        pieces = columns[start : start + width]
        cells[key], start = pieces[0] if width == 1 else list(np.stack(pieces, 1)), start + width
    return cells
