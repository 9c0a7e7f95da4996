"""Copies of one environment, stepped one after another in this process."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import psutil

from fql_trainer.envs.guarded import Guarded, Outcome
from fql_trainer.envs.settings import SimulatorSpec
from fql_trainer.support.errors import SimulatorError

if TYPE_CHECKING:
    from fql_trainer.envs.video import Filmer


class Envs:
    """Copies of one environment, made as they are needed and then reused. Each stops at its episode's end.

    Args:
        simulator: What to make.
        states: Whether to read a team's global state.
        filmer: Films the very first episode.
        memory: In bytes. Once the copies have taken this much, no more are made.
        tolerant: Whether a failing step only ends its own episode, with a `fault`. Otherwise it is raised.
    """

    def __init__(
        self,
        simulator: SimulatorSpec,
        states: bool = False,
        filmer: "Filmer | None" = None,
        memory: float = math.inf,
        tolerant: bool = False,
    ) -> None:
        self._simulator, self._states, self._filmer, self._tolerant = simulator, states, filmer, tolerant
        self._memory_left = memory
        self._envs: list[Guarded] = []
        self._rows: list[Outcome] = []

    def reset(self, seeds: Sequence[int]) -> Outcome:
        """Begins an episode for each seed, or for as many of the first ones as `memory` allows."""
        if self._rows:
            self._filmer = None
        self._rows = [env.reset(seed) for env, seed in zip(self._envs, seeds, strict=False)]
        while len(self._rows) < len(seeds) and (self._memory_left > 0 or not self._envs):
            drawing = {"render_mode": "rgb_array"} if self._filmer and not self._envs else {}
            before = psutil.Process().memory_info().rss
            simulator = self._simulator.model_copy(update={"kwargs": self._simulator.kwargs | drawing})
            self._envs.append(Guarded(simulator, self._states))
            self._rows.append(self._envs[-1].reset(seeds[len(self._rows)]))  # some build their model only now
            self._memory_left -= psutil.Process().memory_info().rss - before
        if self._filmer:
            self._filmer(self._envs[0].env)
        return self._outcome()

    def restart(self, number: int, seed: int) -> Outcome:
        """Starts a new episode in the environment of that number."""
        self._rows[number] = self._envs[number].reset(seed)
        return self._outcome()

    def step(self, actions: np.ndarray, running: np.ndarray) -> Outcome:
        for i in np.flatnonzero(running):
            try:
                self._rows[i] = self._envs[i].step(actions[i])
            except SimulatorError as error:
                if not self._tolerant:
                    raise
                self._rows[i] = self._rows[i]._replace(truncated=np.array(True), fault=np.array(str(error)))
        if self._filmer and running[0]:
            self._filmer(self._envs[0].env)
        return self._outcome()

    def close(self) -> None:
        while self._envs:
            self._envs.pop().close()

    def _outcome(self) -> Outcome:
        return Outcome(*map(np.array, zip(*self._rows, strict=True)))
