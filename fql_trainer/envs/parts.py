"""Gymnasium's spaces as the parts of a spec."""

import math
from collections.abc import Iterator, Sequence

import gymnasium as gym
import numpy as np

from fql_trainer.specs import ActionSpec, Category, Levels, ObservationPart, Vector
from fql_trainer.support.keys import natural
from fql_trainer.support.limits import MOST_CATEGORIES

#: An action with more values than this is taken to be a quantity, and gets one output in place of one for each value.
MOST_UNORDERED = 32
NUMERIC = (gym.spaces.Box, gym.spaces.Discrete, gym.spaces.MultiDiscrete, gym.spaces.MultiBinary)


def leaves(space: gym.Space) -> dict[str, gym.Space]:
    """The spaces inside a Dict or a Tuple, in natural order. A nested key is `a/b`, and a plain space's is empty."""

    def walk(space: gym.Space, prefix: str) -> Iterator[tuple[str, gym.Space]]:
        if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
            for key, inner in space.items() if isinstance(space, gym.spaces.Dict) else enumerate(space):
                yield from walk(inner, f"{prefix}{key}/")
        else:
            yield prefix.removesuffix("/"), space

    return dict(sorted(walk(space, ""), key=lambda item: natural(item[0])))


def width(space: gym.Space) -> int:
    return math.prod(space.shape or ())


def observation_parts(spaces: Sequence[gym.Space]) -> dict[int, ObservationPart]:
    """The categories and matrices among those spaces once they are joined, by position."""
    parts: dict[int, ObservationPart] = {}
    position = 0
    for space in spaces:
        if isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
            ranges = enumerate(_ranges(space), position)
            parts |= {
                at: Category(len(values), start=values[0]) for at, values in ranges if len(values) <= MOST_CATEGORIES
            }
        elif len(space.shape or ()) > 1:
            parts[position] = Vector(width(space), shape=tuple(space.shape or ()))
        position += width(space)
    return parts


def action_spec(space: gym.Space) -> ActionSpec | None:
    """None for a space that is not made of numbers."""
    if isinstance(space, gym.spaces.Discrete):
        return ActionSpec.choice(int(space.n), start=int(space.start))
    inner = leaves(space)
    if not inner or not all(isinstance(leaf, NUMERIC) for leaf in inner.values()):
        return None
    low: list[np.ndarray] = []
    high: list[np.ndarray] = []
    levels = {}
    for leaf in inner.values():
        if isinstance(leaf, gym.spaces.Box):
            low, high = [*low, leaf.low.ravel()], [*high, leaf.high.ravel()]
            continue
        for values in _ranges(leaf):
            if len(values) <= MOST_CATEGORIES:
                ordered = not 2 < len(values) <= MOST_UNORDERED
                levels[sum(map(len, low))] = Levels(tuple(map(float, values)), ordered=ordered)
            low, high = [*low, np.array(values[:1], np.float32)], [*high, np.array(values[-1:], np.float32)]
    keys = {key: width(leaf) for key, leaf in inner.items() if key}
    return ActionSpec.continuous(np.concatenate(low), np.concatenate(high), keys, levels)


def _ranges(space: gym.Space) -> list[range]:
    if isinstance(space, gym.spaces.MultiBinary):
        return [range(2)] * width(space)
    counts = space.n if isinstance(space, gym.spaces.Discrete) else space.nvec  # type: ignore[attr-defined]
    starts = np.ravel(space.start).tolist()  # type: ignore[attr-defined]
    return [range(start, start + count) for start, count in zip(starts, np.ravel(counts).tolist(), strict=True)]
