"""Giving the same label the same number in several datasets, whose columns are in one order already."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fql_trainer.data.expressions import Values
from fql_trainer.data.extras import EPISODE, YES_OR_NO
from fql_trainer.data.labels import folded, in_order, renumbered
from fql_trainer.data.mixtures.matching import mismatch
from fql_trainer.data.names import switches_off_or_on
from fql_trainer.data.rewriting import with_observations
from fql_trainer.data.rows import Log
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.specs import Category, Levels


def with_common_labels(logs: list[Log], settings: DatasetSettings) -> list[Log]:
    return _with_common_extras(_with_common_actions(_with_common_categories(logs, settings)))


def _common_labels(
    logs: Sequence[Log], each: Sequence[Sequence[str]], name: str
) -> tuple[tuple[str, ...], list[np.ndarray]]:
    """The labels of all logs, and for each log the new numbers of its own. A switch may be logged as 0 and 1."""
    texts = [labels for labels in each if labels]
    if all(map(switches_off_or_on, texts)):
        return tuple(texts[0]), [np.zeros(0)] * len(logs)
    if len(texts) < len(logs):
        labelled, plain_log = (
            next(log for log, labels in zip(logs, each, strict=True) if bool(labels) == has) for has in (True, False)
        )
        raise mismatch(
            labelled, plain_log, f"the column {name}", f"text such as {texts[0][0]!r}", "numbers or a switch"
        )
    counts = Counter(label for labels in each for label in labels)
    common = in_order(list(counts), list(counts.values()))[0]
    places = {folded(label): place for place, label in enumerate(common)}
    return common, [np.array([places[folded(label)] for label in labels], float) for labels in each]


def recoded(values: np.ndarray, at: int, numbers: np.ndarray) -> np.ndarray:
    if np.array_equal(numbers, np.arange(len(numbers))):
        return values
    changed = values.copy()
    changed[..., at] = renumbered(values[..., at], numbers)
    return changed


def with_category_recoded(log: Log, at: int, numbers: np.ndarray, settings: DatasetSettings) -> Log:
    if np.array_equal(numbers, np.arange(len(numbers))):
        return log
    return log._replace(rows=with_observations(log.rows, lambda values, span: recoded(values, at, numbers), settings))


def _with_common_categories(logs: list[Log], settings: DatasetSettings) -> list[Log]:
    common = {at: part for log in reversed(logs) for at, part in log.rows.declared.observation_parts.items()}
    for at, part in common.items():
        parts = [log.rows.declared.observation_parts.get(at) for log in logs]
        if any(each := [other.labels if isinstance(other, Category) else () for other in parts]):
            labels, numbers = _common_labels(logs, each, logs[0].rows.observation_columns[at])
            common[at] = Category(len(labels), labels)
            logs = [with_category_recoded(log, at, new, settings) for log, new in zip(logs, numbers, strict=True)]
        elif isinstance(part, Category):  # a space's, which counts its values from `start`
            spaces = [other for other in parts if isinstance(other, Category)]
            start = min(other.start for other in spaces)
            common[at] = Category(max(other.start + other.count for other in spaces) - start, start=start)
    return [log._replace(rows=log.rows.with_declared(observation_parts=common)) for log in logs]


def _with_common_actions(logs: list[Log]) -> list[Log]:
    common = {}
    for at in sorted({at for log in logs for at in log.rows.declared.action_levels}):
        each = [levels.labels if (levels := log.rows.declared.action_levels.get(at)) else () for log in logs]
        labels, numbers = _common_labels(logs, each, logs[0].rows.action_columns[at])
        common[at] = Levels(tuple(map(float, range(len(labels)))), labels, ordered=len(labels) < 3)
        logs = [
            log._replace(rows=replace(log.rows, actions=recoded(log.rows.actions, at, new)))
            for log, new in zip(logs, numbers, strict=True)
        ]
    choices = common[0].labels if any(log.rows.declared.action_labels for log in logs) else ()
    return [log._replace(rows=log.rows.with_declared(action_levels=common, action_labels=choices)) for log in logs]


def _with_common_extras(logs: list[Log]) -> list[Log]:
    """Each log's success is worked out by itself, so it needs no common labels."""
    for name in set.intersection(*(set(log.rows.extras) for log in logs)) - {*YES_OR_NO, EPISODE}:
        if any(each := [log.rows.extras[name].labels for log in logs]):
            labels, numbers = _common_labels(logs, each, name)
            values_of_each = [
                Values(recoded(log.rows.extras[name].numbers, 0, new), labels)
                for log, new in zip(logs, numbers, strict=True)
            ]
            logs = [
                log._replace(rows=replace(log.rows, extras={**log.rows.extras, name: values}))
                for log, values in zip(logs, values_of_each, strict=True)
            ]
    return logs
