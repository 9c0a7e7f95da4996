"""Columns that name an image file in each row."""

import os
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

import pyarrow as pa
import pyarrow.compute as pc

from fql_trainer.data.column import Column
from fql_trainer.data.formats.pictures import picture_column
from fql_trainer.data.tables.cells import Place, is_text, trimmed
from fql_trainer.support.errors import UserError

SUFFIX = r"\.(jpe?g|png|tiff?|bmp|webp)$"


def names_images(cells: pa.Array, folders: tuple[Path, Path] | None) -> bool:
    """A few bare names that repeat, and are those of no files, are a category's labels."""
    if not is_text(cells):
        return False
    text = trimmed(cells).drop_null()
    if not pc.any(pc.match_substring_regex(text[:10], SUFFIX, ignore_case=True)).as_py():
        return False
    first = text[0].as_py()
    has_a_folder = len(PureWindowsPath(first).parts) > 1
    return has_a_folder or len(pc.unique(text)) > len(text) / 2 or _found(first, folders) is not None


def image_files(cells: pa.Array, folders: tuple[Path, Path] | None, place: Place) -> list[Path]:
    """`folders` are as a `Sheet` has them. A table in a file cannot have a file outside its dataset's folder read."""
    files = []
    for index, text in enumerate(trimmed(cells).fill_null("").to_pylist()):
        if (file := _found(text, folders)) is None:
            raise UserError(
                f"{place(index)} holds {text!r}, but there is no such image file under {_absolute(folders)[1]}. Put "
                "the images there, or move the table to a folder that holds them."
            )
        files.append(file)
    return files


def _found(text: str, folders: tuple[Path, Path] | None) -> Path | None:
    folder, root = _absolute(folders)
    parts = PureWindowsPath(text).parts  # it takes both kinds of slash
    # The path may be that of the machine which recorded it. Donkeycar leaves out the folder.
    tails = [text.replace("\\", "/"), "/".join(parts[-2:]), *(f"images/{name}" for name in parts[-1:])]
    places = [Path(os.path.normpath(base / tail)) for tail in tails for base in (folder, root)]
    allowed = (path for path in places if folders is None or path.is_relative_to(root))
    return next((path for path in allowed if path.is_file()), None)


def _absolute(folders: tuple[Path, Path] | None) -> list[Path]:
    return [Path(os.path.abspath(path)) for path in folders or (".", ".")]  # noqa: PTH100


def image_column(name: str, files: Sequence[Path]) -> Column:
    return picture_column(name, len(files), lambda: (file.read_bytes() for file in files), files.__getitem__)
