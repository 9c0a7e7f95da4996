"""Teams and discrete actions, from the command to the policy."""

import re

import gymnasium as gym
import h5py
import minari
import numpy as np
import pettingzoo
import pytest
from mpe2 import simple_spread_v4

import fql_trainer
from fql_trainer import UserError, load_policy
from fql_trainer.cli.main import main
from fql_trainer.envs.two_step import TwoStepGame
from fql_trainer.specs import TaskSpec
from tests.helpers import SHARED, TINY, metrics, needs_shared, random_arrays, save, summary, task

SPREAD = ["env=simple_spread", "env.behaviour.episodes=4"]


@pytest.mark.slow
def test_qmix_wins_the_two_step_game_where_vdn_and_independent_learners_cannot(capsys):
    small = ["logger=none", "device=cpu", "trainer.steps=500", "trainer.batch_size=128", "env.behaviour.episodes=400"]
    assert main(["-m", "experiment=two_step", "mixer=qmix,vdn,iql", "seed=0,1", *small, "hydra.sweep.dir=sweep"]) == 0
    assert "6 runs in 3 stacks" in capsys.readouterr().err
    assert [summary(f"sweep/{run}")["eval"]["return_mean"] for run in range(6)] == [8, 8, 7, 7, 7, 7]
    game_b = np.eye(3)[[2, 2]]
    values = load_policy("sweep/0").q(game_b, [[0, 0], [0, 1], [1, 0], [1, 1]])
    assert values == pytest.approx([0, 1, 1, 8], abs=0.3)


@pytest.mark.slow
def test_a_recording_is_what_the_simulator_gives_and_evaluation_is_a_plain_loops(capsys):
    assert main(["record", *SPREAD, "--out", "spread"]) == 0
    recorded, env = minari.MinariDataset("spread/data"), simple_spread_v4.parallel_env()
    episode, (metadata,) = recorded[0], recorded.storage.get_episode_metadata([0])
    env.reset(seed=metadata["seed"])
    for action, reward, observation in zip(episode.actions, episode.rewards, episode.observations[1:], strict=True):
        seen, rewards, *_ = env.step(dict(zip(env.agents, action, strict=True)))
        np.testing.assert_array_equal([*seen.values()], observation)
        assert [*rewards.values()] == reward.tolist()

    run = fql_trainer.train([*TINY, "algo=dqn", "mixer=qmix", "model/critic=recurrent", "dataset.path=spread"])
    assert "joined observations" in capsys.readouterr().err
    facts = {"episodes": 4, "transitions": 100, "terminations": 0, "agents": 3, "discrete": True, "action_size": 5}
    assert run.summary["dataset"].items() >= facts.items()
    policy, returns = load_policy(run.path), [0.0, 0.0]
    for seed in range(2):
        seen = env.reset(seed=seed)[0]
        policy.reset()
        while env.agents:
            seen, rewards, *_ = env.step(dict(zip(env.agents, policy.act([*seen.values()]), strict=True)))
            returns[seed] += np.mean([*rewards.values()])
    assert run.summary["eval"]["return_mean"] == pytest.approx(np.mean(returns))
    with pytest.raises(UserError, match=r"Call reset\(\)"):
        policy.act(np.zeros((7, 3, 18)))
    assert main(["record", "--policy", str(run.path), "--episodes", "2", "--out", "again"]) == 0


@pytest.mark.slow
def test_the_preset_is_continuous_for_fql_and_each_agent_acts_on_its_own_observation():
    run = fql_trainer.train([*TINY, *SPREAD, "algo=fql", "mixer=qmix"])
    policy, observations = load_policy(run.path), np.random.default_rng(0).normal(size=(6, 3, 18))
    actions = policy.act(observations, seed=0)
    assert (actions.shape, actions.min() >= 0, actions.max() <= 1) == ((6, 3, 5), True, True)
    observations[:, 0] += 1
    changed = (policy.act(observations, seed=0) != actions).any((0, 2))
    assert changed.tolist() == [True, False, False]
    twins = policy.act(np.zeros((3, 18)), noise=np.zeros(5))
    assert not np.array_equal(twins[0], twins[1])  # they differ by their ids
    assert policy.action_gradient(observations, actions).shape == actions.shape


class Guarded(TwoStepGame):
    """The second agent may only take action 1. It leaves after the first step, and there is a global state."""

    state_space = gym.spaces.Box(0, 1, (4,))

    def state(self):
        return np.full(4, len(self.agents) / 2, np.float32)

    def reset(self, seed=None, options=None):
        return super().reset()[0], {"first": {"action_mask": [1, 1]}, "second": {"action_mask": [0, 1]}}

    def step(self, actions):
        assert [*actions] == self.agents
        assert actions.get("second", 1) == 1
        agents, self.agents = self.agents, self.agents[:-1]
        ended = {agent: agent not in self.agents for agent in agents}
        seen, infos = (
            dict.fromkeys(agents, np.ones(3, np.float32)),
            {agent: {"action_mask": [1, 1]} for agent in agents},
        )
        return seen, dict.fromkeys(agents, 1.0), ended, dict.fromkeys(agents, False), infos


@pytest.mark.slow
def test_another_pettingzoo_environment_with_masks_a_state_and_an_agent_that_leaves(monkeypatch):
    monkeypatch.setitem(pettingzoo.parallel_registry, "lab/guarded-v0", pettingzoo.EnvSpec("lab/guarded-v0", Guarded))
    assert main(["record", "env=pettingzoo", "env.id=guarded_v0", "--policy", "random", "--out", "guarded"]) == 0
    dataset = task("dataset.path=guarded").dataset
    assert dataset.spec.same_shapes(TaskSpec.flat(3, 2, discrete=True, agents=2, state_size=4))
    assert dataset[:2].terminated.tolist() == [[False, True], [True, True]]
    run = fql_trainer.train([*TINY, "algo=dqn", "mixer=qmix", "dataset.path=guarded"])
    assert run.summary["eval"]["return_mean"] == 1.5
    policy, observations = load_policy(run.path), np.ones((5, 2, 3))
    with pytest.raises(UserError, match="Pass state=, of size 4"):
        policy.q(observations, [1, 1])
    assert len(set(policy.q(observations, [1, 1], state=np.arange(20).reshape(5, 4)))) == 5
    with pytest.raises(UserError, match="whole numbers from 0 to 1"):
        policy.q(observations, [1, 2], state=np.zeros(4))


def test_exploring_takes_a_random_legal_action_with_the_chance_epsilon():
    policy = load_policy(
        fql_trainer.train([*TINY, "algo=dqn", "algo.epsilon=0.6", save(actions=np.arange(60) % 4)]).path
    )
    observations, mask = np.zeros((6000, 3)), [True, True, False, True]
    expected = 0.2 * np.array(mask) + 0.4 * np.eye(4)[policy.act(observations[0], mask=mask)]
    shares = np.bincount(policy.act(observations, mask=mask, explore=True, seed=0), minlength=4) / 6000
    assert shares == pytest.approx(expected, abs=0.02)
    assert policy.act(observations[0], mask=[0, 0, 0, 0]) == policy.act(observations[0])


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        (["algo=fql", "mixer=vdn", "dataset.path=data.npz"], "has one agent. Leave mixer out"),
        (["algo=dqn", "dataset.path=team.npz"], "add mixer=qmix, mixer=vdn or mixer=iql."),
        (["algo=iql", "dataset.path=team.npz"], "mixer=iql with algo=dqn"),
        (["-m", "algo=dqn", "mixer=vdn,none", "dataset.path=team.npz"], "add mixer=qmix"),
        (["algo=iql", "mixer=iql", "dataset.path=team.npz"], "takes no mixer"),
        (["algo=fql", "mixer=vdn", "dataset.path=team.npz"], "discrete actions, but algo=fql needs continuous"),
        (["algo=dqn", "dataset.path=data.npz"], "continuous actions, but algo=dqn needs discrete"),
        (["algo=dqn", "mixer=vdn", "dataset.path=team.npz", "env.id=simple_adversary_v3"], "differ in size.*Pad"),
        (["algo=dqn", "mixer=vdn", "dataset.path=team.npz", "env=simple_spread"], "does not fit"),
        (["mixer=qmx"], "Did you mean qmix"),
    ],
)
def test_a_mismatch_exits_2_with_the_remedy(settings, remedy, capsys, tmp_path):
    save()
    np.savez("team.npz", **random_arrays(TaskSpec.flat(3, 4, discrete=True, agents=2), 40))
    assert main([*settings, *TINY]) == 2
    assert re.search(remedy, capsys.readouterr().err)
    assert not list(tmp_path.rglob("config.yaml"))


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize("name", ["odis-3m-medium", "odis-cn2-medium"])
def test_real_team_data_trains_and_no_illegal_action_is_picked(name):
    path = SHARED / name / "part_0.h5"
    run = fql_trainer.train([*TINY, "algo=dqn", "mixer=qmix", f"dataset.path={path}"])
    assert np.isfinite(list(metrics(run.path)[-1].values())).all()
    with h5py.File(path) as file:
        filled = file["filled"][:100, :, 0] == 1
        observations, legal = file["obs"][:100][filled], file["avail_actions"][:100][filled]
    actions = load_policy(run.path).act(observations, mask=legal)
    assert np.take_along_axis(legal, actions[..., None], -1).all()
