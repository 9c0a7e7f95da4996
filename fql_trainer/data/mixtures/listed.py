"""Reading each of the datasets that `dataset.path` or `data=` lists, with one set of keys for all."""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fql_trainer.data import formats
from fql_trainer.data.faults import about_other_files
from fql_trainer.data.formats import memory, ogbench
from fql_trainer.data.formats.sources import Source, datasets_in, sources_at
from fql_trainer.data.names import MissingColumnError
from fql_trainer.data.origins import IN_MEMORY
from fql_trainer.data.rows import Log, Rows
from fql_trainer.data.settings import DatasetSettings, is_a_label_file
from fql_trainer.envs.settings import SimulatorSpec
from fql_trainer.support.errors import UserError
from fql_trainer.support.plurals import amount


def read_paths(paths: Sequence[Path], settings: DatasetSettings, ogbench_task: SimulatorSpec | None) -> list[Log]:
    """With `dataset.weights` and a single folder or glob, each of its entries counts as a listed dataset."""
    if settings.weights and len(paths) == 1 < len(settings.weights):
        paths = datasets_in(paths[0]) or paths
    _require_a_weight_each(settings, [str(path) for path in paths])

    def read(source: Source, keys: DatasetSettings) -> Rows:
        if ogbench_task and not source.files and ogbench.claims(source.path):
            return replace(ogbench.read(source.path, ogbench_task, keys), files=[source.path])
        return formats.read(source, keys)

    is_a_log = functools.partial(formats.looks_like_a_log, settings=settings)
    listed = [sources_at(path, is_a_log) for path in paths]
    _require_labels_for_each(settings, [len(sources) for sources in listed])
    if sum(map(len, listed)) == 1:
        return [Log(str(paths[0]), read(listed[0][0], settings.for_dataset(0)))]
    has_tables = any(formats.is_a_table(source) for sources in listed for source in sources)
    logs, lacks = [], []
    for number, sources in enumerate(listed):
        found, others = [], []
        for source in sources:
            keys = settings.for_arrays() if has_tables and not formats.is_a_table(source) else settings
            keys = keys.for_dataset(number)
            try:
                rows, lacking = _with_the_keys_that_fit(functools.partial(read, source), keys)
            except MissingColumnError as error:
                if not source.files or is_a_log(source):
                    raise
                others.append((source, error))
            else:
                if formats.is_a_table(source):
                    rows = rows.with_warnings(*_about_other_names(rows, lacking))
                found.append(Log(str(paths[number]) if len(sources) == 1 else _name(source), rows, number))
                lacks.append(lacking)
        if not found:
            raise others[0][1]
        found = _without_copies(found)
        if names := [file.name for source, _ in others for file in source.files]:
            found[0] = found[0]._replace(rows=found[0].rows.with_warnings(about_other_files(names)))
        logs += found
    _require_each_key_used(lacks)
    return logs


def read_in_memory(data: Any, settings: DatasetSettings) -> list[Log]:
    """A list of dicts is one dataset's episodes or steps, unless `dataset.weights` has a number for each."""
    is_a_list = isinstance(data, list | tuple) and len(data) > 0
    are_datasets = is_a_list and any(hasattr(item, "__arrow_c_stream__") or _is_a_list_of_dicts(item) for item in data)
    if not (are_datasets or (is_a_list and len(data) == len(settings.weights or ()))):
        _require_a_weight_each(settings, ["data"])
        _require_labels_for_each(settings, [1])
        return [Log(IN_MEMORY, memory.read(data, settings.for_dataset(0)))]
    _require_labels_for_each(settings, [1] * len(data))
    _require_a_weight_each(settings, names := [f"data[{number}]" for number in range(len(data))])
    readers = (functools.partial(memory.read, item, name=name) for item, name in zip(data, names, strict=True))
    rows, lacks = zip(*map(_with_the_keys_that_fit, readers, map(settings.for_dataset, range(len(data)))), strict=True)
    _require_each_key_used(lacks)
    return list(map(Log, names, rows, range(len(names))))


def _is_a_list_of_dicts(item: Any) -> bool:
    return isinstance(item, list) and len(item) > 0 and isinstance(item[0], Mapping)


def _name(source: Source) -> str:
    first, *others = source.files or [source.path]
    return f"{first} and {amount(len(others), 'more file')}" if others else str(first)


def _without_copies(logs: Sequence[Log]) -> list[Log]:
    """A folder may hold the same steps in two formats. The copy that names its columns is kept."""
    kept: list[Log] = []
    for log in logs:
        twin = next((number for number, other in enumerate(kept) if _same_steps(log.rows, other.rows)), None)
        if twin is None:
            kept.append(log)
        else:
            best, copy = (log, kept[twin]) if log.rows.declared.observation_keys else (kept[twin], log)
            kept[twin] = best._replace(rows=best.rows.with_notes(f"The same steps in {copy.name} are left out."))
    return kept


def _same_steps(first: Rows, second: Rows) -> bool:
    pairs = (first.actions, second.actions), (first.observations, second.observations), (first.rewards, second.rewards)
    return not first.cameras and all(a.shape == b.shape and np.allclose(a, b, equal_nan=True) for a, b in pairs)


def _about_other_names(rows: Rows, lacking: Collection[str]) -> Iterator[str]:
    for key in set(lacking) - {"intervention"} if rows.unread else ():
        yield (
            f"It has no column that dataset.columns.{key} names, so it is read as if that key were not set. If one "
            f"of {', '.join(rows.unread[:10])} is meant, give it the same name as in the other datasets."
        )


def _with_the_keys_that_fit(
    read: Callable[[DatasetSettings], Rows], settings: DatasetSettings
) -> tuple[Rows, dict[str, UserError]]:
    """A key under `dataset.columns` may be meant for another dataset. Those that name nothing here are returned."""
    lacking: dict[str, UserError] = {}
    while True:
        try:
            return read(settings.with_columns(**dict.fromkeys(lacking))), lacking
        except MissingColumnError as error:
            if error.key is None or error.key in lacking:
                raise next(iter(lacking.values()), error) from None
            lacking[error.key] = error


def _require_each_key_used(lacks: Sequence[Mapping[str, UserError]]) -> None:
    for key, error in lacks[0].items():
        if all(key in lacking for lacking in lacks):
            raise error


def _require_a_weight_each(settings: DatasetSettings, names: Sequence[str]) -> None:
    if settings.weights is not None and len(settings.weights) != len(names):
        raise UserError(
            f"dataset.weights has {amount(len(settings.weights), 'number')}, for {amount(len(names), 'dataset')}: "
            f"{', '.join(names[:20])}. Give one for each, and list the datasets as dataset.path=[A,B]."
        )


def _require_labels_for_each(settings: DatasetSettings, counts: Sequence[int]) -> None:
    """`counts` says how many datasets each listed entry stands for. All of them may number their episodes alike."""
    given = settings.success if isinstance(settings.success, list) else [settings.success]
    counts = counts if isinstance(settings.success, list) else [sum(counts)]
    if len(given) != len(counts) or any(is_a_label_file(each) and n > 1 for each, n in zip(given, counts, strict=True)):
        raise UserError(
            f"There are {amount(sum(counts), 'dataset')}, and a table of labels belongs to one. List them in "
            "dataset.path, and give each its own entry, as in dataset.success=[true,labels.csv]."
        )
