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


def names_images(cells: pa.Array) -> bool:
    return is_text(cells) and bool(
        pc.any(pc.match_substring_regex(trimmed(cells[:10]), SUFFIX, ignore_case=True)).as_py()
    )


def image_files(cells: pa.Array, folders: tuple[Path, Path] | None, place: Place) -> list[Path]:
    """`folders` are as a `Sheet` has them. A table in a file cannot have a file outside its dataset's folder read."""
    folder, root = (Path(os.path.abspath(path)) for path in folders or (".", "."))  # noqa: PTH100
    files = []
    for index, text in enumerate(trimmed(cells).fill_null("").to_pylist()):
        parts = PureWindowsPath(text).parts  # it takes both kinds of slash
        # The path may be that of the machine which recorded it. Donkeycar leaves out the folder.
        tails = [text.replace("\\", "/"), "/".join(parts[-2:]), *(f"images/{name}" for name in parts[-1:])]
        places = [Path(os.path.normpath(base / tail)) for tail in tails for base in (folder, root)]
        allowed = (path for path in places if folders is None or path.is_relative_to(root))
        if (file := next((path for path in allowed if path.is_file()), None)) is None:
            raise UserError(
                f"{place(index)} holds {text!r}, but there is no such image file under {root}. Put the images "
                "there, or move the table to a folder that holds them."
            )
        files.append(file)
    return files


def image_column(name: str, files: Sequence[Path]) -> Column:
    return picture_column(name, len(files), lambda: (file.read_bytes() for file in files), files.__getitem__)
