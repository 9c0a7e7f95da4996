"""Playing many episodes at once, with one call of the policy for each step."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fql_trainer.envs.make import make_env
from fql_trainer.envs.settings import Simulator

if TYPE_CHECKING:
    from fql_trainer.envs.pool import EnvPool
    from fql_trainer.envs.video import Camera

#: From observations and legal-action masks, if there are any, to actions: each with a row for each episode.
Act = Callable[[np.ndarray, np.ndarray | None], np.ndarray]
#: Gives an `Act` for episodes that start together, which may remember what it has seen in them.
Actor = Callable[[], Act]


class Outcome(NamedTuple):
    """What a step or a reset led to, with a row for each episode.

    A team has a reward and `terminated` for each agent. Where the simulator reports none, `success` is NaN, and
    `action_mask` and `state` are empty.
    """

    observation: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    success: np.ndarray
    action_mask: np.ndarray
    state: np.ndarray

    @property
    def ended(self) -> np.ndarray:
        return self.terminated.reshape(len(self.truncated), -1).all(1) | self.truncated


class Step(NamedTuple):
    """Only the `running` rows mean anything: the other episodes had already ended."""

    running: np.ndarray
    before: Outcome
    action: np.ndarray
    outcome: Outcome


class Envs:
    """Copies of one environment. Unlike Gymnasium's vector environments, they stop at their episode's end.

    A `camera` films the first of them.
    """

    def __init__(self, simulator: Simulator, count: int, states: bool = False, camera: "Camera | None" = None) -> None:
        drawing = simulator.model_copy(update={"kwargs": simulator.kwargs | {"render_mode": "rgb_array"}})
        self._envs = [make_env(drawing if camera and number == 0 else simulator) for number in range(count)]
        self._states, self._camera = states, camera

    def reset(self, seeds: Sequence[int]) -> Outcome:
        starts = [env.reset(seed=seed) for env, seed in zip(self._envs, seeds, strict=True)]
        self._rows = [self._row(seen, 0.0, False, False, info) for seen, info in starts]
        if self._camera:
            self._camera(self._envs[0])
        return self._outcome()

    def restart(self, number: int, seed: int) -> Outcome:
        """A new episode in one of them."""
        seen, info = self._envs[number].reset(seed=seed)
        self._rows[number] = self._row(seen, 0.0, False, False, info)
        return self._outcome()

    def step(self, actions: np.ndarray, running: np.ndarray) -> Outcome:
        for i in np.flatnonzero(running):
            self._rows[i] = self._row(*self._envs[i].step(actions[i]))
        if self._camera and running[0]:
            self._camera(self._envs[0])
        return self._outcome()

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _outcome(self) -> Outcome:
        return Outcome(*map(np.array, zip(*self._rows, strict=True)))

    def _row(self, seen: Any, reward: Any, terminated: Any, truncated: Any, info: Any) -> tuple[Any, ...]:
        team = np.shape(seen)[:-1]
        return (
            seen,
            np.full(team, reward, float),
            np.full(team, terminated, bool),
            bool(truncated),
            float(info.get("success", info.get("is_success", np.nan))),
            np.asarray(info.get("action_mask", ()), bool),
            info["read_state"]() if self._states and "read_state" in info else (),
        )


def play(envs: "Envs | EnvPool", act: Act, seeds: Sequence[int]) -> Iterator[Step]:
    """One episode for each seed, step by step until the last has ended."""
    before = envs.reset(seeds)
    running = np.ones(len(seeds), bool)
    while running.any():
        action = act(before.observation, before.action_mask if before.action_mask.size else None)
        outcome = envs.step(action, running)
        yield Step(running, before, action, outcome)
        before, running = outcome, running & ~outcome.ended
