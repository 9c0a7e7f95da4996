"""Dict and Tuple observations as one vector, joined by key in the order that the data had."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from fql_trainer.errors import UserError
from fql_trainer.keys import look_up, natural


class Flattened(gym.ObservationWrapper):
    """`keys` picks and orders the parts; by default all are taken, in natural order. A nested key is written `a/b`."""

    def __init__(self, env: gym.Env, keys: Sequence[str] | None) -> None:
        super().__init__(env)
        name, parts = env.spec.id if env.spec else "The simulator", dict(_parts(env.observation_space))
        self._keys = sorted(parts, key=natural) if keys is None else keys
        for key in self._keys:
            if key not in parts:
                raise UserError(
                    f"The data's observations have the key {key}, but those of {name} have {', '.join(parts)}. "
                    "Choose keys that both have with dataset.columns.observation, or use env=none."
                )
            if parts[key].shape is None or len(parts[key].shape or ()) > 1:
                raise UserError(
                    f"The observation {key} of {name} is a {parts[key]}. Images are not supported: "
                    "leave it out with dataset.columns.observation."
                )
        widths = {key: math.prod(parts[key].shape or ()) for key in self._keys}
        self.metadata = env.metadata | {"observation_keys": widths}
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (sum(widths.values()),))

    @property
    def spec(self) -> Any:  # type: ignore[override]
        """Without this wrapper, which a recording should not name."""
        return self.env.spec

    def observation(self, observation: Any) -> np.ndarray:
        return np.hstack([look_up(observation, key) for key in self._keys], dtype=np.float32)


def _parts(space: gym.Space, prefix: str = "") -> Iterator[tuple[str, gym.Space]]:
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        for key, inner in space.items() if isinstance(space, gym.spaces.Dict) else enumerate(space):
            yield from _parts(inner, f"{prefix}{key}/")
    else:
        yield prefix.removesuffix("/"), space
