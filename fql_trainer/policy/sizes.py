"""A spec as plain numbers and names: what a policy's file stores, and what `Policy.sizes` and `Policy.names` give."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np

from fql_trainer.data.names import switches_off_or_on
from fql_trainer.errors import UserError
from fql_trainer.schema import Settings
from fql_trainer.specs import (
    NO_HISTORY,
    ActionSpec,
    Category,
    Clock,
    History,
    Image,
    Levels,
    ObservationPart,
    ObservationSpec,
    TaskSpec,
    Vector,
)


@dataclass(frozen=True)
class Sizes:
    """Both sizes are one agent's. `action_size` is a vector's width, or the number of choices if `discrete`."""

    observation_size: int
    action_size: int
    discrete: bool = False
    agents: int = 1
    #: The width of a team's global state, or 0 if there is none.
    state_size: int = 0

    @classmethod
    def of(cls, spec: TaskSpec) -> Self:
        return cls(spec.observation.size, spec.action.size, spec.action.discrete, spec.agents, spec.state_size)

    @property
    def team(self) -> tuple[int, ...]:
        return to_spec(self, Names()).team

    def __str__(self) -> str:
        return str(to_spec(self, Names()))


@dataclass(frozen=True)
class Names:
    """What the user calls the numbers that a policy takes and gives. Each may be empty."""

    #: A dict's keys or a table's columns, with their widths, in the order they are joined in.
    observation_keys: dict[str, int] = field(default_factory=dict)
    action_keys: dict[str, int] = field(default_factory=dict)
    #: The text that stands for each choice.
    action_labels: list[str] = field(default_factory=list)
    #: As `ObservationSpec.prefix`.
    observation_prefix: str | None = None

    @classmethod
    def of(cls, spec: TaskSpec) -> Self:
        return cls(spec.observation.keys, spec.action.keys, spec.action.labels, spec.observation.prefix)


class Parts(Settings):
    """All that a spec says beyond its `Sizes` and `Names`. Each part is under the position of its first number."""

    matrices: dict[int, Vector] = {}  # noqa: RUF012
    categories: dict[int, Category] = {}  # noqa: RUF012
    clocks: dict[int, Clock] = {}  # noqa: RUF012
    holds: bool = False
    decimal: Literal[".", ","] | None = None
    history: History = NO_HISTORY
    levels: dict[int, Levels] = {}  # noqa: RUF012
    first_choice: int = 0
    images: tuple[Image, ...] = ()

    @classmethod
    def of(cls, spec: TaskSpec) -> Self:
        special = spec.observation.special.items()
        return cls(
            matrices={at: part for at, part in special if isinstance(part, Vector)},
            categories={at: part for at, part in special if isinstance(part, Category)},
            clocks={at: part for at, part in special if isinstance(part, Clock)},
            holds=spec.observation.holds,
            decimal=spec.observation.decimal,  # type: ignore[arg-type]
            history=spec.history,
            levels=spec.action.levels,
            first_choice=spec.action.start,
            images=spec.observation.images,
        )


NO_PARTS = Parts()


def to_spec(
    sizes: Sizes, names: Names, bounds: tuple[np.ndarray, np.ndarray] | None = None, parts: Parts = NO_PARTS
) -> TaskSpec:
    """Without `bounds`, continuous actions lie between −1 and 1."""
    if sizes.discrete:
        action = ActionSpec.choice(sizes.action_size, names.action_labels, names.action_keys, parts.first_choice)
    else:
        low, high = bounds or (-np.ones(sizes.action_size), np.ones(sizes.action_size))
        action = ActionSpec.continuous(low, high, names.action_keys, parts.levels)
    special: dict[int, ObservationPart] = {**parts.matrices, **parts.categories, **parts.clocks}
    observation = ObservationSpec.of(
        sizes.observation_size, names.observation_keys, names.observation_prefix, special, parts.holds
    )
    observation = replace(observation, decimal=parts.decimal, images=parts.images)
    return TaskSpec(observation, action, sizes.agents, sizes.state_size, parts.history)


def require_same_parts(what: str, policy: TaskSpec, data: TaskSpec) -> None:
    """A number that stands for a label must stand for the same one in both."""
    own, other = _meanings(policy), _meanings(data)
    for (column, mine), theirs in zip(own.items(), other.values(), strict=True):
        if mine and mine != theirs:
            raise UserError(
                f"{what} has {mine} in its {column}, but this data has {theirs or 'plain numbers'} there. "
                "Use data that holds the same values, or train a new policy on this data."
            )


def require_same_joints(what: str, policy: TaskSpec, data: TaskSpec) -> None:
    """Joints may have been renamed, but a name that both have must be in the same place."""
    for kind in ("observation", "action"):
        own, other = getattr(policy.joints, kind), getattr(data.joints, kind)
        if any(mine != theirs and mine and mine in other for mine, theirs in zip(own, other, strict=False)):
            raise UserError(
                f"{what} has {', '.join(filter(None, own))} in its {kind}, but this data has them in the order "
                f"{', '.join(filter(None, other))}. Save the data in the first order, or train a new policy on it."
            )


def require_same_images(what: str, policy: TaskSpec, data: TaskSpec) -> None:
    for own, other in zip(policy.observation.images, data.observation.images, strict=True):
        if own.name and other.name and own.name != other.name:
            raise UserError(
                f"{what} has the camera {own.name} where this data has {other.name}. List the same ones in the same "
                "order in dataset.columns.observation."
            )
        if own.resized != other.resized:
            height, width = own.resized or own.shape[:2]
            raise UserError(f"{what} saw frames of {height} × {width}. Set dataset.image_size=[{height},{width}].")


def _meanings(spec: TaskSpec) -> dict[str, str]:
    """For each column, what its numbers stand for. It is empty where they are quantities."""

    def meaning(part: Category | Clock | Levels | None) -> str:
        if isinstance(part, Clock):
            return f"the time of {part.period}"
        if isinstance(part, Category):
            return f"the values {', '.join(part.labels) or f'{part.start} to {part.start + part.count - 1}'}"
        if part is None or (part.ordered and (not part.labels or switches_off_or_on(part.labels))):
            return ""
        return f"the values {', '.join(part.labels) or f'{part.values[0]:g} to {part.values[-1]:g}'}"

    encoded, levels = spec.observation.encoded, spec.action.levels
    meanings = {f"observation {name}": meaning(encoded.get(at)) for at, name in enumerate(spec.observation.columns)}
    if spec.action.discrete:
        return meanings | {"action": f"choices that start at {spec.action.start}"}
    return meanings | {f"action {name}": meaning(levels.get(at)) for at, name in enumerate(spec.action.columns)}
