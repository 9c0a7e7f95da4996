"""A newer log in the terms of a trained policy. It may lack some labels, which must not renumber the others."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fql_trainer.data.expressions import Values
from fql_trainer.data.extras import TASK
from fql_trainer.data.labels import folded
from fql_trainer.data.mixtures.labels import recoded, with_category_recoded
from fql_trainer.data.names import switches_off_or_on
from fql_trainer.data.rows import Log
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.data.tasks import with_labelled_tasks
from fql_trainer.specs import Category, TaskSpec
from fql_trainer.support.errors import UserError


def with_the_labels_of(policy: TaskSpec, log: Log, settings: DatasetSettings) -> Log:
    """Columns that do not match the policy's are left for the comparison of the specs to name."""
    declared, parts = log.rows.declared, dict(log.rows.declared.observation_parts)
    for at, wanted in policy.observation.encoded.items():
        found = parts.get(at)
        if isinstance(wanted, Category) and isinstance(found, Category) and found.labels and wanted.labels:
            numbers = places_among(wanted.labels, found.labels, log.rows.observation_columns[at])
            log, parts[at] = with_category_recoded(log, at, numbers, settings), wanted
        elif (
            isinstance(wanted, Category) and found is None and (not wanted.labels or switches_off_or_on(wanted.labels))
        ):
            parts[at] = wanted
    rows, levels = log.rows.with_declared(observation_parts=parts), dict(declared.action_levels)
    for at, own in declared.action_levels.items():
        known = policy.action.levels.get(at)
        labels = policy.action.labels or (known.labels if known else ())
        if labels and not (switches_off_or_on(labels) and switches_off_or_on(own.labels)):
            numbers = places_among(labels, own.labels, rows.action_columns[at])
            rows = replace(rows, actions=recoded(rows.actions, at, numbers))
        levels[at] = known or own
    if policy.tasks and TASK in rows.extras:
        codes, names = with_labelled_tasks(rows).extras[TASK]
        codes = recoded(codes, 0, places_among(policy.tasks.names, names, policy.tasks.column))
        rows = replace(rows, extras={**rows.extras, TASK: Values(codes, policy.tasks.names)})
    choices = policy.action.labels if declared.action_labels else ()
    return log._replace(rows=rows.with_declared(action_levels=levels, action_labels=choices))


def places_among(known: Sequence[str], labels: Sequence[str], column: str) -> np.ndarray:
    places = {folded(label): place for place, label in enumerate(known)}
    if unknown := [label for label in labels if folded(label) not in places]:
        raise UserError(
            f"The column {column} holds {unknown[0]!r}, but the policy knows only {', '.join(map(repr, known[:20]))}. "
            "Remove those rows, or train a new policy on this log."
        )
    return np.array([places[folded(label)] for label in labels], float)
