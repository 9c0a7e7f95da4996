"""What kind of actions a dataset holds, and their bounds."""

import numpy as np

from fql_trainer.data.rows import Rows
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.envs.make import Spaces
from fql_trainer.errors import UserError


def require_continuous(name: str, rows: Rows, settings: DatasetSettings, simulated: bool) -> None:
    actions = rows.actions
    if settings.actions != "auto":
        discrete = settings.actions == "discrete"
    elif rows.discrete is not None:
        discrete = rows.discrete
    else:
        whole_from_zero = actions.shape[1] == 1 and actions.min() == 0 and bool((actions == actions.round()).all())
        discrete = whole_from_zero and not simulated
    if discrete:
        raise UserError(
            f"{name} has discrete actions, but this algorithm needs continuous ones. "
            "If the numbers are quantities and not labels, set dataset.actions=continuous."
        )


def action_bounds(
    name: str, rows: Rows, settings: DatasetSettings, spaces: Spaces | None
) -> tuple[np.ndarray, np.ndarray]:
    """For each column, the first finite bound among the settings, the simulator, the file and the data's own range."""
    actions = rows.actions
    low, high = actions.min(0), actions.max(0)
    for source in (rows, spaces):
        if source is not None and source.action_low is not None and source.action_high is not None:
            low = np.where(np.isfinite(source.action_low), source.action_low, low)
            high = np.where(np.isfinite(source.action_high), source.action_high, high)
    low = _given(settings.action_low, low, "dataset.action_low")
    high = _given(settings.action_high, high, "dataset.action_high")
    if (low > high).any():
        column = int((low > high).argmax())
        raise UserError(
            f"The lower bound of action column {column} ({low[column]:g}) is above its upper bound ({high[column]:g}). "
            "Correct dataset.action_low and dataset.action_high."
        )
    # A logger that records before clipping overshoots now and then. Mostly far outside means other units.
    far_outside = ((actions < low - (high - low) / 2) | (actions > high + (high - low) / 2)).mean(0) > 0.5
    if far_outside.any():
        column = int(far_outside.argmax())
        raise UserError(
            f"{name}: action column {column} runs from {actions[:, column].min():g} to {actions[:, column].max():g}, "
            f"mostly far outside its bounds of {low[column]:g} to {high[column]:g}. Convert the actions to the "
            "simulator's units, or use env=none, or correct dataset.action_low and dataset.action_high."
        )
    return low, high


def _given(values: list[float] | None, default: np.ndarray, key: str) -> np.ndarray:
    if values is not None and len(values) not in (1, len(default)):
        raise UserError(
            f"{key} has {len(values)} numbers, but an action has {len(default)}. Give one, or one for each."
        )
    return np.broadcast_to(default if values is None else values, default.shape).astype(np.float32)
