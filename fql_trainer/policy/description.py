"""A task's spec as a policy's file stores it: as plain numbers and names."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from fql_trainer.specs import (
    NO_HISTORY,
    NO_JOINTS,
    ActionSpec,
    Category,
    Clock,
    History,
    Image,
    Joints,
    Levels,
    ObservationPart,
    ObservationSpec,
    Tasks,
    TaskSpec,
    Timing,
    Vector,
)
from fql_trainer.support.schema import Settings


class _Parts(Settings):
    """What formats 2 to 5 add. Each part is under the position of its first number."""

    matrices: dict[int, Vector] = {}
    categories: dict[int, Category] = {}
    clocks: dict[int, Clock] = {}
    holds: bool = False
    decimal: Literal[".", ","] | None = None
    history: History = NO_HISTORY
    levels: dict[int, Levels] = {}
    first_choice: int = 0
    images: tuple[Image, ...] = ()
    max_change: dict[int, float] = {}
    relative: dict[int, int] = {}
    widened: bool = False


class _Log(Settings):
    timing: Timing | None = None
    joints: Joints = NO_JOINTS
    tasks: Tasks | None = None
    units: dict[str, str] = {}


def describe_spec(spec: TaskSpec) -> dict[str, Any]:
    observation, action, special = spec.observation, spec.action, spec.observation.special.items()
    description = {
        "observation_size": observation.size,
        "action_size": action.size,
        "discrete": action.discrete,
        "agents": spec.agents,
        "state_size": spec.state_size,
        "observation_keys": observation.keys,
        "action_keys": action.keys,
        "action_labels": action.labels,
        "observation_prefix": observation.prefix,
    }
    parts = _Parts(
        matrices={at: part for at, part in special if isinstance(part, Vector)},
        categories={at: part for at, part in special if isinstance(part, Category)},
        clocks={at: part for at, part in special if isinstance(part, Clock)},
        holds=observation.holds,
        decimal=observation.decimal,  # type: ignore[arg-type]
        history=spec.history,
        levels=action.levels,
        first_choice=action.start,
        images=observation.images,
        max_change=dict(spec.max_change),
        relative=dict(spec.relative),
        widened=spec.widened,
    )
    log = _Log(timing=spec.timing, joints=spec.joints, tasks=spec.tasks, units=dict(observation.units))
    for name, entry in {"parts": parts, "log": log}.items():
        if values := entry.model_dump(mode="json", exclude_defaults=True):
            description[name] = values
    return description


def spec_of(description: Mapping[str, Any], low: np.ndarray, high: np.ndarray) -> TaskSpec:
    """`low` and `high` are the bounds of the actions. The first files had only the two sizes."""
    parts, log = _Parts.parse(description.get("parts", {})), _Log.parse(description.get("log", {}))
    keys = description.get("action_keys")
    if description.get("discrete"):
        labels = description.get("action_labels", ())
        action = ActionSpec.choice(description["action_size"], labels, keys, parts.first_choice)
    else:
        action = ActionSpec.continuous(low, high, keys, parts.levels)
    special: dict[int, ObservationPart] = {**parts.matrices, **parts.categories, **parts.clocks}
    names, prefix = description.get("observation_keys"), description.get("observation_prefix")
    observation = ObservationSpec.of(description["observation_size"], names, prefix, special, parts.holds)
    observation = replace(observation, decimal=parts.decimal, images=parts.images, units=log.units)
    agents, state_size = description.get("agents", 1), description.get("state_size", 0)
    spec = TaskSpec(observation, action, agents, state_size, parts.history, log.timing, log.joints, log.tasks)
    return replace(spec, max_change=parts.max_change, relative=parts.relative, widened=parts.widened)
