"""Writing files so that a crash never leaves half of one, and the file names that several layers share."""

import contextlib
import errno
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from fql_trainer.support.errors import UnfinishedError, UserError

#: In a sweep's folder, `tune`'s link to the run that it chose, and its reasons.
BEST, CHOICE = "best", "choice.txt"
POLICY_FILE = "policy.safetensors"
#: Where `inspect` draws sample frames, unless it is told otherwise.
FRAMES = "outputs/frames.png"
#: The errors of a disk or a quota that has no room left.
FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
#: The other errors that say something about a place on the disk, and not about the program.
UNUSABLE = (
    *(errno.EROFS, errno.EACCES, errno.EPERM, errno.EIO, errno.ESTALE, errno.ENOENT),
    *(errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG),
)


def write_atomically(path: Path, content: bytes) -> None:
    with atomically(path) as file:
        file.write(content)


@contextlib.contextmanager
def atomically(path: Path) -> Iterator[BinaryIO]:
    with replacing(path) as partial, partial.open("wb") as file:
        yield file


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives an empty file that takes the place of `path` when the block ends, and then survives a power cut.

    It lies in a folder of its own, so that a library's temporary files beside it are cleared away with it.
    """
    folder = path.with_name(f".{path.name}.partial")
    partial = folder / path.name
    try:
        discard(folder)
        folder.mkdir()
        partial.touch()
        yield partial
        sync(partial)
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        discard(folder)
    with contextlib.suppress(OSError):  # Windows and some network file systems cannot sync a folder
        sync(path.parent)


def discard(partial: Path) -> None:
    """Removes what an unfinished write left. That is a folder, or a file if an earlier release left it."""
    shutil.rmtree(partial, ignore_errors=True)
    with contextlib.suppress(OSError):
        partial.unlink()


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_output(path: Path, content: bytes) -> None:
    """A file whose place the user chose."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)
    except OSError as error:
        raise UserError(f"{path} cannot be written ({error.strerror}). Choose another place, or free space.") from None


def is_foreign(path: Path, mark: bytes) -> bool:
    """Whether someone else's file is there. Ours has the `mark` among its first bytes."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return mark not in file.read(1024)


def require_space(path: Path, size: int) -> None:
    """Raises the `OSError` that adding `size` bytes to that file would. It leaves the file as it was."""
    with path.open("ab", buffering=0) as file:
        length = file.tell()
        try:
            while size > 0:
                size -= file.write(bytes(min(size, 2**20)))
        finally:
            file.truncate(length)


@contextlib.contextmanager
def disk_faults(then: str = "try again") -> Iterator[None]:
    """Gives an error of the disk its cause and remedy. `then` says how to go on after mending it."""
    try:
        yield
    except OSError as error:
        if error.errno in FULL:
            raise UnfinishedError(
                f"The disk is full: {error.filename or 'a file'} cannot be written ({error.strerror}). "
                f"Free some space, and {then}."
            ) from error
        if "No usable temporary directory" in str(error):
            raise UserError(f"{error.strerror}. Point TMPDIR at a writable folder with room, and {then}.") from error
        if error.errno in UNUSABLE and error.filename:
            raise UserError(
                f"{error.filename} cannot be used ({error.strerror}). Mend that place or its permissions, or move "
                f"to a writable one, and {then}."
            ) from error
        raise
