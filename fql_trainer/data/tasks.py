"""Several tasks in one dataset. The policy sees a row's task as the last number of its observation."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fql_trainer.data.expressions import Values
from fql_trainer.data.extras import TASK
from fql_trainer.data.labels import in_order, renumbered
from fql_trainer.data.rewriting import with_observations
from fql_trainer.data.rows import Log, Rows, with_rows
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.specs import Category, Tasks
from fql_trainer.support.errors import UserError
from fql_trainer.support.limits import MOST_CATEGORIES
from fql_trainer.support.plurals import amount


def with_tasks_named(logs: Sequence[Log], settings: DatasetSettings) -> list[Log]:
    """Each row's task becomes a label. A single task that the user has not asked about is no task at all."""
    logs = [log._replace(rows=with_labelled_tasks(log.rows)) if TASK in log.rows.extras else log for log in logs]
    names = {name.casefold() for log in logs if TASK in log.rows.extras for name in log.rows.extras[TASK].labels}
    if len(names) < 2 and not (settings.columns.task or (names and settings.kept_tasks)):
        return [log._replace(rows=_without_the_task(log.rows)) for log in logs]
    if lacking := [log.name for log in logs if TASK not in log.rows.extras]:
        raise UserError(
            f"{lacking[0]} does not say which task its episodes belong to, and the other datasets do. Add a column for "
            "it, and name that in dataset.columns.task. To hide the tasks from the policy, set that key to []."
        )
    return logs


def with_the_task_observed(rows: Rows, settings: DatasetSettings) -> Rows:
    """If only one task is left, the policy knows its name and needs no input for it."""
    if TASK not in rows.extras:
        return rows
    (codes, names), column = rows.extras[TASK], (settings.columns.task or ["task"])[0]
    if settings.keep is not None:
        used, codes = np.unique(codes, return_inverse=True)
        names = tuple(names[int(code)] for code in used)
    rows = _without_the_task(rows).with_declared(tasks=Tasks(column, names))
    if len(names) == 1:
        return rows

    def with_task(values: np.ndarray, span: slice) -> np.ndarray:
        task = codes[span].reshape(-1, *[1] * (values.ndim - 1))
        return np.concatenate([values, np.broadcast_to(task, (*values.shape[:-1], 1))], -1)

    size, declared = rows.observations.shape[-1], rows.declared
    keys = declared.observation_keys or ({"observation": size} if size else {})
    rows = with_observations(rows, with_task, settings).with_declared(
        observation_keys={**keys, column: 1},
        observation_parts={**declared.observation_parts, size: Category(len(names), names)},
        joints=replace(
            declared.joints, observation=(*declared.joints.observation, "") if declared.joints.observation else ()
        ),
    )
    listed = ", ".join(map(repr, names[:10])) + (", …" if len(names) > 10 else "")
    rows = replace(rows, longest_held=(*rows.longest_held, 0) if rows.longest_held else ())
    return rows.with_notes(f"The policy sees which of {amount(len(names), 'task')} a step belongs to: {listed}.")


def with_labelled_tasks(rows: Rows) -> Rows:
    (codes, labels), name = rows.extras[TASK], rows.sources["task"]
    if codes.shape[1] > 1:
        raise UserError(f"{name} holds {codes.shape[1]} numbers in each row, but a task is one label or one number.")
    codes = with_rows(codes, rows.final, codes[np.roll(rows.final, -1)]).astype(np.float32)
    if not labels:
        numbers = np.unique(codes[~np.isnan(codes)])
        labels = tuple(f"{number:.9g}" for number in numbers)
        codes = np.where(np.isnan(codes), codes, np.searchsorted(numbers, codes)).astype(np.float32)
    if len(labels) > MOST_CATEGORIES:
        raise UserError(
            f"{name} holds {len(labels):,} different tasks, and the limit is {MOST_CATEGORIES:,}. Group them, or set "
            "dataset.columns.task=[]."
        )
    counts = np.bincount(codes[~np.isnan(codes)].astype(int), minlength=len(labels))
    names, numbers = in_order(labels, counts.tolist())
    return replace(rows, extras={**rows.extras, TASK: Values(renumbered(codes, numbers), names)})


def _without_the_task(rows: Rows) -> Rows:
    return replace(rows, extras={name: values for name, values in rows.extras.items() if name != TASK})
