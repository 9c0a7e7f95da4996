"""Turning a file's arrays into columns of known shape and type, or saying what is wrong with them."""

from collections.abc import Mapping

import numpy as np

from fql_trainer.errors import UserError

#: Squares of larger numbers overflow float32, and every loss squares something.
LARGEST = 1e18


def vectors(array: np.ndarray, name: str) -> np.ndarray:
    """Finite float32 of shape [rows, width]."""
    _require_numbers(array, name)
    if array.ndim > 2:
        raise UserError(
            f"{name} has shape {array.shape}, but must be [rows, size]. "
            "Images and an agent axis are not supported: save one vector for each step."
        )
    array = array if array.ndim == 2 else array[:, None]
    if array.shape[1] == 0:
        raise UserError(f"{name} has no columns. Save at least one number for each step.")
    if array.size and not -LARGEST <= float(array.min()) <= float(array.max()) <= LARGEST:  # NaN fails this too
        bad = ~(np.abs(array.astype(np.float64)) <= LARGEST)
        row, column = np.unravel_index(bad.argmax(), bad.shape)
        value = array[row, column]
        kind = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else f"{value:g}, too large to train on,"
        where = f"row {row}" + (f", column {column}" if array.shape[1] > 1 else "")
        raise UserError(
            f"{name} holds {kind} at {where} (counting from 0; bad values in all: {bad.sum():,}). "
            "Correct those values, or remove their episodes."
        )
    return np.ascontiguousarray(array, np.float32)


def numbers(array: np.ndarray, name: str) -> np.ndarray:
    """Finite float32 of shape [rows], from [rows] or [rows, 1]."""
    if array.shape[1:] not in ((), (1,)):
        raise UserError(f"{name} has shape {array.shape}. Save it with one number for each step.")
    return vectors(array, name)[:, 0]


def flags(array: np.ndarray, name: str) -> np.ndarray:
    """Booleans of shape [rows], from any type that holds only 0 and 1."""
    values = numbers(array, name)
    other = np.flatnonzero((values != 0) & (values != 1))
    if len(other):
        raise UserError(f"{name} holds {values[other[0]]:g} at row {other[0]}. Save it as 0 and 1, or false and true.")
    return values == 1


def require_equal_lengths(columns: Mapping[str, np.ndarray]) -> None:
    if len({len(column) for column in columns.values()}) > 1:
        lengths = ", ".join(f"{name} {len(column):,}" for name, column in columns.items())
        raise UserError(f"The arrays differ in length ({lengths}). Save one row for each step in all of them.")


def _require_numbers(array: np.ndarray, name: str) -> None:
    if array.dtype.kind not in "biuf":
        raise UserError(f"{name} holds values of type {array.dtype}, not numbers. Save it as a numeric array.")
    if array.ndim == 0:
        raise UserError(f"{name} is a single value. Save it with one row for each step.")
