"""How much is gathered at once changes the memory that a run takes, and nothing else."""

from pathlib import Path

import numpy as np
import pytest
import torch

from fql_trainer.algorithms import FQLLoss, Noise
from fql_trainer.cli.main import main
from fql_trainer.replay import sampler
from fql_trainer.replay.replay import Replay
from tests.gpu import stand_in
from tests.helpers import PENDULUM, TINY, job, learner, random_arrays, save, spec_for


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        ["algo=fql", "algo.flow_steps=1", "algo.chunk=2", "algo.lr_schedule=cosine", "seed=0,1"],
        ["algo=rebrac", "algo.td_steps=3", *PENDULUM, "trainer.steps=5", "trainer.online_steps=125"],
        ["algo=dqn", "mixer=qmix", "model/critic=recurrent", "algo.sequence_length=2", "dataset.path=team.npz"],
    ],
    ids=["a stack with chunks", "online", "sequences"],
)
def test_a_small_budget_gives_the_same_weights(settings, monkeypatch):
    np.savez("team.npz", **random_arrays(spec_for(job("algo=dqn", "mixer=qmix").agent), 60))
    read_raw, policies, most_rows = Replay.read_raw, [], []

    def counted(replay, numbers, spec):
        most_rows[-1] = max(most_rows[-1], numbers.numel())
        return read_raw(replay, numbers, spec)

    monkeypatch.setattr(Replay, "read_raw", counted)
    for name, budget in (("prepared", sampler.BUDGET), ("whole", sampler.BUDGET), ("parts", 100_000)):
        monkeypatch.setattr(sampler, "BUDGET", budget)
        monkeypatch.setattr("fql_trainer.learner.feed.MOST_PREPARED", budget if name == "prepared" else 0)
        most_rows.append(0)
        assert main(["-m", *TINY, save(), "trainer.steps=130", *settings, f"hydra.sweep.dir={name}"]) == 0
        policies.append([file.read_bytes() for file in sorted(Path(name).glob("*/policy.safetensors"))])
    assert policies[0] == policies[1] == policies[2] != []
    assert most_rows[2] <= most_rows[1] / 10


@pytest.mark.slow
def test_gathering_in_parts_never_waits_for_a_gpu(monkeypatch):
    monkeypatch.setattr(sampler, "BUDGET", 1)
    with stand_in.install(monkeypatch) as gpu:
        assert main([*TINY, save(), "algo=bc", "trainer.steps=3"]) == 0
    assert (gpu.mixed, gpu.waits) == ({}, {})


def test_a_plugins_noise_is_given_the_batchs_own_actions(monkeypatch):
    class AroundTheAction(Noise):
        def draw(self, action, generator=None):
            return action + 1

    monkeypatch.setitem(FQLLoss.noise, "actor_noise", AroundTheAction())
    trained = learner(job())
    trained.advance(3)
    assert torch.equal(trained.feed.batch["noise", "actor_noise"], trained.feed.batch["action"] + 1)
