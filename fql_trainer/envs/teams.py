"""A PettingZoo parallel environment as one Gymnasium environment with an agent axis."""

import functools
import logging
import re
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import mpe2  # noqa: F401  (it registers its environments)
import numpy as np
import pettingzoo
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector.utils import batch_space
from pettingzoo.env_registry.exceptions import FailedToImport

from fql_trainer.envs.settings import SimulatorSpec
from fql_trainer.envs.two_step import TwoStepGame
from fql_trainer.support.errors import UserError
from fql_trainer.support.keys import natural

log = logging.getLogger(__name__)

REGISTRY = pettingzoo.parallel_registry

pettingzoo.register("parallel", "fql_trainer/two_step-v0", TwoStepGame)


def registered_name(name: str) -> str | None:
    """`mpe/simple_spread-v4`, also for the module's names `simple_spread_v4` and `mpe2.simple_spread_v4`."""
    name = re.sub(r"_v(\d+)$", r"-v\1", name)
    found = [known for known in REGISTRY if known.split("/")[-1] == name.split(".")[-1]]
    return name if name in REGISTRY else found[0] if len(found) == 1 else None


class TeamEnv(gym.Env):
    """Rewards and terminations come for each agent. One that has left sees zeros, earns nothing and stays terminated.

    `info` holds a function `read_state`, and the legal actions as `action_mask` if the environment has them.
    """

    def __init__(self, name: str, simulator: SimulatorSpec) -> None:
        try:
            self._env = env = pettingzoo.make("parallel", name, **simulator.kwargs)
        except FailedToImport as error:
            raise ImportError(error) from error
        self.names = list(env.possible_agents)
        spaces = [(_without_mask(env.observation_space(agent)), env.action_space(agent)) for agent in self.names]
        _require_a_team_of_equals(simulator.id, dict(zip(self.names, spaces, strict=True)))
        self.metadata = {"team": (len(spaces), *spaces[0])}  # the number of agents, and the spaces of any one
        self.observation_space, self.action_space = (batch_space(space, len(spaces)) for space in spaces[0])
        holders = [part for part in _layers(env.unwrapped) if hasattr(part, "max_cycles")]
        self._limit = simulator.max_episode_steps or (holders[0].max_cycles if holders else None)
        for holder in holders:
            holder.max_cycles = self._limit
        self._name, self._asked = simulator.id, simulator.max_episode_steps
        self._widths: dict[str, int] = {}
        self.spec = EnvSpec(name, max_episode_steps=self._limit, kwargs=simulator.kwargs)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        self._steps, self._terminated, self._masked = 0, np.zeros(len(self.names), bool), False
        return self._view(*self._env.reset(seed=seed, options=options))

    def step(self, action: np.ndarray) -> tuple[np.ndarray, Any, Any, bool, dict[str, Any]]:
        actions = {agent: move for agent, move in zip(self.names, action, strict=True) if agent in self._env.agents}
        observed, rewards, terminated, _, infos = self._env.step(actions)
        self._steps += 1
        self._terminated = self._terminated | [bool(terminated.get(agent)) for agent in self.names]
        if not self._env.agents and all(terminated.get(agent) for agent in actions):
            self._terminated[:] = True  # the last agents decide how the episode ended, whoever was cut off before
        truncated = (not self._env.agents or self._steps == self._limit) and not self._terminated.all()
        if truncated and self._steps < (self._asked or 0):
            _warn_of_own_limit(self._name, self._asked)
        observation, info = self._view(observed, infos)
        return observation, [rewards.get(agent, 0.0) for agent in self.names], self._terminated, truncated, info

    def render(self) -> Any:
        return self._env.render()

    def close(self) -> None:
        self._env.close()

    def _view(self, observed: dict[str, Any], infos: dict[str, Any]) -> tuple[np.ndarray, dict[str, Any]]:
        observation, masks = np.zeros(self.observation_space.shape or (), np.float32), {}
        for i, agent in enumerate(self.names):
            seen = observed.get(agent, 0)
            seen = seen if isinstance(seen, dict) else {**infos.get(agent, {}), "observation": seen}
            observation[i] = seen["observation"]
            if seen.get("action_mask") is not None:
                masks[i] = seen["action_mask"]
        info: dict[str, Any] = {"read_state": self._state}
        self._masked |= bool(masks)
        if self._masked and isinstance(choices := self.metadata["team"][-1], gym.spaces.Discrete):
            # Without a mask of its own, an agent that is still there may choose anything.
            usual = [np.full(choices.n, agent in self._env.agents) for agent in self.names]
            info["action_mask"] = [masks.get(i, mask) for i, mask in enumerate(usual)]
        return observation, info

    def _state(self) -> np.ndarray:
        """The global state as one vector, which is empty if there is none. PettingZoo allows a state of any form."""
        try:
            parts = dict(_parts(self._env.state()))
        except Exception as error:
            if getattr(self._env, "state_space", None) is not None and not isinstance(error, NotImplementedError):
                raise
            parts = {}
        # A part may shrink or vanish with an agent that leaves. Zeros take its place, as in the observations.
        self._widths = self._widths or {key: len(part) for key, part in parts.items()}
        if any(len(part) > self._widths.get(key, 0) for key, part in parts.items()):
            raise ValueError("state() has grown since the first reset. Pad it to one size")
        kept = {key: parts.get(key, np.zeros(0, np.float32)) for key in self._widths}
        return np.concatenate(
            [np.pad(part, (0, self._widths[key] - len(part))) for key, part in kept.items()] or [np.zeros(0)]
        )


def _parts(state: Any, name: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """The numeric arrays within a value, flattened. Text is left out."""
    if isinstance(state, dict | tuple):
        inner = state if isinstance(state, dict) else dict(enumerate(state))
        for key in sorted(inner, key=lambda key: natural(str(key))):
            yield from _parts(inner[key], f"{name}/{key}")
    elif (values := np.ravel(state)).dtype.kind in "biuf":
        yield name, values


def _layers(env: Any) -> Iterator[Any]:
    """SISL's environments keep their limit in an inner `env`, which `unwrapped` does not reach."""
    yield env
    if (inner := vars(env).get("env")) is not None and hasattr(inner, "__dict__"):
        yield from _layers(inner)


@functools.cache
def _warn_of_own_limit(name: str, asked: int) -> None:
    log.warning(
        f"{name} cut an episode off before the {asked:,} steps of env.max_episode_steps. "
        "If it has a time limit of its own, raise that with +env.kwargs.NAME=VALUE."
    )


def _without_mask(space: Any) -> Any:
    masked = isinstance(space, gym.spaces.Dict) and set(space) == {"observation", "action_mask"}
    return space["observation"] if masked else space


def _require_a_team_of_equals(name: str, spaces: dict[str, tuple[gym.Space, gym.Space]]) -> None:
    (first, (observed, actions)), *others = spaces.items()
    if not others:
        raise UserError(f"{name} has only one agent. Register it as a Gymnasium environment, and use env=gym.")
    for agent, (own_observed, own_actions) in others:
        if own_observed.shape != observed.shape or own_actions != actions:
            raise UserError(
                f"The agents of {name} differ in size, but would share one network: {first} has observations of shape "
                f"{observed.shape} and actions {actions}, and {agent} has {own_observed.shape} and "
                f"{own_actions}. Pad them to "
                "one size, as SuperSuit's pad_observations_v0 and pad_action_space_v0 do, and register the result."
            )
