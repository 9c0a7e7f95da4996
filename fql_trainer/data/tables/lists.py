"""A table with a row for each episode and a list in each cell, as one with a row for each step."""

import contextlib
import itertools
import json
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fql_trainer.data.episodes.endings import FEWEST_STEPS_OF_A_PATTERN
from fql_trainer.data.settings import ColumnSettings
from fql_trainer.data.tables.cells import is_text, trimmed
from fql_trainer.data.tables.fields import Fields, fields_among
from fql_trainer.data.tables.sheets import Cells, Sheet, leaves
from fql_trainer.support.errors import UserError

ENDS = ("terminals", "timeouts", "dones")


def by_step(sheet: Sheet, settings: ColumnSettings) -> Sheet:
    """Any other sheet comes back as it is."""
    batches, fields = iter(sheet.batches), fields_among(sheet.names, settings)
    first = list(itertools.islice(batches, 1))
    sheet = replace(sheet, batches=itertools.chain(first, batches))
    if not (first and fields.keys() >= {"observations", "actions"} and _holds_episodes(first[0][0], fields)):
        return sheet
    exploded = (_exploded(*batch, fields, sheet.file) for batch in sheet.batches)
    head = next(exploded)
    notes = (*sheet.notes, "Each row of the table is read as a whole episode.")
    return replace(sheet, names=list(head[0]), batches=itertools.chain([head], exploded), notes=notes)


def _holds_episodes(cells: Mapping[str, pa.Array], fields: Fields) -> bool:
    """A step's cells may hold lists too: a vector, or an entry for each agent of a team."""

    def first(field: str) -> pa.Array:
        return _as_lists(cells[fields[field][0]][:100])

    if not (_is_list(observations := first("observations")) and _is_list(actions := first("actions"))):
        return False
    if any(field in fields and not _is_list(first(field)) for field in ("rewards", "steps")):
        return False
    if "episodes" in fields and not _is_list(ids := first("episodes")) and len(pc.unique(ids)) < len(ids):
        return False
    steps = _lengths(actions)
    if not np.isin(_lengths(observations) - steps, (0, 1)).all() or steps.max() < 2:
        return False
    has_outcomes = any(
        field in fields and np.array_equal(_lengths(first(field)), steps) for field in ("rewards", *ENDS)
    )
    is_nested = _is_list(observations.flatten()) or pa.types.is_struct(observations.type.value_type)
    return bool(has_outcomes or np.ptp(steps) or (is_nested and steps.max() >= FEWEST_STEPS_OF_A_PATTERN))


def _exploded(cells: Mapping[str, pa.Array], row_numbers: np.ndarray, fields: Fields, file: str) -> Cells:
    """A cell that is no list holds for its whole episode, except that an end flag belongs to the last step."""
    cells = {name: _as_lists(column) for name, column in cells.items()}
    steps, rows = (_lengths(cells[fields[field][0]]) for field in ("actions", "observations"))
    episode = np.repeat(np.arange(len(rows)), rows)
    step = np.arange(len(episode)) - (rows.cumsum() - rows)[episode]
    read, ends = (
        {name for names in fields.values() for name in names},
        {name for end in ENDS for name in fields.get(end, ())},
    )
    columns = {}
    for name, column in cells.items():
        lengths = _lengths(column)
        fits = (lengths == steps) | ((lengths == rows) & (rows == steps + 1))
        if _is_list(column) and fits.all():
            places = (lengths.cumsum() - lengths)[episode] + step
            columns[name] = column.flatten().take(pa.array(places, mask=step >= lengths[episode]))
        elif _is_list(column) and name in read:
            row = fits.argmin()
            raise UserError(
                f"Row {row_numbers[row]:,} is an episode of {steps[row]:,} actions, but its column {name} holds "
                f"{lengths[row]:,} entries. Save one for each action, and for observations at most one more."
            )
        elif name in ends:
            columns[name] = pc.if_else(step == steps[episode] - 1, trimmed(column).take(episode), "0")
        else:
            columns[name] = column.take(episode)
    if "episodes" not in fields:
        columns["episode"] = pa.array([f"{file} {number}" for number in row_numbers]).take(episode)
    return leaves(pa.table(columns)), row_numbers[episode]


def _as_lists(cells: pa.Array) -> pa.Array:
    """A CSV file has them as text, in JSON."""
    if is_text(cells) and pc.all(pc.starts_with(text := trimmed(cells), "[")).as_py():
        with contextlib.suppress(ValueError, pa.ArrowException):
            return pa.array(
                [json.loads((cell or "null").replace("True", "1").replace("False", "0")) for cell in text.to_pylist()]
            )
    return cells


def _is_list(cells: pa.Array) -> bool:
    return bool(
        pa.types.is_list(cells.type) or pa.types.is_large_list(cells.type) or pa.types.is_fixed_size_list(cells.type)
    )


def _lengths(cells: pa.Array) -> np.ndarray:
    """They are 0 where a cell is no list."""
    return pc.list_value_length(cells).fill_null(0).to_numpy() if _is_list(cells) else np.zeros(len(cells), int)
