import contextlib
import multiprocessing

import numpy as np
import pytest

from fql_trainer.envs.pool import EnvPool
from fql_trainer.envs.rollout import Envs, play
from fql_trainer.envs.settings import Simulator

HOPPER = Simulator(id="Hopper-v5", max_episode_steps=30)


def played(envs):
    rng = np.random.default_rng(0)
    with contextlib.closing(envs):
        return [(step.running, *step.outcome) for step in play(envs, lambda *_: rng.uniform(-1, 1, (7, 3)), range(7))]


def test_several_processes_give_what_one_does():
    pool = EnvPool(HOPPER, 7, processes=3)
    assert len(multiprocessing.active_children()) == 2
    np.testing.assert_equal(played(pool), played(Envs(HOPPER, 7)))
    assert not multiprocessing.active_children()


def test_a_dead_worker_is_an_error_and_not_a_hang():
    pool = EnvPool(HOPPER, 7, processes=3)
    worker = multiprocessing.active_children()[0]
    worker.kill()
    worker.join()
    with pytest.raises(RuntimeError, match="process has ended"):
        played(pool)
