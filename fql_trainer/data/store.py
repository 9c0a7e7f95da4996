"""The cache of decoded data: arrays that are written once, and then mapped from disk."""

import contextlib
import hashlib
import logging
import math
import mmap
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import filelock
import numpy as np
from minari.storage import get_dataset_path

from fql_trainer.support.errors import UserError
from fql_trainer.support.files import atomically, write_atomically
from fql_trainer.support.progress import progress_bar

log = logging.getLogger(__name__)

#: Part of every key. Raise it with any change to what decoding gives.
RECIPE = 1
#: In bytes. Writing less than this is over too soon to be worth a message.
NOTABLE = 10**8
ELSEWHERE = "name another folder with dataset.cache=FOLDER"


def cache_folder(setting: str | None) -> Path:
    """`setting` is `dataset.cache`."""
    return Path(setting) if setting else get_dataset_path("fql_trainer") / "decoded"


def key_of(content: Iterable[bytes | memoryview], *recipe: object) -> str:
    digest = hashlib.sha256(repr((RECIPE, *recipe)).encode())
    for piece in content:
        digest.update(piece)
    return digest.hexdigest()[:32]


def stored(
    folder: Path | None,
    key: str,
    shape: tuple[int, ...],
    dtype: type,
    make: Callable[[], Iterable[np.ndarray]],
    task: str,
) -> np.ndarray:
    """The array whose rows `make` gives in parts. The progress bar calls that work `task`.

    With a `folder`, it is made only if that holds no whole one under this `key`, and it is read-only. Without, it
    is in memory.
    """

    def parts() -> Iterable[np.ndarray]:
        with progress_bar(desc=task, total=shape[0], unit="row", delay=1) as bar:
            for part in make():
                yield np.ascontiguousarray(part, dtype)
                bar.update(len(part))

    if folder is None:
        array: np.ndarray = np.empty(shape, dtype)
        row = 0
        for part in parts():
            array[row : row + len(part)] = part
            row += len(part)
        return array
    path, size = folder / key, math.prod(shape) * np.dtype(dtype).itemsize
    if not _is_whole(path, size):
        _write(path, size, parts, task)
    try:
        with path.open("rb") as file:
            return np.ndarray(shape, dtype, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except OSError as error:
        raise UserError(
            f"{path} cannot be mapped into memory ({error.strerror}). Lift any `ulimit -v`, or name a folder on a "
            "local disk with dataset.cache=FOLDER."
        ) from None


def is_mapped(array: np.ndarray) -> bool:
    return isinstance(array.base, mmap.mmap) and array.nbytes == len(array.base)


def fetch_ahead(array: np.ndarray, rows: np.ndarray) -> None:
    """Has the operating system begin to read those rows of a mapped array. It does not wait for them."""
    if isinstance(mapping := array.base, mmap.mmap) and hasattr(mapping, "madvise"):  # Windows has no such call
        width = array.strides[0]
        for start in (np.unique(rows) * width).tolist():
            mapping.madvise(mmap.MADV_WILLNEED, start - start % mmap.PAGESIZE, width + start % mmap.PAGESIZE)


def _is_whole(path: Path, size: int) -> bool:
    if not (path.is_file() and path.stat().st_size == size and _checksum_of(path).is_file()):
        return False
    checksum = 0
    bar = progress_bar(desc="Checking the cache", total=size, unit="B", unit_scale=True, delay=1)
    with path.open("rb") as file, bar:
        while piece := file.read(2**22):
            checksum = zlib.crc32(piece, checksum)
            bar.update(len(piece))
    return _checksum_of(path).read_bytes() == b"%d" % checksum


def _checksum_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.crc32")


def require_disk(folder: Path, size: int, task: str, may_be_cached: bool = False) -> None:
    """Finding a key takes a pass over the data. Before that, any file of about this size `may_be_cached` for it."""
    with _cache_faults(folder):
        folder.mkdir(parents=True, exist_ok=True)
        free = shutil.disk_usage(folder).free
        if size > free and not (may_be_cached and any(2 * file.stat().st_size > size for file in folder.iterdir())):
            raise UserError(
                f"{task} needs {size / 1e9:,.1f} GB in {folder}, and {free / 1e9:,.1f} GB is free there. "
                f"Free some space, or {ELSEWHERE}."
            )


def _write(path: Path, size: int, parts: Callable[[], Iterable[np.ndarray]], task: str) -> None:
    folder = path.parent
    with _cache_faults(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder / f".{path.name}.lock"):  # the jobs of a cluster may all ask for it at once
            if _is_whole(path, size):
                return
            path.unlink(missing_ok=True)  # a damaged file makes room for its successor
            require_disk(folder, size, task)
            if size > NOTABLE:
                log.info(f"{task} into {folder}, which takes {size / 1e9:,.1f} GB. This happens once.")
            checksum = 0
            with atomically(path) as file:
                for part in filter(len, parts()):
                    file.write(part.data)
                    checksum = zlib.crc32(part.data, checksum)
            write_atomically(_checksum_of(path), b"%d" % checksum)


@contextlib.contextmanager
def _cache_faults(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno is None:  # the data's own fault, and not the disk's
            raise
        raise UserError(f"The cache {folder} cannot be written ({error.strerror}). Fix that, or {ELSEWHERE}.") from None
