"""The parts of acting, combined."""

import functools
import pickle

import numpy as np
import pytest
import torch

from fql_trainer import Policy
from fql_trainer.algorithms.base.agent import Agent
from fql_trainer.algorithms.bc import BC
from fql_trainer.envs.simulator import RealSimulator
from fql_trainer.evaluation.rollouts import evaluate
from fql_trainer.preprocessing.preprocessor import Preprocessor
from fql_trainer.specs import History, TaskSpec
from tests.helpers import job, simulator_for, spec_for


class Counting(BC):
    """It has a memory, and plans a tenth of the number of steps that it has seen."""

    def memory_size(self, networks):
        return 1

    def respond(self, networks, observation, noise, explore, mask, memory):
        count = torch.ones_like(observation[..., :1]) + (0 if memory is None else memory)
        return count.expand_as(noise) / 10, count


def test_a_recurrent_policy_with_chunks_remembers_every_step_and_plays_whole_chunks():
    agent = job("algo=bc", "algo.chunk=2").agent
    policy = Policy(Agent(Counting(**agent.algorithm.model_dump()), agent.models), Preprocessor(TaskSpec.flat(3, 1)))
    expected = [0.1, 0.1, 0.3, 0.3, 0.5]
    assert [policy.act(np.zeros(3)).item() for _ in expected] == pytest.approx(expected)
    state = {name: torch.zeros(width) for name, width in policy.state_sizes.items()}
    for value in expected:
        action, state = policy.step(torch.zeros(3), torch.zeros(2), state)
        assert action.item() == pytest.approx(value)
    first, second = evaluate([policy, policy], [0, 1], RealSimulator(simulator_for(agent)), 2)
    assert first == second


@pytest.mark.parametrize(
    ("config", "options"),
    [
        ("algo=fql algo.chunk=3 mixer=vdn", {"candidates": 2, "guidance": 0.1}),
        ("algo=iql algo.chunk=2", {"explore": True}),
        ("algo=dqn model/critic=recurrent algo.epsilon=0.5", {"explore": True}),
    ],
)
def test_act_is_step_and_a_row_of_zeros_in_the_state_starts_an_episode(config, options):
    agent = job(*config.split()).agent
    policy, state = Policy(agent, Preprocessor(spec := spec_for(agent))), None
    observations = torch.randn(5, 2, *spec.team, policy.observation_size)
    noise = torch.randn(5, 2, *spec.team, policy.noise_size_for(options.get("candidates")))
    for observation, own in zip(observations, noise, strict=True):
        action, state = policy.step(observation, own, state, **options)
        np.testing.assert_array_equal(action, policy.act(observation, noise=own, **options))
    for value in state.values():
        value[0] = 0
    restarted, fresh = (policy.step(observations[0], noise[0], own, **options) for own in (state, None))
    assert torch.equal(restarted[0][0], fresh[0][0])
    assert [torch.equal(restarted[1][name][row], fresh[1][name][row]) for name in state for row in (0, 1)] == [
        True,
        False,
    ]


def test_a_policy_remembers_its_action_whatever_the_caller_does_with_it_and_can_be_sent_to_another_process():
    policy = Policy(job("algo=bc").agent, Preprocessor(TaskSpec.flat(3, 1).with_history(History(2, actions=True))))
    action = policy.act(np.ones(3))
    twin = pickle.loads(pickle.dumps(policy))
    action += 0.5
    assert policy.act(np.zeros(3)) == twin.act(np.zeros(3))


def test_a_plugin_keeps_a_memory_whose_size_it_has_not_declared():
    agent = job("algo=bc").agent
    silent = type("Silent", (Counting,), {"memory_size": BC.memory_size, "__module__": __name__})
    policy = Policy(Agent(silent(**agent.algorithm.model_dump()), agent.models), Preprocessor(TaskSpec.flat(3, 1)))
    assert [policy.act(np.zeros(3)).item() for _ in range(3)] == pytest.approx([0.1, 0.2, 0.3])


@pytest.mark.parametrize("config", ["algo=fql", "algo=fql algo.chunk=2 mixer=vdn", "algo=dqn model/critic=recurrent"])
def test_acting_compiles_to_one_graph(config):
    agent = job(*config.split()).agent
    policy = Policy(agent, Preprocessor(spec := spec_for(agent)))
    inputs = torch.randn(2, *spec.team, policy.observation_size), torch.randn(2, *spec.team, policy.noise_size)
    action, state = policy.step(*inputs)
    torch.compiler.reset()
    compiled = functools.partial(torch.compile, fullgraph=True, backend="eager")
    assert torch.equal(compiled(policy)(*inputs), action)
    assert torch.equal(compiled(policy.step)(*inputs, state)[0], policy.step(*inputs, state)[0])
