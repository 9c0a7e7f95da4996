"""Telling whether a dataset's files are the same as before, however they are read."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from fql_trainer.support.progress import progress_bar


def digest_of(files: Sequence[Path]) -> str:
    """Of their content in that order, so they may be moved or renamed."""
    digest = hashlib.sha256()
    for path in progress_bar(files, desc="Checking the files", unit="file", delay=1):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]
