"""What kind of actions a dataset holds: one choice, or a vector of continuous numbers and levels."""

from dataclasses import dataclass

import numpy as np

from fql_trainer.data.levels import guess_levels, looks_one_hot
from fql_trainer.data.names import switches_off_or_on
from fql_trainer.data.rows import Rows
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.envs.spaces import Spaces
from fql_trainer.specs import ActionSpec, Levels
from fql_trainer.support.errors import UserError

#: More choices than this are hardly labels, and a network needs an output for each.
MOST_CHOICES = 100_000


@dataclass(frozen=True)
class Actions:
    """A choice is held as a vector of one number."""

    values: np.ndarray
    spec: ActionSpec

    @property
    def discrete(self) -> bool:
        return self.spec.discrete

    @property
    def size(self) -> int:
        return self.spec.size

    @property
    def low(self) -> np.ndarray:
        return self.spec.bounds[0]

    @property
    def high(self) -> np.ndarray:
        return self.spec.bounds[1]


def read_actions(name: str, rows: Rows, settings: DatasetSettings, spaces: Spaces | None) -> Actions:
    """What the settings say wins over the simulator and the file, and the values are the last resort."""
    values, simulators = rows.actions, spaces.spec.action if spaces else None
    words = [part.labels for part in rows.declared.action_levels.values() if not switches_off_or_on(part.labels)]
    if settings.actions == "continuous" and (rows.declared.action_labels or words):
        label = (rows.declared.action_labels or words[0])[0]
        raise UserError(
            f"{name}: the actions are text, such as {label!r}, so they cannot be continuous. Set "
            "dataset.actions=mixed, or leave dataset.actions out."
        )
    if settings.actions != "auto":
        discrete = settings.actions == "discrete"
    elif settings.num_actions is not None or rows.declared.action_labels:
        discrete = True
    elif simulators is not None and simulators.levels:
        discrete = False
    elif rows.declared.discrete is not None:
        discrete = rows.declared.discrete
    elif simulators is not None and not simulators.discrete:
        discrete = False
    else:
        from_zero = values.min() == 0 or spaces is not None or "action_mask" in rows.current
        discrete = values.shape[-1] == 1 and from_zero and bool((values == values.round()).all())
    if discrete:
        return _choices(name, rows, settings, simulators)
    # The later one wins. Where the shapes differ, the comparison of the specs has the better message.
    stated = [spec for spec in (rows.declared.actions, simulators) if spec and spec.stored_size == values.shape[-1]]
    low, high = _bounds(name, rows, settings, [spec for spec in stated if not spec.discrete])
    levels = _levels(name, rows, settings, stated, low, high)
    return Actions(values, ActionSpec.continuous(low, high, rows.declared.action_keys, levels))


def _levels(
    name: str, rows: Rows, settings: DatasetSettings, stated: list[ActionSpec], low: np.ndarray, high: np.ndarray
) -> dict[int, Levels]:
    if settings.actions == "continuous":
        return {}
    levels, mixed = stated[-1].levels if stated else {}, settings.actions == "mixed"
    if mixed or not (stated or rows.declared.discrete is False):
        levels = guess_levels(rows, low, high, fractions=mixed) | levels
    if stated:
        for at, part in levels.items():
            if (wrong := ~np.isin(rows.actions[..., at], np.array(part.values, np.float32))).any():
                raise UserError(
                    f"{name}: action column {rows.action_columns[at]} holds {rows.actions[..., at][wrong][0]:g}, but "
                    f"its space has only the whole numbers from {part.values[0]:g} to {part.values[-1]:g}. Correct the "
                    "data, or check that its action columns are in the simulator's order."
                )
    return {**levels, **rows.declared.action_levels}


def _choices(name: str, rows: Rows, settings: DatasetSettings, simulators: ActionSpec | None) -> Actions:
    values, mask = rows.actions, rows.current.get("action_mask")
    stated = next((spec for spec in (rows.declared.actions, simulators) if spec and spec.discrete), None)
    known = mask.shape[-1] if mask is not None else stated.size if stated else None
    if values.shape[-1] > 1:
        if not looks_one_hot(values):
            raise UserError(
                f"{name}: a discrete action is one number or a one-hot vector, but these have {values.shape[-1]} "
                "columns. If each column is a discrete action of its own, set dataset.actions=mixed and use algo=fql."
            )
        known, stated = values.shape[-1] if mask is None else known, None
        values = values.argmax(-1, keepdims=True).astype(np.float32)
    if rows.declared.action_labels and (
        simulators or settings.num_actions not in (None, len(rows.declared.action_labels))
    ):
        raise UserError(
            f"{name}: the actions are the labels {', '.join(rows.declared.action_labels[:10])}, and nothing says "
            "which number each stands for. Save them as numbers, or use env=none and leave dataset.num_actions out."
        )
    known, start = settings.num_actions or known or len(rows.declared.action_labels), stated.start if stated else 0
    if stated is None and known in (0, np.ptp(values) + 1):
        start = int(values.min())
    count = known or min(int(values.max()) - start + 1, MOST_CHOICES)
    if (wrong := (values != values.round()) | (values < start) | (values >= start + count)).any():
        raise UserError(
            f"{name}: the action in row {np.argwhere(wrong)[0, 0]} is {values[wrong][0]:g}, but a discrete action is a "
            f"whole number from {start} to {start + max(count, 1) - 1}. Correct it or dataset.num_actions, or set "
            "dataset.actions=continuous."
        )
    if mask is not None and mask.shape[-1] != count:
        raise UserError(
            f"{name}: its legal-action masks have {mask.shape[-1]} choices, not {count}. Leave dataset.num_actions out."
        )
    return Actions(values, ActionSpec.choice(count, rows.declared.action_labels, rows.declared.action_keys, start))


def _bounds(
    name: str, rows: Rows, settings: DatasetSettings, stated: list[ActionSpec]
) -> tuple[np.ndarray, np.ndarray]:
    """For each column, the first finite bound among the settings, the simulator, the file and the data's own range."""
    actions = rows.actions.reshape(-1, rows.actions.shape[-1])
    low, high = actions.min(0), actions.max(0)
    for stated_low, stated_high in (spec.bounds for spec in stated):
        low = np.where(np.isfinite(stated_low), stated_low, low)
        high = np.where(np.isfinite(stated_high), stated_high, high)
    low = _given(settings.action_low, low, "dataset.action_low")
    high = _given(settings.action_high, high, "dataset.action_high")
    if settings.actions != "continuous":
        for at, levels in rows.declared.action_levels.items():
            low[at], high[at] = levels.values[0], levels.values[-1]
    if (low > high).any():
        column = int((low > high).argmax())
        raise UserError(
            f"The lower bound of action column {column} ({low[column]:g}) is above its upper bound ({high[column]:g}). "
            "Correct dataset.action_low and dataset.action_high."
        )
    # A logger that records before clipping overshoots now and then. Mostly far outside means other units.
    far_outside = ((actions < low - (high - low) / 2) | (actions > high + (high - low) / 2)).mean(0) > 0.5
    if far_outside.any() and None in (settings.action_low, settings.action_high):
        column = int(far_outside.argmax())
        raise UserError(
            f"{name}: action column {column} runs from {actions[:, column].min():g} to {actions[:, column].max():g}, "
            f"mostly far outside its bounds of {low[column]:g} to {high[column]:g}. Convert the actions to the right "
            "units. If they were logged before clipping, set dataset.action_low and dataset.action_high, and the "
            "actions will be clipped to those bounds."
        )
    return low, high


def _given(values: list[float] | None, default: np.ndarray, key: str) -> np.ndarray:
    if values is not None and len(values) not in (1, len(default)):
        raise UserError(
            f"{key} has {len(values)} numbers, but an action has {len(default)}. Give one number for all action "
            "columns, or one for each."
        )
    return np.broadcast_to(default if values is None else values, default.shape).astype(np.float32)
