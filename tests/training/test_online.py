"""From offline to online, and online from nothing."""

import logging
import signal
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from PIL import Image

import fql_trainer
from fql_trainer.cli.main import main
from fql_trainer.learner.adam import schedule_factor
from fql_trainer.learner.learner import Learner
from fql_trainer.policy.archive import read_archive
from fql_trainer.preprocessing.fitting import fit_preprocessor
from fql_trainer.replay.experience import Experience
from fql_trainer.replay.replay import Replay
from fql_trainer.replay.windows import BatchSpec
from tests.helpers import PENDULUM, TINY, job, metrics, save, settings, summary, task

ONLINE = [*TINY, *PENDULUM, "algo.flow_steps=2", "trainer.online_steps=130", "trainer.log_every=50"]


def newest(folder):
    return read_archive(max(Path(folder).glob("checkpoints/*")))[0]


class Lever(gym.Env):
    """Choice 1 pays, choice 2 is illegal, and the third step ends the episode."""

    observation_space, action_space = gym.spaces.Box(0, 3, (1,)), gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(1, np.float32), {"action_mask": [1, 1, 0]}

    def step(self, action):
        assert action != 2
        self.steps += 1
        return np.float32([self.steps]), float(action), self.steps == 3, False, {"action_mask": [1, 1, 0]}


gym.register("Lever-v0", Lever, max_episode_steps=9)


@pytest.mark.slow
def test_the_replay_buffer_logs_nothing_of_its_own(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("torchrl"), "handlers", [caplog.handler])
    assert main([*ONLINE, save(), "trainer.online_steps=3"]) == 0
    assert not [record for record in caplog.records if record.name == "torchrl"]


@pytest.mark.slow
def test_each_run_keeps_what_its_own_simulator_gave_and_equals_the_same_run_alone():
    assert main(["-m", *ONLINE, save(), "seed=0,1", "algo.chunk=3", "hydra.sweep.dir=sweep"]) == 0
    alone = fql_trainer.train([*ONLINE, save(), "seed=1", "algo.chunk=3"])
    first, state = newest("sweep/0"), newest("sweep/1")
    torch.testing.assert_close(state, newest(alone.path), atol=1e-3, rtol=1e-3)
    assert not torch.allclose(first["online.seen.observation"], state["online.seen.observation"])

    assert state["online.last"].nonzero().ravel().tolist() == [*range(19, 130, 20), 129]
    assert not state["online.terminated"].any()
    env = gym.make("Pendulum-v1").unwrapped
    for row, (cos, sin, speed) in enumerate(state["online.seen.observation"].numpy()):
        env.state = np.array([np.arctan2(sin, cos), speed])
        observation, reward, *_ = env.step(state["online.action"][row].numpy())
        np.testing.assert_allclose(state["online.seen_next.observation"][row], observation, atol=1e-4)
        assert state["online.reward"][row] == pytest.approx(reward, abs=1e-4)

    lines = metrics("sweep/1")
    assert [(line["step"], "eval/return_mean" in line) for line in lines] == [(20, 1), (50, 0), (100, 1), (150, 1)]
    assert lines[1]["online/return_mean"] == pytest.approx(state["online.reward"][:20].sum().item())
    assert summary("sweep/1")["offline_eval"]["return_mean"] == lines[0]["eval/return_mean"]


@pytest.mark.curves
@pytest.mark.slow
def test_a_finished_run_goes_online_as_if_it_had_been_meant_to_and_the_curves_show_where(capsys):
    common = [*ONLINE, save(), "algo.lr_schedule=cosine"]
    whole = fql_trainer.train(common)
    fql_trainer.train([*common, "trainer.online_steps=0", "hydra.run.dir=run"])
    assert main(["resume", "run", "trainer.online_steps=130"]) == 0
    torch.testing.assert_close(newest("run"), newest(whole.path), atol=0, rtol=0)
    dark = np.asarray(Image.open("run/curves.png").convert("L"))[100:250, 80:400] < 150
    assert dark.all(0).any()  # an upright line inside the first panel
    assert main(["resume", "run", "trainer.steps=500"]) == 2
    assert "trainer.online_steps extends it" in capsys.readouterr().err


@pytest.mark.slow
def test_a_resume_keeps_the_new_transitions_and_starts_a_fresh_episode(monkeypatch):
    advance = Learner.advance
    with monkeypatch.context() as patch:
        patch.setattr(Learner, "advance", lambda own, n: (own.step == 49 and signal.raise_signal(15), advance(own, n)))
        assert main([*ONLINE, "algo=flow_bc", save(), "hydra.run.dir=run"]) == 143
    before = newest("run")["online.seen.observation"]
    assert main(["resume", "run"]) == 0
    after = newest("run")
    assert torch.equal(after["online.seen.observation"][:30], before)
    assert after["online.last"].nonzero().ravel().tolist() == [19, 29, 49, 69, 89, 109, 129]


def test_new_transitions_are_scaled_like_the_data_and_no_window_runs_past_the_newest():
    chosen = [save(), "dataset.reward_scale=2", "dataset.reward_shift=-1"]
    dataset = task(*chosen).dataset
    replay = Replay(dataset, fit_preprocessor(dataset, settings(*chosen).dataset), torch.device("cpu"))
    experience, own = Experience(replay, 10, masked=False), dataset[:6]
    for count in (4, 6):
        for row in range(len(experience) - 57, count):
            step = {"action": own.actions[row], "reward": own.rewards[row], "terminated": False, "episode_end": False}
            seen = {"current.observation": own.observations[row], "next.observation": own.next_observations[row]}
            experience.add(step | seen)
        assert len(experience) < 57 + count
        experience.flush()
        batch = experience.read(torch.arange(57 + count), BatchSpec(3))
        assert (batch[:57] == replay.read(torch.arange(57), BatchSpec(3))).all()
        assert batch["steps_to_next_obs"][57:].tolist() == [3] * (count - 2) + [2, 1]
        assert (batch[57:-3] == batch[: count - 3]).all()


@pytest.mark.slow
def test_from_nothing_it_explores_by_the_schedule_and_learns():
    keys = ["algo=dqn", "env=gym", "env.id=Lever-v0", "algo.cql_weight=0", "algo.lr=1e-2", "algo.target_every=20"]
    run = fql_trainer.train([*TINY, *keys, "trainer.steps=0", "trainer.online_steps=600", "algo.epsilon_steps=300"])
    assert (run.summary["eval"]["return_mean"], run.summary["step"]) == (3, 600)
    assert run.summary["dataset"]["name"] == "10 random episodes of Lever-v0"
    wrong = 1 - newest(run.path)["online.action"].float()
    assert wrong[:100].mean() == pytest.approx(0.42, abs=0.15)
    assert 0 < wrong[300:].mean() < 0.06


@pytest.mark.slow
def test_masks_from_the_simulator_join_data_that_has_none():
    data = save(observation=1, actions=np.arange(60) % 2)
    run = fql_trainer.train([*TINY, "algo=dqn", "env=gym", "env.id=Lever-v0", data, "trainer.online_steps=100"])
    assert newest(run.path)["online.seen.action_mask"].tolist() == [[True, True, False]] * 100


def test_the_chance_of_a_random_choice_falls_in_a_straight_line():
    algorithm = job("algo=dqn", "algo.epsilon=0.1", "algo.epsilon_start=0.9").agent.algorithm
    chances = [1 - (1 - algorithm.random_share(done, 400)) * 0.9 for done in (0, 50, 100, 300)]
    assert chances == pytest.approx([0.9, 0.5, 0.1, 0.1])


def test_a_cosine_schedule_starts_anew_online():
    trainer = settings("trainer.steps=4", "trainer.online_steps=2").trainer
    algorithm = job("algo.lr_schedule=cosine").agent.algorithm
    factors = schedule_factor(algorithm, algorithm.phases()[0], torch.tensor([0, 2, 4, 5.0]), trainer)
    assert factors.tolist() == pytest.approx([1, 0.5, 1, 0.5])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["dataset.path=data.npz", "trainer.online_steps=5"], "needs a simulator to step in"),
        (["trainer.steps=0", "trainer.online_steps=5"], "needs a simulator to step in"),
        (["dataset.path=data.npz", "algo.chunk=20"], "Set it to 19 or less"),
        (["dataset.path=data.npz", "algo.chunk=3", "algo.td_steps=2"], "Leave algo.td_steps out"),
        (["dataset.path=data.npz", "algo=bc", "eval.candidates=4"], "algo=bc has no critic"),
    ],
)
def test_what_cannot_work_exits_2_with_the_remedy(keys, message, capsys):
    save()
    assert main([*TINY, *keys, "hydra.run.dir=run"]) == 2
    assert message in capsys.readouterr().err
    assert not Path("run").exists()


@pytest.mark.gpu
@pytest.mark.usefixtures("without_tf32")
def test_online_on_a_gpu_acting_and_updating_are_captured(capsys):
    common = ["-m", *ONLINE, save(), "seed=0,1", "device=cuda", "trainer.precision=float32", "algo.chunk=2"]
    assert main([*common, "trainer.cuda_graph=true,false", "hydra.sweep.dir=sweep"]) == 0
    assert "failed" not in capsys.readouterr().err
    assert summary("sweep/0")["acceleration"]["cuda_graph"]
    torch.testing.assert_close(newest("sweep/0"), newest("sweep/1"), atol=1e-3, rtol=1e-3)
