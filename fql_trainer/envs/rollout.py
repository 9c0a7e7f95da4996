"""Playing many episodes at once, with one call of the policy for each step."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from fql_trainer.envs.guarded import Outcome

#: From observations and legal-action masks, if there are any, to actions: each with a row for each episode.
Act = Callable[[np.ndarray, np.ndarray | None], np.ndarray]
#: Gives an `Act` for episodes that start together, which may remember what it has seen in them.
Actor = Callable[[], Act]


class VectorEnv(Protocol):
    """Several copies of an environment, such as `Envs` or `EnvPool`."""

    def reset(self, seeds: Sequence[int]) -> Outcome: ...

    def step(self, actions: np.ndarray, running: np.ndarray) -> Outcome: ...

    def close(self) -> None: ...


class Transition(NamedTuple):
    """Only the `running` rows mean anything: the other episodes had already ended."""

    running: np.ndarray
    before: Outcome
    action: np.ndarray
    outcome: Outcome


def play(envs: VectorEnv, act: Act, seeds: Sequence[int]) -> Iterator[Transition]:
    """The episodes that `envs.reset` begins, step by step until the last has ended."""
    before = envs.reset(seeds)
    running = np.ones(len(before.observation), bool)
    while running.any():
        action = act(before.observation, before.action_mask if before.masked.any() else None)
        outcome = envs.step(action, running)
        yield Transition(running, before, action, outcome)
        before, running = outcome, running & ~outcome.ended
