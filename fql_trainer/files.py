"""Writing files so that a crash never leaves half of one, and the file names that several layers share."""

import contextlib
import os
from pathlib import Path

from fql_trainer.errors import UserError

#: In a sweep's folder, `tune`'s link to the run that it chose, and its reasons.
BEST, CHOICE = "best", "choice.txt"


def write_atomically(path: Path, content: bytes) -> None:
    """When this returns, the file survives a power cut. Until then, the one that it replaces does."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # Windows and some network file systems cannot sync a folder
        sync(path.parent)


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
