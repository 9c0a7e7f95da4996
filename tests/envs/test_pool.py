import contextlib
import multiprocessing
import threading

import gymnasium
import numpy as np
import pytest
import torch

from fql_trainer.envs.pool import EnvPool
from fql_trainer.envs.rollout import play
from fql_trainer.envs.settings import SimulatorSpec
from fql_trainer.envs.vector import Envs

HOPPER = SimulatorSpec(id="Hopper-v5", max_episode_steps=30)


def played(envs):
    rng = np.random.default_rng(0)
    with contextlib.closing(envs):
        return [(step.running, *step.outcome) for step in play(envs, lambda *_: rng.uniform(-1, 1, (7, 3)), range(7))]


def test_several_processes_give_what_one_does():
    pool = EnvPool(HOPPER, 7, processes=3)
    assert len(multiprocessing.active_children()) == 2
    np.testing.assert_equal(played(pool), played(Envs(HOPPER)))
    assert not multiprocessing.active_children()


def test_a_dead_worker_is_an_error_and_not_a_hang():
    pool = EnvPool(HOPPER, 7, processes=3)
    worker = multiprocessing.active_children()[0]
    worker.kill()
    worker.join()
    with pytest.raises(RuntimeError, match="process has ended"):
        played(pool)


class Learned(gymnasium.Wrapper):
    def step(self, action):
        torch.zeros(2**20).exp()  # large enough for torch to use its threads
        return super().step(action)


def test_a_simulator_that_computes_with_torch_works_after_training_on_several_threads(request):
    gymnasium.register("Learned-v0", lambda: Learned(gymnasium.make(HOPPER.id).unwrapped))
    request.addfinalizer(lambda: gymnasium.registry.pop("Learned-v0"))
    torch.set_num_threads(2)
    request.addfinalizer(lambda: torch.set_num_threads(1))
    torch.zeros(2**20).exp()
    pool = EnvPool(SimulatorSpec(id="Learned-v0", max_episode_steps=30), 7, processes=2)
    watchdog = threading.Timer(60, multiprocessing.active_children()[0].kill)
    watchdog.start()
    request.addfinalizer(watchdog.cancel)
    np.testing.assert_equal(played(pool), played(Envs(HOPPER)))
