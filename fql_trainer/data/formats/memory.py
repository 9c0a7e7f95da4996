"""Data in memory: a data frame, a dict of arrays, or a list with a dict for each episode or each step."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fql_trainer.data.column import Column, column
from fql_trainer.data.faults import naming
from fql_trainer.data.formats.arrays import read_columns
from fql_trainer.data.intake import from_episodes
from fql_trainer.data.names import assign
from fql_trainer.data.rows import Rows
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.specs.observations import is_image
from fql_trainer.support.errors import UserError, first_line


def read(data: Any, settings: DatasetSettings, name: str = "data") -> Rows:
    with naming(name):
        if isinstance(data, Mapping):
            columns = dict(_columns(data))
            named = {"observations", "actions"} <= assign({name.partition("/")[0] for name in columns}).keys()
            flat = all(len(source.shape) == 1 for source in columns.values())
            ordered_by = settings.table_keys or settings.columns.step or settings.columns.time
            if (named or not flat) and not ordered_by:
                return read_columns(columns, settings)
            return _table({name.replace("/", "."): list(source.load()) for name, source in columns.items()}, settings)
        if isinstance(data, Sequence) and data and all(isinstance(item, Mapping) for item in data):
            if _is_an_episode(data[0]):
                episodes = [dict(_columns(item, label=f"episode {i}: ")) for i, item in enumerate(data)]
                return from_episodes(episodes, settings, surely_single=False)
            if any(is_image(array.shape, array.dtype) for _, array in _columns(data[0])):  # no table can hold those
                steps = [dict(_columns(item)) for item in data]
                stacked = {name: np.stack([step[name].load() for step in steps]) for name in steps[0]}
                return read_columns(dict(_columns(stacked)), settings)
        elif not hasattr(data, "__arrow_c_stream__"):
            raise UserError(
                f"It is a {type(data).__name__}. Pass a data frame, a dict of arrays, or a list with a dict for each "
                "episode. A file goes in dataset.path."
            )
        return _table(data, settings)


def _is_an_episode(item: Mapping[Any, Any]) -> bool:
    """A step's reward is one number, and its observation one vector."""
    fields = assign(map(str, item))
    if "rewards" in fields:
        return np.ndim(item[fields["rewards"]]) > 0
    columns = dict(_columns(item))
    return any(len(columns[name].shape) > 1 for name in columns if name.partition("/")[0] in fields.values())


def _columns(data: Mapping[Any, Any], prefix: str = "", label: str = "") -> Iterator[tuple[str, Column]]:
    for key, value in data.items():
        name = f"{prefix}{key}"
        if isinstance(value, Mapping):
            yield from _columns(value, f"{name}/", label)
        else:
            try:
                array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
            except ValueError:  # ragged, which matters only if it is needed
                array = np.empty(len(value), object)
            yield name, column(label + name, array)


def _table(data: Any, settings: DatasetSettings) -> Rows:
    import pyarrow as pa

    from fql_trainer.data.tables.layout import read_tables
    from fql_trainer.data.tables.sheets import Sheet, from_records, from_table
    from fql_trainer.data.tables.units import without_unit_rows

    @contextlib.contextmanager
    def opened() -> Iterator[Sheet]:
        try:
            sheet = from_records(enumerate(data, 1)) if isinstance(data, Sequence) else from_table(pa.table(data))
        except (pa.ArrowException, ValueError) as error:
            cause = "; ".join(map(str, error.args)) or first_line(error)
            raise UserError(f"It is not a table ({cause}). Give each column one length and one type.") from None
        yield without_unit_rows(sheet)

    return read_tables([opened], settings)
