"""An array in a file: its name and stated shape are known at once, and its values come in parts."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fql_trainer.support.errors import UserError
from fql_trainer.support.limits import free_host_memory

#: Work goes by parts of about this many numbers, so that no temporary array grows with the data.
NUMBERS_IN_A_PART = 2**20


class Part(NamedTuple):
    """Consecutive rows, with the name and first row by which a message can point at them."""

    name: str
    start: int
    values: np.ndarray


@dataclass(frozen=True)
class Column:
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    parts: Callable[[], Iterator[Part]]
    #: The values, if they are in memory already.
    whole: np.ndarray | None = None
    #: For compressed frames: for each row, bytes that identify it and can be had without decoding it.
    encoded: Callable[[], Iterable[bytes]] | None = None

    def __len__(self) -> int:
        if not self.shape:
            raise UserError(f"{self.name} is a single value. Save it with one row for each step.")
        return self.shape[0]

    @property
    def is_text(self) -> bool:
        """h5py gives text as an array of objects, and marks it so."""
        return self.dtype.kind in "SU" or dict(self.dtype.metadata or {}).get("vlen") in (str, bytes)

    def load(self) -> np.ndarray:
        """The whole column, in the type that it was stored in."""
        if self.whole is not None:
            return self.whole
        require_memory(math.prod(self.shape) * self.dtype.itemsize, f"{self.name}, of shape {self.shape},")
        values = [part.values for part in self.parts()] or [np.empty(self.shape, self.dtype)]
        return values[0] if len(values) == 1 else np.concatenate(values)


def spans(rows: int, width: int = 1) -> Iterator[slice]:
    """`rows` rows of `width` numbers each, cut into parts."""
    size = max(1, NUMBERS_IN_A_PART // max(1, width))
    return (slice(start, min(start + size, rows)) for start in range(0, rows, size))


def column(name: str, array: Any) -> Column:
    """From a NumPy array or an HDF5 dataset."""
    shape = array.shape or ()

    def parts() -> Iterator[Part]:
        if not shape:
            return iter([Part(name, 0, np.asarray(array[()]))])
        # Cutting across a compressed chunk would unpack it once for each part.
        chunk = (getattr(array, "chunks", None) or (1,))[0]
        cuts = spans(math.ceil(shape[0] / chunk), chunk * math.prod(shape[1:]))
        return (Part(name, cut.start * chunk, array[cut.start * chunk : cut.stop * chunk]) for cut in cuts)

    return Column(name, shape, array.dtype, parts, array if isinstance(array, np.ndarray) else None)


def joined(name: str, columns: Sequence[Column]) -> Column:
    """One after another."""
    first = columns[0]
    for other in columns:
        if other.shape[1:] != first.shape[1:]:
            raise UserError(
                f"{other.name} has shape {other.shape}, but {first.name} has {first.shape}. "
                "Save rows of one size in all episodes."
            )
    dtypes = {other.dtype for other in columns}
    dtype = next((dtype for dtype in dtypes if dtype.kind not in "biuf"), None) or np.result_type(*dtypes)
    shape = (sum(map(len, columns)), *first.shape[1:])
    sources = [other.encoded for other in columns if other.encoded]
    encoded = (lambda: (row for source in sources for row in source())) if len(sources) == len(columns) else None
    return Column(name, shape, dtype, lambda: (part for other in columns for part in other.parts()), encoded=encoded)


def with_last_row_twice(source: Column) -> Column:
    def parts() -> Iterator[Part]:
        for part in source.parts():
            yield part
        yield part._replace(values=part.values[-1:])

    return replace(source, shape=(len(source) + 1, *source.shape[1:]), parts=parts, whole=None, encoded=None)


def require_room(columns: Iterable[Column], could_map: bool = False) -> None:
    """Go by the stated shapes: a small file can hold a huge array, and loading it would bring the machine down."""
    unread = [source for source in columns if source.whole is None and not source.encoded]
    if unread:
        largest = max(unread, key=lambda source: math.prod(source.shape))
        size = sum(
            math.prod(array.shape) * (1 if len(array.shape) > 3 and array.dtype == np.uint8 else 4) for array in unread
        )
        require_memory(size, f"The data, whose {largest.name} has shape {largest.shape},", could_map)


def require_memory(size: int, what: str, could_map: bool = False) -> None:
    free = free_host_memory()
    if size > free:
        raise UserError(
            f"{what} needs {size / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free. "
            "Save fewer episodes or columns, or use a machine with more memory."
            + (
                " With dataset.cache=FOLDER, the observations are read from disk as they are needed."
                if could_map
                else ""
            )
        )
