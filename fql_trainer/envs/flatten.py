"""Wrappers that give every simulator one vector as its observation, and one vector or one choice as its action."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from fql_trainer.envs.parts import NUMERIC, action_spec, leaves, observation_parts, width
from fql_trainer.specs.observations import Image, channels_last, is_image
from fql_trainer.support.errors import UserError
from fql_trainer.support.keys import Named


def flattened(env: gym.Env, keys: Sequence[str] | None) -> gym.Env:
    if not _is_vector(env.observation_space):
        env = FlatObservations(env, keys)
    plain = _is_vector(env.action_space) or isinstance(env.action_space, gym.spaces.Discrete)
    return env if plain else FlatActions(env)


def _is_vector(space: gym.Space) -> bool:
    return isinstance(space, gym.spaces.Box) and len(space.shape) == 1


def _name(env: gym.Env) -> str:
    return env.spec.id if env.spec else "the simulator"


class _Unnamed(gym.Wrapper):
    @property
    def spec(self) -> Any:  # type: ignore[override]
        """Without this wrapper, which a recording should not name."""
        return self.env.spec


class FlatObservations(_Unnamed, gym.ObservationWrapper):
    """`keys` picks and orders the parts of a Dict or a Tuple. By default all are taken, in natural order.

    The pixels of any images come last, with the channels as their last axis.
    """

    def __init__(self, env: gym.Env, keys: Sequence[str] | None) -> None:
        super().__init__(env)
        parts = leaves(env.observation_space)
        keys = list(parts) if keys is None or "" in parts else keys
        for key in keys:
            if key not in parts:
                raise UserError(
                    f"The data's observations have the key {key}, but those of {_name(env)} have {', '.join(parts)}. "
                    "Choose keys that both have with dataset.columns.observation, or use env=none."
                )
            shape = parts[key].shape or ()
            if not isinstance(parts[key], NUMERIC) or (len(shape) > 2 and not _holds_pixels(parts[key])):
                remedy = "Leave it out with dataset.columns.observation." if key else "Choose another environment."
                raise UserError(
                    f"The observation {f'{key} ' if key else ''}of {_name(env)} is a {parts[key]!s:.100}, which is "
                    f"neither a vector of numbers nor a single image with pixels from 0 to 255. {remedy}"
                )
        self._images = [key for key in keys if is_image(parts[key].shape or (), parts[key].dtype)]
        self._vectors = [key for key in keys if key not in self._images]
        self.metadata = env.metadata | {
            "observation_keys": {key: width(parts[key]) for key in self._vectors if key},
            "observation_parts": observation_parts([parts[key] for key in self._vectors]),
            "images": tuple(Image(_frame(np.empty(parts[key].shape or ())).shape, key or None) for key in self._images),
        }
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (sum(width(parts[key]) for key in keys),))

    def observation(self, observation: Any) -> np.ndarray:
        def part(key: str) -> Any:
            return Named(observation).look_up(key) if key else observation

        parts = [*map(part, self._vectors), *(_frame(np.asarray(part(key))) for key in self._images)]
        return np.hstack([np.ravel(part) for part in parts], dtype=np.float32)


def _holds_pixels(space: Any) -> bool:
    whole = space.dtype.kind in "iu" or (isinstance(space, gym.spaces.Box) and space.high.max() == 255)
    return len(space.shape) == 3 and whole


def _frame(values: np.ndarray) -> np.ndarray:
    return channels_last(values, values.ndim)


class FlatActions(_Unnamed, gym.ActionWrapper):
    """Takes the numbers of any space of actions as one vector. A Dict's parts are in natural order."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        if (spec := action_spec(env.action_space)) is None:
            raise UserError(
                f"The actions of {_name(env)} are a {env.action_space}, which is not supported. Choose an environment "
                "whose actions are a Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of those."
            )
        self.metadata = env.metadata | {"action_spec": spec}
        low, high = spec.bounds
        self.action_space = gym.spaces.Box(low.astype(np.float32), high.astype(np.float32))
        self._leaves = leaves(env.action_space)

    def action(self, action: np.ndarray) -> Any:
        cuts = np.cumsum([width(space) for space in self._leaves.values()])[:-1]
        return _nested(self.env.action_space, dict(zip(self._leaves, np.split(action, cuts), strict=True)))


def _nested(space: gym.Space, parts: dict[str, np.ndarray], prefix: str = "") -> Any:
    if isinstance(space, gym.spaces.Dict):
        return {key: _nested(inner, parts, f"{prefix}{key}/") for key, inner in space.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(_nested(inner, parts, f"{prefix}{key}/") for key, inner in enumerate(space))
    values = parts[prefix.removesuffix("/")].reshape(space.shape or ())
    return (values if np.dtype(space.dtype).kind == "f" else np.rint(values)).astype(space.dtype)[()]
