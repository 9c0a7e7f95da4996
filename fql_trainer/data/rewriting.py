"""New arrays of observations from old ones. Those that are mapped from disk stay there."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from fql_trainer.data.column import spans
from fql_trainer.data.rows import Rows
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.data.store import cache_folder, is_mapped, key_of, stored
from fql_trainer.support.limits import free_host_memory


def joined_rows(arrays: Sequence[np.ndarray], settings: DatasetSettings) -> np.ndarray:
    def parts() -> Iterator[np.ndarray]:
        return (array[span] for array in arrays for span in spans(len(array), array[0].size))

    return _written(parts, (sum(map(len, arrays)), *arrays[0].shape[1:]), arrays, settings)


def with_observations(rows: Rows, change: Callable[[np.ndarray, slice], np.ndarray], settings: DatasetSettings) -> Rows:
    """`change` gives the new observations of some rows, from the old ones and from those rows' numbers."""

    def changed(array: np.ndarray) -> np.ndarray:
        def parts() -> Iterator[np.ndarray]:
            return (change(array[span], span) for span in spans(len(array), array[0].size))

        return _written(parts, (len(array), *change(array[:1], slice(0, 1)).shape[1:]), [array], settings)

    current, after = (
        {key: changed(values) if key == "observation" else values for key, values in side.items()}
        for side in (rows.current, rows.next)
    )
    return replace(rows, current=current, next=after)


def _written(
    parts: Callable[[], Iterator[np.ndarray]],
    shape: tuple[int, ...],
    old: Sequence[np.ndarray],
    settings: DatasetSettings,
) -> np.ndarray:
    on_disk = any(map(is_mapped, old)) or sum(array.nbytes for array in old) > free_host_memory() / 2
    key = key_of((np.ascontiguousarray(part, np.float32).data for part in parts()), shape) if on_disk else ""
    folder = cache_folder(settings.cache) if on_disk else None
    return stored(folder, key, shape, np.float32, parts, "Copying the observations")
