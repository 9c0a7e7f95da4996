"""Compressed tables, which may unpack to far more than any machine holds."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet
from xopen import xopen

from fql_trainer.data.column import require_memory
from fql_trainer.support.errors import UserError

#: A file may unpack to this many times its size, and to `FREE_BYTES` more.
MOST_EXPANSION, FREE_BYTES = 200, 2**27


def unpacked_size(path: Path) -> int:
    """In bytes. It stops early in a file that expands beyond reason."""
    size = 0
    with path.open("rb") as packed, xopen(packed, "rb", threads=0) as file:
        if file is packed:
            return path.stat().st_size
        while block := len(file.read(2**22)):
            require_reason(size := size + block, packed.tell())
    return size


def arrow_rows(path: Path) -> int:
    """From the file's headers. Each cell is taken to unpack to a byte at least."""
    file = pyarrow.dataset.dataset(path, format="ipc")
    require_reason((rows := int(file.count_rows())) * len(file.schema), path.stat().st_size)
    return rows


def arrow_batches(reader: pa.ipc.RecordBatchFileReader, packed: int, rows: int) -> Iterator[pa.RecordBatch]:
    """An Arrow file's rows, in batches of bounded length. `packed` is the file's size in bytes."""
    size = 0
    for batch in map(reader.get_batch, range(reader.num_record_batches)):
        require_reason(size := size + batch.nbytes, packed)
        yield from (batch.slice(start, rows) for start in range(0, len(batch), rows))


def stream_batches(path: Path, rows: int) -> Iterator[pa.RecordBatch]:
    """Likewise for an Arrow stream, as Hugging Face's `datasets` writes."""
    size = 0
    with pa.ipc.open_stream(str(path)) as stream:
        for batch in stream:
            require_reason(size := size + batch.nbytes, path.stat().st_size)
            yield from (batch.slice(start, rows) for start in range(0, len(batch), rows))


def require_reason(unpacked: int, packed: int) -> None:
    if unpacked > FREE_BYTES + MOST_EXPANSION * packed:
        raise UserError(
            f"It unpacks to more than {MOST_EXPANSION} times its size, which is far more than a real log does. If you "
            "trust the file, save it without compression."
        )


def require_room_for_a_batch(parquet: pyarrow.parquet.ParquetFile, rows: int) -> None:
    """A few bytes of Parquet can stand for a cell with billions of numbers."""
    for group in map(parquet.metadata.row_group, range(parquet.num_row_groups)):
        columns = map(group.column, range(group.num_columns))
        size = sum(max(column.total_uncompressed_size, 8 * column.num_values) for column in columns)
        require_memory(size * rows // max(rows, group.num_rows), f"A part of {min(rows, group.num_rows):,} rows")
