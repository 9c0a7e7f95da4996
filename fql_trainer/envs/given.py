"""A Gymnasium environment that a Python caller hands over, in place of a registered id."""

import contextlib
import copy
import functools
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from fql_trainer.support.errors import UserError, first_line

NAMESPACE = "python/"

EnvOrFactory = gym.Env | Callable[..., gym.Env]


class GivenEnv:
    """It has an `id` like any other simulator, which is valid while it is `registered`."""

    def __init__(self, env: EnvOrFactory) -> None:
        if callable(env):
            _require_no_arguments(env)
            example, other = _checked(env()), _checked(env())
            shared = example.unwrapped is other.unwrapped
        else:
            example, shared = _checked(env), True
        # Episodes are played side by side, so each needs an environment of its own.
        self._make: Any = functools.partial(_copy_of, _copy_of(example)) if shared else env
        name = example.spec.name if example.spec else type(example.unwrapped).__name__
        self.id = NAMESPACE + re.sub(r"\W", "_", name)
        self._limit = _time_limit(example)
        if not shared:
            for made in (example, other):
                made.close()

    @contextlib.contextmanager
    def registered(self) -> Iterator[None]:
        def make(render_mode: str | None = None, **kwargs: Any) -> gym.Env:
            env = self._make(**kwargs)
            if render_mode:
                env.unwrapped.render_mode = render_mode
            return env

        before = gym.registry.get(self.id)  # a callback may evaluate in another environment of the same name
        gym.registry[self.id] = EnvSpec(self.id, make, max_episode_steps=self._limit)
        try:
            yield
        finally:
            if before:
                gym.registry[self.id] = before
            else:
                del gym.registry[self.id]


def without_time_limits(env: gym.Env) -> None:
    """Lifts the limits that an environment came with, so that `env.max_episode_steps` can also lengthen episodes."""
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            env._max_episode_steps = sys.maxsize
        env = env.env


def is_missing(name: str) -> bool:
    """Whether that is the id of an environment that an earlier call was given."""
    return name.startswith(NAMESPACE) and name not in gym.registry


def _require_no_arguments(function: Callable[..., Any]) -> None:
    try:
        inspect.signature(function).bind()
    except TypeError as error:
        raise UserError(f"env= takes a function that needs no arguments ({error}). Give them defaults.") from None


def _checked(env: Any) -> gym.Env:
    if not isinstance(env, gym.Env):
        advice = f'For a registered id, write "env.id={env}" among the settings. ' if isinstance(env, str) else ""
        raise UserError(
            f"env= takes a single Gymnasium environment, or a function that returns one, and not a "
            f"{type(env).__name__}. {advice}A team's environment must be registered, and named with env=pettingzoo."
        )
    return env


def _time_limit(env: gym.Env) -> int | None:
    return env.get_wrapper_attr("_max_episode_steps") if env.has_wrapper_attr("_max_episode_steps") else None


def _copy_of(env: gym.Env, **kwargs: Any) -> gym.Env:
    """A plain `deepcopy` would build a MuJoCo task anew from its arguments, and so lose any change made since."""
    if kwargs:
        raise UserError("env.kwargs cannot reach an environment that is already made. Pass a function that takes them.")
    twin = object.__new__(type(env.unwrapped))
    copied = {id(env.unwrapped): twin}
    try:
        vars(twin).update(copy.deepcopy(vars(env.unwrapped), copied))
        return copy.deepcopy(env, copied)
    except Exception as error:
        raise UserError(
            f"Evaluation needs several copies of the environment, and this one cannot be copied ({first_line(error)}). "
            "Pass a function that makes a new one, such as env=lambda: MyEnv()."
        ) from error
