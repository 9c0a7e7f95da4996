"""The Arrow folders that imitation writes. A row is a whole episode, with `obs`, `acts`, `rews` and `terminal`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fql_trainer.data.column import Column, column
from fql_trainer.data.intake import from_episodes
from fql_trainer.data.rows import Rows
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.support.errors import UserError
from fql_trainer.support.keys import natural

#: An Arrow stream begins with these bytes.
STREAM = b"\xff\xff\xff\xff"


def _files(path: Path) -> list[Path]:
    return sorted(path.glob("data-*.arrow"), key=lambda file: natural(file.name)) if path.is_dir() else [path]


def claims(path: Path) -> bool:
    for first in _files(path)[:1]:
        with first.open("rb") as file:
            if file.read(4) == STREAM:
                import pyarrow as pa

                with pa.ipc.open_stream(str(first)) as stream:
                    return {"obs", "acts", "terminal"} <= set(stream.schema.names)
    return False


def read(path: Path, settings: DatasetSettings) -> Rows:
    """`infos` is left unread, because it holds pickles in JSON."""
    from fql_trainer.data.tables.packed import stream_batches

    episodes: list[dict[str, Column]] = []
    for batch in (batch for file in _files(path) for batch in stream_batches(file, 1)):
        label = f" of episode {len(episodes)}"
        episode = {
            name: column(name + label, _array(cells, name + label)[0, ...])
            for name, cells in zip(batch.schema.names, batch.columns, strict=True)
            if name != "infos"
        }
        terminals = np.zeros(len(episode["acts"]), bool)
        terminals[-1:] = episode["terminal"].load()
        episodes.append(episode | {"terminal": column("terminal" + label, terminals)})
    rows = from_episodes(episodes, settings)
    sources = {field: names.replace(" of episode 0, …", "") for field, names in rows.sources.items()}
    # imitation may set `terminal` at a time limit.
    return replace(rows, sources=sources).with_marks(causes_known=settings.columns.terminated is not None)


def _array(cells: Any, name: str) -> np.ndarray:
    """Nested lists of equal lengths as one array."""
    import pyarrow.compute as pc

    shape = [len(cells)]
    while hasattr(cells, "value_lengths"):
        lengths = pc.unique(pc.list_value_length(cells)).to_pylist()
        if len(lengths) > 1 or None in lengths:
            raise UserError(f"{name} holds lists of different lengths. Save vectors of one size.")
        shape, cells = [*shape, *(lengths or [0])], cells.flatten()
    return cells.to_numpy(zero_copy_only=False).reshape(shape)
