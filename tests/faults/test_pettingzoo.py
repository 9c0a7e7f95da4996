"""Environments that PettingZoo allows, though few are like them."""

import types

import gymnasium as gym
import numpy as np
import pettingzoo
import pytest
from pettingzoo.test import parallel_api_test

from fql_trainer.cli.main import main
from tests.helpers import task


class Relay(pettingzoo.ParallelEnv):
    """`a` is cut off after 2 steps, and `b` reaches its goal after 6. As in SISL's, an inner object has the limit."""

    possible_agents = ("a", "b")
    spaces = gym.spaces.Box(-99, 99, (1,)), gym.spaces.Discrete(3)

    def __init__(self, limit=9, hidden=False, state="matrix"):
        self.metadata, self.limit, self.kind = {"name": "relay"}, limit, state
        self.env = None if hidden else types.SimpleNamespace(max_cycles=limit)

    def observation_space(self, agent):
        return self.spaces[0]

    def action_space(self, agent):
        return self.spaces[1]

    def state(self):
        living = {agent: np.ones(2) for agent in self.agents}
        return np.full((2, 2), self.steps) if self.kind == "matrix" else living | {"phase": "early"}

    def reset(self, seed=None, options=None):
        self.agents, self.steps = [*self.possible_agents], 0
        return self._view(self.agents)

    def step(self, actions):
        self.steps, were = self.steps + 1, self.agents
        limit = self.env.max_cycles if self.env else self.limit
        terminated = dict.fromkeys(were, self.steps == 6)
        truncated = {agent: self.steps == (2 if agent == "a" else limit) for agent in were}
        self.agents = [agent for agent in were if not (terminated[agent] or truncated[agent])]
        seen, infos = self._view(were)
        return seen, dict.fromkeys(were, 1.0), terminated, truncated, infos

    def _view(self, agents):
        mask = {"action_mask": np.array([1, 1, 0], np.int8)}
        seen = {agent: np.array([self.steps], np.float32) for agent in agents}
        return seen, {agent: mask if agent in self.agents else {} for agent in agents}


pettingzoo.register("parallel", "tests/relay-v0", Relay)


def recorded(*settings):
    relay = ["env=pettingzoo", "env.id=tests/relay-v0", *settings]
    assert main(["record", *relay, "--policy", "random", "--episodes", "4", "--out", "logs"]) == 0
    return task("dataset.path=logs").dataset


def test_pettingzoo_allows_it(capsys):
    parallel_api_test(Relay())
    assert "Passed" in capsys.readouterr().out


@pytest.mark.parametrize("state", ["matrix", "dict"])
def test_its_termination_masks_and_state_are_recorded(state):
    data = recorded(f"+env.kwargs.state={state}")
    assert (len(data), data.terminations, data.spec.state_size, data.masked) == (24, 4, 4, True)
    assert data.rows.current["action_mask"][0].tolist() == [[True, True, False]] * 2


@pytest.mark.parametrize(
    ("settings", "steps", "terminations"),
    [([], 4, 0), (["env.max_episode_steps=5"], 5, 0), (["env.max_episode_steps=8"], 6, 4)],
)
def test_a_longer_time_limit_reaches_the_inner_environment(settings, steps, terminations):
    data = recorded("+env.kwargs.limit=4", *settings)
    assert (len(data), data.terminations) == (4 * steps, terminations)


def test_a_limit_that_cannot_be_raised_is_reported(capsys):
    assert len(recorded("+env.kwargs.limit=4", "+env.kwargs.hidden=true", "env.max_episode_steps=8")) == 16
    assert capsys.readouterr().err.count("cut an episode off before the 8 steps") == 1
