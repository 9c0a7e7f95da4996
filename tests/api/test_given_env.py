"""A Gymnasium environment that is passed as `env=`, and the numbers in its `info`."""

import json
import threading

import gymnasium as gym
import numpy as np
import pytest

import fql_trainer
from fql_trainer import UserError
from fql_trainer.cli.main import main
from fql_trainer.envs.given import GivenEnv
from tests.helpers import PENDULUM, TINY

CLONE = [*TINY, "algo=bc"]
DATA = {
    "observations": np.arange(8.0)[:, None],
    "actions": np.linspace(-1, 1, 8)[:, None],
    "timeouts": np.arange(8) % 4 == 3,
}


class Counter(gym.Env):
    """It pays `pay` for each step. It ends after three steps from an even seed, and after five from an odd one."""

    observation_space, action_space = gym.spaces.Box(0, 9, (1,)), gym.spaces.Box(-1, 1, (1,))

    def __init__(self, pay=1.0):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        self.count, self.length = 0, 3 + 2 * (seed % 2)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.count += 1
        ended = self.count == self.length
        info = {"count": self.count, "deep": {"pair": [1, 3]}, "word": "x"} | ({"final": 7} if ended else {})
        return np.full(1, self.count, np.float32), self.pay, ended, False, info


def limited(pay=1.0):
    return gym.wrappers.TimeLimit(Counter(pay), 9)


SHARED = limited(2.0)


@pytest.mark.parametrize("env", [limited(2.0), lambda: limited(2.0), lambda: SHARED], ids=["itself", "new", "shared"])
def test_each_episode_has_an_environment_of_its_own(env):
    run = fql_trainer.train(CLONE, DATA, env=env)
    assert (run.objective, run.summary["eval"]["return_std"]) == (8, 2)
    assert not any(name.startswith("python/") for name in gym.registry)


def test_each_run_remembers_its_own_environment(capsys):
    poor, rich = (fql_trainer.train(CLONE, DATA, env=limited(pay)) for pay in (1, 10))
    assert [fql_trainer.evaluate(run).return_mean for run in (poor, rich)] == [4, 40]
    assert fql_trainer.evaluate(poor, env=limited(3)).return_mean == 12
    assert fql_trainer.resume(rich, ["trainer.steps=30"]).objective == 40
    assert fql_trainer.report([poor, rich], out="both").results["setting"].nunique() == 2
    assert fql_trainer.report(poor).results["command"][0].endswith("data=data, env=env)")
    assert main(["evaluate", str(poor.path)]) == 2
    assert "Pass it as env= again" in capsys.readouterr().err


def test_a_used_folder_is_refused_for_another_environment():
    keys = [*CLONE, "hydra.run.dir=run"]
    assert (
        fql_trainer.train(keys, DATA, env=limited(1)).objective == fql_trainer.train(keys, DATA, env=limited).objective
    )
    for other in (limited(2), gym.wrappers.TimeLimit(Counter(), 4)):
        with pytest.raises(UserError, match="evaluated in another environment"):
            fql_trainer.train(keys, DATA, env=other)


def test_a_change_to_a_mujoco_model_is_copied():
    (env := gym.make("InvertedPendulum-v5")).unwrapped.model.opt.gravity[2] = -1.6
    with (given := GivenEnv(env)).registered():
        copied = gym.make(given.id)
    assert copied.unwrapped.model is not env.unwrapped.model
    for own in (env, copied):
        own.reset(seed=0)
    for _ in range(5):
        np.testing.assert_array_equal(copied.step(np.ones(1))[0], env.step(np.ones(1))[0])
    assert copied.spec.max_episode_steps == 1000


def test_it_serves_for_recording_and_online_training():
    recording = fql_trainer.record(out="counts", env=limited, policy="random", episodes=3)
    assert set(recording.returns) <= {3, 5}
    assert fql_trainer.train([*TINY, f"dataset.path={recording.path}"]).summary["simulator"] is None
    online = [*TINY, "trainer.online_steps=10"]
    assert fql_trainer.train([*online, f"dataset.path={recording.path}"], env=limited).summary["step"] == 30
    assert fql_trainer.train([*online, "trainer.steps=0"], env=limited).objective == 4


def test_settings_reach_the_function_and_can_lengthen_its_episodes():
    def make(pay=1.0):
        return gym.wrappers.RecordEpisodeStatistics(gym.wrappers.TimeLimit(Counter(pay), 2))

    runs = fql_trainer.sweep([*CLONE, "+env.kwargs.pay=1,10"], DATA, env=make)
    assert list(fql_trainer.report(runs).results["return_mean"]) == [2, 20]
    assert fql_trainer.report(runs).results["setting"].nunique() == 2
    assert [fql_trainer.evaluate(runs[0], [f"env.max_episode_steps={n}"]).return_mean for n in (1, 4)] == [1, 3.5]


def test_a_callback_can_evaluate_its_policy_in_another_environment():
    def elsewhere(step, metrics, policy):
        return {"rich": fql_trainer.evaluate(policy, env=limited(10), episodes=2).return_mean}

    run = fql_trainer.train(CLONE, DATA, env=limited, callbacks=[elsewhere])
    assert (list(run.metrics["rich"]), run.objective) == ([40, 40], 4)


def locked():
    (env := limited()).unwrapped.lock = threading.Lock()
    return env


@pytest.mark.parametrize(
    ("keys", "env", "message"),
    [
        ([], "Pendulum-v1", "env.id=Pendulum-v1"),
        ([], lambda: 3, "not a int"),
        ([], Counter, "Set env.max_episode_steps"),
        ([], locked(), "Pass a function"),
        ([], lambda pay: limited(pay), "needs no arguments"),
        (["+env.kwargs.pay=2"], limited(), "already made"),
        (["env=pendulum"], limited, "Keep one of them"),
        (["eval.info=[count]"], None, "there is none"),
    ],
)
def test_an_unusable_environment_is_refused(keys, env, message):
    with pytest.raises(UserError, match=message):
        fql_trainer.train([*CLONE, *keys], DATA, env=env)


def test_numbers_in_the_info_reach_the_figures(capsys):
    run = fql_trainer.train([*CLONE, "eval.info=[count,deep.pair,final,word,typo]"], DATA, env=limited)
    wanted = {"count_mean": 2.5, "count_sum": 10.5, "count_last": 4, "final_mean": 7, "final_sum": 7, "final_last": 7}
    wanted |= {"deep.pair_mean": 2, "deep.pair_sum": 8, "deep.pair_last": 2}
    assert run.summary["eval"]["info"] == wanted
    assert run.metrics["eval/info/count_sum"].iloc[-1] == 10.5
    warned = capsys.readouterr().err
    assert "eval.info names typo" in warned
    assert "eval.info names word" in warned
    report = fql_trainer.report(run)
    assert report.results["info/final_last"][0] == 7
    assert "eval_info_count_mean.pdf" in [file.name for file in report.figures]
    assert fql_trainer.evaluate(run, ["eval.info=[count]"], episodes=1).info["count_sum"] == 6


def test_the_command_reports_a_real_simulators_info(capsys):
    keys = [word.replace("Pendulum-v1", "HalfCheetah-v5") for word in PENDULUM]
    assert main(["record", *keys, "--policy", "random", "--episodes", "1", "--out", "data"]) == 0
    assert main([*CLONE, "dataset.path=data", "hydra.run.dir=run"]) == 0
    capsys.readouterr()
    assert main(["evaluate", "run", "eval.info=[reward_forward,reward_ctrl]", "--episodes", "16", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    parts = printed["info"]["reward_forward_sum"] + printed["info"]["reward_ctrl_sum"]
    assert parts == pytest.approx(printed["return_mean"])
