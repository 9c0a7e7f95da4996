"""What keeps a policy's actions safe: a limit on how fast they move, and a fallback for steps that it cannot judge.

As in `acting.py`, nothing here branches on a row's values.
"""

import enum
import math
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from fql_trainer.policy.acting import State, Step, hold, with_last_action
from fql_trainer.preprocessing.levels import nearest
from fql_trainer.preprocessing.parts import VECTOR, Parts
from fql_trainer.preprocessing.preprocessor import Preprocessor
from fql_trainer.specs import TaskSpec
from fql_trainer.support.limits import LARGEST

if TYPE_CHECKING:
    from fql_trainer.policy.policy import Policy

#: The fallback keeps control until this many steps in a row were familiar, or a whole history if that is longer.
PATIENCE = 5
#: Continuous actions then move from the fallback's to the policy's over this many steps.
RAMP = 4


class Reason(enum.IntEnum):
    """Why an action is not simply the policy's. With the first three, it is the fallback's."""

    NONE = 0
    INVALID_SENSOR = 1
    UNFAMILIAR = 2
    WAITING = 3
    TAKING_OVER = 4


REASONS = [reason.name.lower().replace("_", " ") if reason else "" for reason in Reason]


def is_fallback(reason: Tensor) -> Tensor:
    return (reason > Reason.NONE) & (reason < Reason.TAKING_OVER)


def patience_of(task: TaskSpec) -> int:
    return max(PATIENCE, task.history.steps)


def limiting_changes(inner: Step, task: TaskSpec) -> Step:
    """`applied` holds the action of the step before, and for each of its numbers a 1 once there has been one."""

    def step(observation: Parts, noise: Tensor, state: State, mask: Tensor | None) -> tuple[Tensor, State]:
        wanted, state = inner(observation, noise, state, mask)
        action = within_max_change(wanted.float(), state.get("applied"), task)
        return action.to(wanted.dtype), {**state, "applied": torch.cat([action, torch.ones_like(action)], -1)}

    return step


def within_max_change(action: Tensor, applied: Tensor | None, task: TaskSpec) -> Tensor:
    """The nearest action that the limits allow.

    >>> from dataclasses import replace
    >>> task = replace(TaskSpec.flat(1, 2), max_change={0: 0.25})
    >>> within_max_change(torch.tensor([1.0, 1.0]), torch.tensor([0.0, 0.0, 1.0, 1.0]), task).round(decimals=4)
    tensor([0.2500, 1.0000])
    """
    if applied is None or not task.max_change:
        return action
    before, known = applied.chunk(2, -1)
    columns, (low, high) = list(action.unbind(-1)), task.action.bounds
    for at, limit in task.max_change.items():
        wanted, last, levels = columns[at], before[..., at], task.action.levels.get(at)
        if levels is None:
            limit -= min(limit / 2, 2.4e-7 * float(max(-low[at], high[at], limit)))  # what float32 may round up
            columns[at] = wanted.clamp(last - limit, last + limit)
        elif levels.values == tuple(range(int(low[at]), int(high[at]) + 1)):
            columns[at] = wanted.clamp(last - math.floor(limit), last + math.floor(limit))
        else:
            columns[at] = last
            for value in levels.values:
                is_nearer = (value - wanted).abs() < (columns[at] - wanted).abs()
                columns[at] = torch.where(is_nearer & ((value - last).abs() <= limit * (1 + 1e-6)), value, columns[at])
    return torch.where(known > 0, torch.stack(columns, -1), action)


def supervised_step(
    policy: "Policy",
    observation: Parts,
    noise: Tensor,
    state: State,
    mask: Tensor | None,
    fallback: Tensor,
    **options: Any,
) -> tuple[Tensor, State, Tensor]:
    """`Policy.step`, with the `fallback`'s action wherever the policy's cannot be trusted. It also gives the `Reason`.

    It adds two entries to the state. `sensors` has each reading's last value and its age, as `hold` gives them, which
    shows a sensor that has died. `wait` counts down the steps until the policy has full control again: first those that
    stay with the fallback, and then the last `RAMP`, in which the two actions are blended.
    """
    scaling, spec, vector = policy.scaling, policy.spec, observation[VECTOR]
    readings = torch.where(vector.abs() <= LARGEST, vector, torch.nan)
    filled, sensors = hold(readings, state.get("sensors"), scaling.ranges)
    invalid = (filled if spec.observation.holds else readings).isnan().any(-1) | scaling.has_dead_sensor(sensors)
    invalid = invalid | (vector.abs() > LARGEST).any(-1)
    seen = readings if spec.observation.holds else torch.where(filled.isnan(), scaling.usual_observation(), filled)
    proposal, after = policy.step({**observation, VECTOR: seen}, noise, state, mask, **options)
    wanted = (proposal[..., None] if spec.action.discrete else proposal).float()
    unfamiliar = scaling.unfamiliar(filled, wanted) if scaling.coverage is not None else torch.zeros_like(invalid)

    earlier = state["wait"][..., 0] if "wait" in state else torch.zeros_like(invalid).float()
    wait = torch.where(invalid | unfamiliar, patience_of(spec) + RAMP, (earlier - 1).clamp(min=0))
    reason = torch.where(wait > RAMP, Reason.WAITING.value, torch.where(wait > 0, Reason.TAKING_OVER.value, 0))
    reason = torch.where(invalid, Reason.INVALID_SENSOR.value, torch.where(unfamiliar, Reason.UNFAMILIAR.value, reason))
    fallback = _allowed(torch.where(fallback.isfinite(), fallback, wanted), scaling)
    blend = list((wanted + (fallback - wanted) * wait[..., None] / (RAMP + 1)).unbind(-1))
    for at in [0] if spec.action.discrete else spec.action.levels:  # nothing lies between two of their values
        blend[at] = wanted[..., at]
    action = torch.where(is_fallback(reason)[..., None], fallback, torch.stack(blend, -1))
    action = within_max_change(action, state.get("applied"), spec)

    after = with_last_action(after, action) | {"sensors": sensors, "wait": wait[..., None]}
    if "queue" in after:  # the rest of a chunk was planned for other actions than those that are taken
        after["queue"] = torch.where(wait[..., None] > 0, 0.0, after["queue"])
    return (action[..., 0] if spec.action.discrete else action).to(proposal.dtype), after, reason


def _allowed(action: Tensor, scaling: Preprocessor) -> Tensor:
    """The nearest action within the bounds, and on any levels."""
    columns, spec = list(action.clamp(scaling.action_low, scaling.action_high).unbind(-1)), scaling.spec.action
    for at, levels in spec.levels.items():
        columns[at] = nearest(columns[at], levels.values)
    return torch.stack(columns, -1).round() if spec.discrete else torch.stack(columns, -1)
