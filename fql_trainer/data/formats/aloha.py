"""ALOHA's files: one episode in each, with frames that may be JPEG files, padded with zeros to one length."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fql_trainer.data.cameras import JPEG
from fql_trainer.data.column import Column, Part
from fql_trainer.data.fields import END_MARKS, Columns, tops
from fql_trainer.data.formats.pictures import picture_column
from fql_trainer.data.intake import from_episodes
from fql_trainer.data.names import assign
from fql_trainer.data.rows import Rows
from fql_trainer.data.settings import DatasetSettings


def claims(columns: Columns) -> bool:
    has_its_names = "action" in columns and any(
        name.startswith(("observations/qpos", "observations/images/")) for name in columns
    )
    return has_its_names and (bool(_compressed(columns)) or not assign(tops(columns)).keys() & END_MARKS)


def read(columns: Columns, settings: DatasetSettings) -> Rows:
    return from_episodes([decoded(columns)], settings, surely_single=False).with_notes(*about_colours(columns))


def decoded(columns: Columns) -> Columns:
    return {**columns, **{name: _frames(columns[name]) for name in _compressed(columns)}}


def about_colours(columns: Columns) -> Iterator[str]:
    if _compressed(columns):
        yield "The JPEG frames are decoded as cv2.imdecode does, which gives the arrays that ALOHA's cameras gave."


def _compressed(columns: Columns) -> list[str]:
    """Other programs order the colours otherwise, so only the arrays in ALOHA's place for them count."""
    padded = [name for name, source in columns.items() if len(source.shape) == 2 and source.dtype == np.uint8]
    cameras = [name for name in padded if name.startswith("observations/images/") and len(columns[name])]
    return [name for name in cameras if next(columns[name].parts()).values[0, :3].tobytes() == JPEG]


def _frames(source: Column) -> Column:
    """ALOHA encodes with OpenCV, which takes the first channel for blue. Reversing them undoes that."""

    def files() -> Iterator[bytes]:
        return (row.tobytes().rstrip(b"\0") for part in source.parts() for row in part.values)

    def parts() -> Iterator[Part]:
        for part in pictures.parts():
            yield part._replace(values=part.values[..., ::-1].copy() if part.values.ndim == 4 else part.values)

    pictures = picture_column(source.name, len(source), files)
    return replace(pictures, parts=parts, encoded=lambda: (b"reversed" + file for file in files()))
