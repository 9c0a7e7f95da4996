"""Commands do what they accept."""

import dataclasses
import json
from pathlib import Path

import gymnasium as gym
import pytest
import torch

from fql_trainer.algorithms import PerRun
from fql_trainer.algorithms.bc import BC
from fql_trainer.cli.main import main
from fql_trainer.policy.archive import read_archive
from fql_trainer.training.launch import train_stack
from tests.faults.simulators import BASE, PLUGIN, SIMULATOR
from tests.helpers import job, save, task


@pytest.mark.slow
def test_rank_needs_no_simulator_and_gives_the_same(monkeypatch, capsys):
    save(timeouts=None)  # so the simulator's time limit has cut the episodes
    assert main([*BASE, *SIMULATOR, "hydra.run.dir=run"]) == 0

    def ranked(*more):
        capsys.readouterr()
        assert main(["rank", "run", "--steps", "2", "--json", *more]) == 0
        return json.loads(capsys.readouterr().out)

    expected = ranked()
    monkeypatch.delitem(gym.registry, "Unreliable-v0")
    assert ranked() == ranked("env=none") == expected


@pytest.mark.slow
def test_report_takes_plugins():
    assert main([*BASE, "hydra.run.dir=run"]) == main(["report", "run", PLUGIN]) == 0


def test_only_wrappers_that_evaluation_lacks_draw_a_warning():
    wrapped = ["env=gym", "env.id=Wrapped-v0"]
    assert main(["record", PLUGIN, *wrapped, "--policy", "random", "--episodes", "3", "--out", "logs"]) == 0

    def warned(*settings):
        return any(
            "wrappers (TransformReward)" in each for each in task("dataset.path=logs", *settings).dataset.warnings
        )

    assert (warned(), warned("env=none"), warned("env=gym", "env.id=Unreliable-v0")) == (False, False, True)


class Damped(BC):
    """A plugin whose acting reads a setting in which stacked runs differ."""

    damping: PerRun[float]

    def loss(self, networks):
        loss = super().loss(networks)
        loss.add_scalar("damping", self.damping)
        return loss

    def act(self, networks, observation, noise, explore):
        action = super().act(networks, observation, noise, explore)
        return action * self.damping if self.damping < 1 else action


@pytest.mark.slow
def test_each_run_of_a_stack_acts_with_its_own_settings():
    usual = job("algo=bc", "dataset.path=data.npz", *SIMULATOR, "trainer.online_steps=10")

    def damped(damping, folder):
        own = dataclasses.replace(usual, folder=Path(folder).resolve())
        algorithm = Damped(**own.agent.algorithm.model_dump(), damping=damping)
        return dataclasses.replace(own, agent=dataclasses.replace(own.agent, algorithm=algorithm))

    stacked = train_stack([damped(1.0, "first"), damped(0.0, "second")])
    (alone,) = train_stack([damped(0.0, "alone")])
    first, second = (run.summary.eval.return_mean for run in stacked)
    assert second == pytest.approx(alone.summary.eval.return_mean) != first
    actions = [read_archive(max(run.path.glob("checkpoints/*")))[0]["online.action"] for run in stacked]
    assert [bool(torch.any(own != 0)) for own in actions] == [True, False]
