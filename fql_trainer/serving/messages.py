"""The messages of openpi's protocol: msgpack maps, in which a NumPy array is a map too. Nothing is ever unpickled."""

from typing import Any

import msgpack
import numpy as np

from fql_trainer.support.errors import UserError, first_line

#: NumPy's letters for booleans, integers, floats and text.
KINDS = "biufUS"


def packed(message: dict[str, Any]) -> bytes:
    return bytes(msgpack.packb(message, default=_from_array))


def unpacked(frame: bytes | str) -> dict[Any, Any]:
    try:
        message = None if isinstance(frame, str) else msgpack.unpackb(frame, object_hook=_to_array)
    except (ValueError, TypeError, KeyError, OverflowError, SyntaxError) as error:
        raise UserError(f"The request cannot be read ({first_line(error)}). Pack it as openpi-client does.") from None
    if not isinstance(message, dict):
        raise UserError("The request is not a msgpack map in a binary frame. Pack it as openpi-client does.")
    return message


def _from_array(array: np.ndarray) -> dict[bytes, Any]:
    return {b"__ndarray__": True, b"data": array.tobytes(), b"dtype": array.dtype.str, b"shape": array.shape}


def _to_array(entries: dict[Any, Any]) -> Any:
    if b"__npgeneric__" in entries:
        return entries[b"data"]
    if b"__ndarray__" not in entries:
        return entries
    if (dtype := np.dtype(entries[b"dtype"])).kind not in KINDS:
        raise UserError(f"The request holds an array of type {dtype}. Send only numbers and text.")
    return np.frombuffer(entries[b"data"], dtype).reshape(entries[b"shape"])
