"""Playing many episodes at once, with one call of the policy for each step."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fql_trainer.envs.make import make_env
from fql_trainer.envs.settings import Simulator

if TYPE_CHECKING:
    from fql_trainer.envs.pool import EnvPool

#: From observations [episodes, size] to actions [episodes, size], in the simulator's units.
Act = Callable[[np.ndarray], np.ndarray]


class Outcome(NamedTuple):
    """What one step did, with a row for each episode. `success` is NaN where the simulator reports none."""

    observation: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    success: np.ndarray


class Step(NamedTuple):
    """Only the `running` rows mean anything: the other episodes had already ended."""

    running: np.ndarray
    observation: np.ndarray
    action: np.ndarray
    outcome: Outcome


class Envs:
    """Copies of one environment. Unlike Gymnasium's vector environments, they stop at their episode's end."""

    def __init__(self, simulator: Simulator, count: int) -> None:
        self._envs = [make_env(simulator) for _ in range(count)]

    def reset(self, seeds: Sequence[int]) -> np.ndarray:
        self._observation = np.stack([env.reset(seed=seed)[0] for env, seed in zip(self._envs, seeds, strict=True)])
        return self._observation

    def step(self, actions: np.ndarray, running: np.ndarray) -> Outcome:
        count = len(self._envs)
        self._observation = observation = self._observation.copy()
        reward, success = np.zeros(count), np.full(count, np.nan)
        terminated, truncated = np.zeros(count, bool), np.zeros(count, bool)
        for i in np.flatnonzero(running):
            observation[i], reward[i], terminated[i], truncated[i], info = self._envs[i].step(actions[i])
            success[i] = info.get("success", info.get("is_success", np.nan))
        return Outcome(observation, reward, terminated, truncated, success)

    def close(self) -> None:
        for env in self._envs:
            env.close()


def play(envs: "Envs | EnvPool", act: Act, seeds: Sequence[int]) -> Iterator[Step]:
    """One episode for each seed, step by step until the last has ended."""
    observation = envs.reset(seeds)
    running = np.ones(len(seeds), bool)
    while running.any():
        action = act(observation)
        outcome = envs.step(action, running)
        yield Step(running, observation, action, outcome)
        observation, running = outcome.observation, running & ~(outcome.terminated | outcome.truncated)
