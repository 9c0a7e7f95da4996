"""`dataset.limits` and `dataset.columns.external`: what the user knows about the system behind a log."""

import numpy as np

from fql_trainer.data.expressions import Expression, Values
from fql_trainer.data.names import matching
from fql_trainer.data.rows import Rows
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.specs import Clock, TaskSpec
from fql_trainer.support.plurals import amount


def external_columns(task: TaskSpec, settings: DatasetSettings) -> np.ndarray:
    """The positions in an observation that no action can change. A name may stand for one number or for a whole key."""
    spec = task.observation
    columns, keys = spec.columns, [key for key, width in spec.keys.items() for _ in range(width)]
    named = set(matching("external", settings.columns.external or [], list(dict.fromkeys([*keys, *columns]))))
    named |= {task.tasks.column} if task.tasks else set()
    clocks = {at for at, part in spec.encoded.items() if isinstance(part, Clock)}
    return np.flatnonzero([at in clocks or bool(named & {name, *keys[at : at + 1]}) for at, name in enumerate(columns)])


def logged_column(rows: Rows, has_next_row: np.ndarray, name: str, later: bool) -> Values:
    """A column that an expression reads, or its values in the next rows. A last row's own value may stand in."""
    values, labels = rows.extras[name]
    if not later or (rows.shifted and name not in rows.observed_extras):  # it has been moved up already
        return Values(values, labels)
    following = values[np.arange(len(rows)) + has_next_row]
    if name in rows.observed_extras and "observation" in rows.next:
        stored = rows.next["observation"].reshape(len(rows), -1)[:, rows.observed_extras[name]]
        following[~has_next_row] = stored[~has_next_row]
    return Values(following, labels)


def breaks_in_the_log(limit: Expression, rows: Rows, has_next_row: np.ndarray) -> np.ndarray:
    """For each row, whether its step breaks the limit."""
    holds = limit.evaluate(lambda name, later: logged_column(rows, has_next_row, name, later))
    return np.asarray(np.broadcast_to(holds, len(rows)) == 0)


def about_limits(rows: Rows, has_next_row: np.ndarray, index: np.ndarray, settings: DatasetSettings) -> list[str]:
    """A sentence for each limit, about the transitions in `index`."""
    notes = []
    for text in settings.limits:
        broken = int(breaks_in_the_log(Expression("dataset.limits", text), rows, has_next_row)[index].sum())
        notes.append(
            f"The log breaks the limit {text} in {amount(broken, 'step')}."
            if broken
            else f"The log never breaks the limit {text}."
        )
    return notes


def place_within(whole: np.ndarray, part: np.ndarray) -> slice | None:
    """The columns of `whole` that equal `part`, if there are any."""
    places = (slice(start, start + part.shape[1]) for start in range(whole.shape[1] - part.shape[1] + 1))
    return next((place for place in places if np.array_equal(whole[:, place], part.astype(whole.dtype))), None)
