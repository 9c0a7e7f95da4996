"""What the user says about how actions are chosen: their dither, their propensity, and how fast they may move."""

import numpy as np

from fql_trainer.data.extras import DITHER, PROPENSITY
from fql_trainer.data.names import bare, without_its_unit
from fql_trainer.data.rows import Rows
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.specs import ActionSpec, Joints
from fql_trainer.support.errors import UserError, did_you_mean
from fql_trainer.support.keys import plain


def action_names(action: ActionSpec, joints: Joints) -> list[str]:
    """A name for each number of an action, as messages have it."""
    if len(joints.action) == action.stored_size and all(joints.action):
        return list(joints.action)
    if action.keys and action.stored_size == sum(action.keys.values()):
        return action.columns
    return [f"action {column}" for column in action.columns] if action.stored_size > 1 else ["action"]


def action_places(key: str, name: str, action: ActionSpec, joints: Joints) -> list[int]:
    """The numbers of an action that `name` stands for: one column or joint, or all of a vector."""
    names = action_names(action, joints)
    vectors = [
        vector for vector, width in (action.keys or {"action": action.stored_size}).items() for _ in range(width)
    ]
    for spellings in (names, action.columns, vectors):
        if places := [
            at for at, other in enumerate(spellings[: len(names)]) if plain(name) in (plain(other), bare(other))
        ]:
            return places
    raise UserError(
        f"{key} names {name}, which is no action.{did_you_mean(name, map(without_its_unit, names))} The actions are "
        f"{', '.join(names[:40])}."
    )


def change_limits(settings: DatasetSettings, action: ActionSpec, joints: Joints) -> dict[int, float]:
    """`dataset.max_change`, by the place in an action."""
    limits = {
        at: limit
        for name, limit in (settings.max_change or {}).items()
        for at in action_places("dataset.max_change", name, action, joints)
    }
    if limits and action.discrete:
        raise UserError(
            "dataset.max_change needs actions that have an order, and a discrete action has none. If its values are "
            "levels, set dataset.actions=mixed and use algo=fql."
        )
    for at in limits.keys() & action.levels.keys():
        levels = action.levels[at]
        if not levels.ordered or limits[at] < np.diff(levels.values).max(initial=0):
            values = ", ".join(levels.labels or [f"{value:g}" for value in levels.values[:10]])
            raise UserError(
                f"{action_names(action, joints)[at]} takes only the values {values}, and could not move from each to "
                "the next within dataset.max_change. Raise that limit, or leave it out."
            )
    return dict(sorted(limits.items()))


def dithers(rows: Rows, action: ActionSpec) -> dict[int, np.ndarray]:
    """Each row's dither, by the place in an action."""
    found: dict[int, np.ndarray] = {}
    for key, (numbers, labels) in rows.extras.items():
        if key.startswith(DITHER):
            name = key.removeprefix(DITHER)
            places = action_places("dataset.columns.dither", name, action, rows.declared.joints)
            if (
                action.discrete
                or rows.agents > 1
                or any(at in action.levels and action.levels[at].labels for at in places)
            ):
                raise UserError(
                    f"A dither is a number that is added to one agent's action, and none can be added to {name}. For a "
                    "discrete action, name its probability in dataset.columns.propensity."
                )
            if labels or numbers.shape[1] != len(places):
                raise UserError(
                    f"The dither of {name} must have one number for each of that action's. Correct its column."
                )
            found |= dict(zip(places, np.nan_to_num(numbers).T, strict=True))
    return found


def propensities(rows: Rows, action: ActionSpec, index: np.ndarray) -> np.ndarray | None:
    """For the transitions in `index`, the probability with which the logged action was chosen, if the log has it."""
    if PROPENSITY not in rows.extras:
        return None
    numbers, labels = rows.extras[PROPENSITY]
    if rows.agents > 1 or not (action.discrete or len(action.levels) == action.size):
        raise UserError(
            "dataset.columns.propensity is for one agent's discrete actions. For a continuous action, name its random "
            "part in dataset.columns.dither."
        )
    numbers = numbers[index]
    if action.discrete and numbers.shape[1] == action.size:  # it has the probability of every choice
        chosen = rows.actions[index].argmax(1) if rows.actions.shape[1] > 1 else rows.actions[index, 0] - action.start
        numbers = numbers[np.arange(len(index)), chosen.astype(int), None]
    if labels or numbers.shape[1] > 1 or not ((numbers > 0) & (numbers <= 1 + 1e-6)).all():
        raise UserError(
            "dataset.columns.propensity must hold the probability of each logged action, above 0 and at most 1. "
            "Convert any logarithms or percentages."
        )
    return np.asarray(numbers[:, 0], float)
