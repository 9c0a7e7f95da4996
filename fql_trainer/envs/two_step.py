"""The two-step game of the QMIX paper (Rashid et al. 2018), whose best play VDN cannot represent."""

from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

#: By game, the first agent's action and the second's.
PAYOFF = (((7, 7), (7, 7)), ((0, 1), (1, 8)))


class TwoStepGame(ParallelEnv):
    """The first agent's first action picks the game that both then play. They see one-hot (start, game A, game B)."""

    metadata: ClassVar = {"name": "two_step_v0"}

    def __init__(self) -> None:
        self.possible_agents = ["first", "second"]
        self.observation_spaces = dict.fromkeys(self.possible_agents, spaces.Box(0, 1, (3,)))
        self.action_spaces = dict.fromkeys(self.possible_agents, spaces.Discrete(2))

    def observation_space(self, agent: str) -> spaces.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        self.agents = list(self.possible_agents)
        self._game: int | None = None
        return self._for_both(np.eye(3, dtype=np.float32)[0], {})

    def step(self, actions: dict[str, int]) -> Any:
        if self._game is None:
            self._game = int(actions["first"])
            return self._for_both(np.eye(3, dtype=np.float32)[1 + self._game], 0.0, False, False, {})
        self.agents = []
        reward = PAYOFF[self._game][actions["first"]][actions["second"]]
        return self._for_both(np.zeros(3, np.float32), reward, True, False, {})

    def _for_both(self, *values: Any) -> tuple[dict[str, Any], ...]:
        return tuple(dict.fromkeys(self.possible_agents, value) for value in values)
