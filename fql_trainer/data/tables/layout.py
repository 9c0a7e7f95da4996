"""Recognising how tables are laid out: with a row for each step, a row for each reading, or a file for each signal."""

import contextlib
import re
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fql_trainer.data.names import MissingColumnError, bare
from fql_trainer.data.rows import Rows
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.data.tables.assemble import as_duration, assembled, rounded
from fql_trainer.data.tables.cells import holds_labels, trimmed
from fql_trainer.data.tables.fields import fields_among, fields_named
from fql_trainer.data.tables.gather import gather
from fql_trainer.data.tables.readings import ROW, TIME, Readings, time_columns, value_columns
from fql_trainer.data.tables.remarks import LIKE_A_QUALITY
from fql_trainer.data.tables.sheets import Opener
from fql_trainer.data.tables.signals import SECOND, times_of
from fql_trainer.data.tables.steps import rows_of
from fql_trainer.data.tables.times import as_one_column
from fql_trainer.support.errors import UserError

LIKE_A_TAG = re.compile(
    r"(.*_)?(tag(name)?|name|path|point|signal|sensor|var(iable)?|channel|item|metric|field|key|id)"
)
#: A table with a row for each reading has few columns: perhaps a unit, a quality and a source beside its three.
MOST_COLUMNS = 12


def read_tables(openers: Sequence[Opener], settings: DatasetSettings) -> Rows:
    """A layout that no key names is read too, where it leaves no doubt. Otherwise the message has its keys."""
    if settings.columns.value and not settings.columns.tag:
        raise UserError("dataset.columns.value needs dataset.columns.tag, the column that names each reading's signal.")
    if settings.period or settings.columns.tag:
        try:
            return _assembled(openers, settings)
        except MissingColumnError as error:
            if settings.columns.tag or not (long := _as_readings(openers, settings)):
                raise
            return _assembled_or_explained(openers, long, error)
    try:
        table = gather(openers, settings)
    except MissingColumnError as error:
        if long := _as_readings(openers, settings):
            return _assembled_or_explained(openers, long, error)
        if _differ_but_have_times(openers, settings):
            return _assembled_or_explained(openers, settings, error)
        raise
    return rows_of(table)


def _assembled(openers: Sequence[Opener], settings: DatasetSettings) -> Rows:
    sheet, settings = assembled(openers, settings)
    return rows_of(gather([lambda: contextlib.nullcontext(sheet)], settings))


def _assembled_or_explained(openers: Sequence[Opener], settings: DatasetSettings, first_error: UserError) -> Rows:
    """`first_error` is what is wrong with them as tables with a row for each step."""
    tags, values = settings.columns.tag, settings.columns.value
    keys = [f"dataset.columns.tag={tags[0]}", f"dataset.columns.value={(values or ['NAME'])[0]}"] if tags else []
    keys = [f'"{key}"' if " " in key else key for key in keys]
    try:
        return _assembled(openers, settings)
    except MissingColumnError as error:
        layout = "it has a row for each reading" if tags else "its files are to be joined by time"
        keys += [f"dataset.period={settings.period or _usual_pause(openers[0], settings)}"]
        message = f"If {layout}, add {' '.join(keys)}. Read that way: {error}"
        says_it_again = str(error).partition(". ")[0] in str(first_error) and not error.key
        raise MissingColumnError(message if says_it_again else f"{first_error} {message}") from None
    except UserError as error:
        raise UserError(f"It is read with {' '.join(keys)}. {error}" if keys else str(error)) from None


def _usual_pause(opener: Opener, settings: DatasetSettings) -> str:
    """Between the first readings of the first signal, as an example for a message."""
    cells = _first_cells(opener)
    with contextlib.suppress(UserError, IndexError):
        names = time_columns(cells, settings)
        readings = pa.table({TIME: as_one_column([cells[name] for name in names])})
        if settings.columns.tag:
            tags = trimmed(cells[settings.columns.tag[0]])
            readings = readings.filter(pc.equal(tags, tags[0]))
        readings = readings.append_column(ROW, [np.arange(len(readings))])
        (times,) = times_of([Readings("", "", tuple(names), "", readings)], settings)
        if len(pauses := np.diff(np.unique(times.seconds))):
            return as_duration(rounded(SECOND * np.median(pauses)))
    return "DURATION"


def _first_cells(opener: Opener) -> Mapping[str, pa.Array]:
    with opener() as sheet:
        return next((cells for cells, numbers in sheet.batches if len(numbers)), {})


def _as_readings(openers: Sequence[Opener], settings: DatasetSettings) -> DatasetSettings | None:
    """The settings with a tag and a value, if the first table looks as if it had a row for each reading."""
    cells = _first_cells(openers[0])
    times, ids = time_columns(cells, settings), fields_among(list(cells), settings.columns).get("episodes", [])
    others = [name for name in cells if name.strip() and name not in (*times, *ids)]
    if not times or len(cells) > MOST_COLUMNS:
        return None

    def likeness_to_tags(name: str) -> tuple[int, bool, int]:
        labels = pc.unique(trimmed(cells[name]).drop_null()).to_pylist()
        return fields_named(labels, settings.columns), bool(LIKE_A_TAG.fullmatch(bare(name))), len(labels)

    texts = [name for name in others if holds_labels(cells[name]) and [name] != value_columns(others)]
    if not (texts := [name for name in texts if not LIKE_A_QUALITY.fullmatch(bare(name))]):
        return None
    tag = max(texts, key=likeness_to_tags)
    values = value_columns([name for name in others if name != tag])
    if not (len(values) == 1 or likeness_to_tags(tag)[0]):
        return None
    return settings.with_columns(tag=[tag], value=values if len(values) == 1 else None)


def _differ_but_have_times(openers: Sequence[Opener], settings: DatasetSettings) -> bool:
    """A file of one signal may be known only by its name, so files with a single value count as different too."""
    layouts = []
    for cells in map(_first_cells, openers):
        if times := time_columns(cells, settings):
            layouts.append([name for name in cells if name not in times])
    return len(layouts) > 1 and any(names != layouts[0] or len(value_columns(names)) == 1 for names in layouts)
