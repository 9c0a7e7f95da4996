"""Reading a column as numbers or flags, or saying what is wrong with it."""

from collections.abc import Iterable, Iterator

import numpy as np

from fql_trainer.data.column import Column, Part
from fql_trainer.data.rows import Rows
from fql_trainer.specs import Category
from fql_trainer.support.errors import UserError
from fql_trainer.support.limits import LARGEST


def floats(column: Column, out: np.ndarray | None = None, may_be_empty: bool = False) -> np.ndarray:
    """Finite float32, written into `out` if given. An array that is already of that kind is not copied."""
    _require_numbers(column)
    whole = column.whole
    if out is None and whole is not None and whole.dtype == np.float32 and whole.flags.carray:
        for part in column.parts():
            _require_finite(part, may_be_empty)
        return whole
    out, row = np.empty(column.shape, np.float32) if out is None else out, 0
    for part in column.parts():
        _require_finite(part, may_be_empty)
        out[row : row + len(part.values)] = part.values.reshape(len(part.values), *out.shape[1:])
        row += len(part.values)
    return out


def checked_parts(column: Column, may_be_empty: bool) -> Iterator[np.ndarray]:
    """As `floats` checks them, but in the type that they were stored in."""
    _require_numbers(column)
    for part in column.parts():
        _require_finite(part, may_be_empty)
        yield part.values


def flags(column: Column) -> np.ndarray:
    """Booleans, from any type that holds only 0 and 1."""
    _require_numbers(column)
    parts = [np.zeros((0, *column.shape[1:]), bool)]
    for part in column.parts():
        _require_finite(part, hint=False)
        if (other := (part.values != 0) & (part.values != 1)).any():
            value, place = _first(part, other)
            raise UserError(f"{part.name} holds {value:g} at {place}. Save it as 0 and 1, or false and true.")
        parts.append(part.values == 1)
    return np.concatenate(parts)


def require_equal_lengths(columns: Iterable[Column]) -> None:
    lengths = {column.name: len(column) for column in columns}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{name} {length:,}" for name, length in lengths.items())
        raise UserError(f"The arrays differ in length ({listed}). Save one row for each step in all of them.")


def require_known_categories(rows: Rows) -> None:
    for at, part in rows.declared.observation_parts.items():
        if isinstance(part, Category) and not part.labels:
            values = rows.observations[..., at]
            if (wrong := ~np.isin(values, np.arange(part.start, part.start + part.count))).any():
                raise UserError(
                    f"Observation column {rows.observation_columns[at]} holds {values[wrong][0]:g}, but its space has "
                    f"only the whole numbers from {part.start} to {part.start + part.count - 1}. Correct the data, or "
                    "name the simulator that it belongs to."
                )


def refuse_pickle(column: Column) -> None:
    if column.dtype.hasobject and not column.is_text:
        raise UserError(
            f"{column.name} is a pickled array of objects, which is never loaded because that could run code. Save it "
            "as a numeric array: np.concatenate joins episodes of different lengths, and np.pad pads agents to one "
            "size."
        )


def _require_numbers(column: Column) -> None:
    if column.dtype.kind not in "biuf":
        raise UserError(f"{column.name} holds values of type {column.dtype}, not numbers. Save it as a numeric array.")
    if 0 in column.shape[1:]:
        raise UserError(f"{column.name} has no columns. Save at least one number for each step.")


def _require_finite(part: Part, may_be_empty: bool = False, hint: bool = True) -> None:
    values = np.where(np.isnan(part.values), 0, part.values) if may_be_empty else part.values
    if values.size and not -LARGEST <= float(values.min()) <= float(values.max()) <= LARGEST:  # NaN fails this too
        value, place = _first(part, ~(np.abs(values.astype(np.float64)) <= LARGEST))
        kind = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else f"{value:g}, too large to train on,"
        missing = " For dropouts, set dataset.missing=hold or dataset.missing=cut." if kind == "NaN" and hint else ""
        raise UserError(f"{part.name} holds {kind} at {place}. Correct such values, or remove their episodes.{missing}")


def _first(part: Part, bad: np.ndarray) -> tuple[float, str]:
    index = np.unravel_index(bad.argmax(), bad.shape)
    axes = zip(["agent", "column"][3 - bad.ndim :], index[1:], bad.shape[1:], strict=False)
    place = f"row {part.start + index[0]}" + "".join(f", {axis} {i}" for axis, i, size in axes if size > 1)
    return float(part.values[index]), f"{place} (counting from 0)"
