import gymnasium as gym
import numpy as np
import pytest

from fql_trainer.envs.settings import SimulatorSpec
from fql_trainer.envs.simulator import RealSimulator
from fql_trainer.evaluation.rollouts import evaluate
from fql_trainer.policy.storage import with_weights
from fql_trainer.preprocessing.preprocessor import Preprocessor
from fql_trainer.specs import TaskSpec
from tests.helpers import job

HOPPER = SimulatorSpec(id="Hopper-v5", max_episode_steps=40, min_return=-10, max_return=90)


def hopper_policy(seed):
    agent = job().agent
    return with_weights(
        agent, Preprocessor(TaskSpec.flat(11, 3)), agent.networks(TaskSpec.flat(11, 3), seed).state_dict()
    )


def test_it_equals_a_plain_loop_where_episodes_end_at_different_times():
    policy, episodes = hopper_policy(0), 4
    noise = np.random.default_rng(5).standard_normal((40, episodes, 3))
    returns, lengths = np.zeros(episodes), set()
    for episode in range(episodes):
        env = gym.make("Hopper-v5", max_episode_steps=40)
        observation, _ = env.reset(seed=episode)
        for step in range(40):
            observation, reward, terminated, _, _ = env.step(policy.act(observation, noise=noise[step, episode]))
            returns[episode] += reward
            if terminated:
                break
        lengths.add(step)
    assert len(lengths) > 1
    (result,) = evaluate([policy], [5], RealSimulator(HOPPER), episodes)
    assert (result.return_mean, result.return_std) == pytest.approx((returns.mean(), returns.std()), abs=1e-3)
    assert result.normalized_score == pytest.approx(result.return_mean + 10)
    assert (result.episodes, result.success_rate) == (episodes, None)


@pytest.mark.slow
def test_policies_evaluated_together_score_as_they_do_alone():
    policies, seeds = [hopper_policy(seed) for seed in range(3)], [7, 8, 7]
    together = [result.return_mean for result in evaluate(policies, seeds, RealSimulator(HOPPER), 3)]
    alone = [
        evaluate([policy], [seed], RealSimulator(HOPPER), 3)[0].return_mean
        for policy, seed in zip(policies, seeds, strict=True)
    ]
    assert together == pytest.approx(alone, abs=1e-3)
    assert len(set(together)) == 3


class Flicker(gym.Env):
    """Episode i lasts i + 1 steps, and reports success on its odd steps."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (11,)), gym.spaces.Box(-1, 1, (3,))

    def reset(self, *, seed=None, options=None):
        self.steps, self.length = 0, seed + 1
        return np.zeros(11, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.zeros(11, np.float32), 1.0, self.steps == self.length, False, {"success": self.steps % 2 == 1}


def test_success_is_that_of_each_episodes_last_step(monkeypatch):
    monkeypatch.setitem(gym.registry, "Flicker-v0", gym.envs.registration.EnvSpec("Flicker-v0", Flicker))
    (result,) = evaluate([hopper_policy(0)], [0], RealSimulator(SimulatorSpec(id="Flicker-v0", max_episode_steps=9)), 5)
    assert (result.success_rate, result.return_mean, result.normalized_score) == (0.6, 3, None)
