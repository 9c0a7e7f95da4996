"""Evaluation holds a bounded number of simulators, and its figures do not depend on that number."""

import contextlib
import platform
import tempfile
from pathlib import Path

import psutil
import pytest

from fql_trainer.cli.main import main
from fql_trainer.envs import pool
from fql_trainer.envs.settings import SimulatorSpec
from fql_trainer.envs.simulator import RealSimulator
from fql_trainer.envs.spaces import read_spaces
from fql_trainer.evaluation import rollouts
from fql_trainer.evaluation.rollouts import Evaluator, evaluate
from fql_trainer.policy.storage import with_weights
from fql_trainer.preprocessing.preprocessor import Preprocessor
from fql_trainer.support.errors import SimulatorError
from tests.faults.simulators import BASE, SIMULATOR
from tests.helpers import job

UNRELIABLE = SimulatorSpec(id="Unreliable-v0")


def policies(simulator, count, *settings):
    agent, spec = job(*settings).agent, read_spaces(simulator).spec
    return [with_weights(agent, Preprocessor(spec), agent.networks(spec, seed).state_dict()) for seed in range(count)]


def made():
    count = len(Path("made").read_text().split())
    Path("made").unlink()
    return count


@pytest.mark.slow
def test_a_sweep_makes_its_simulators_once():
    settings = [*BASE, *SIMULATOR, "seed=range(4)", "eval.episodes=50", "eval.every=5", "hydra.sweep.dir=sweep"]
    assert main(["-m", *settings]) == 0
    assert made() <= rollouts.MOST_AT_ONCE


@pytest.mark.slow
@pytest.mark.parametrize("settings", [["algo=fql"], ["algo=fql", "algo.chunk=3"]])
def test_large_simulators_play_in_waves_with_the_very_same_figures(settings, monkeypatch):
    three = policies(UNRELIABLE, 3, *settings)
    at_once = evaluate(three, [4, 5, 4], RealSimulator(UNRELIABLE), 7)
    assert made() == 1 + 21
    monkeypatch.setattr(pool, "MEMORY", 100 * 2**20)
    assert (
        evaluate(three, [4, 5, 4], RealSimulator(SimulatorSpec(id="Unreliable-v0", kwargs={"megabytes": 40})), 7)
        == at_once
    )
    assert made() <= 4


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is about glibc's allocator")
def test_memory_that_training_has_freed_is_not_handed_to_every_worker():
    blocks = [b"x" * 50_000 * one for one in [1] * 4_000]
    del blocks[:-1]  # the last one keeps the heap from shrinking by itself
    before = psutil.Process().memory_info().rss
    with contextlib.closing(pool.EnvPool(UNRELIABLE, 2, processes=2)):
        assert psutil.Process().memory_info().rss < before - 100e6


def test_groups_change_no_episode(monkeypatch):
    three = policies(UNRELIABLE, 3)
    whole = [result.as_json() for result in evaluate(three, [4, 5, 4], RealSimulator(UNRELIABLE), 7)]
    monkeypatch.setattr(rollouts, "MOST_AT_ONCE", 3)
    for result, expected in zip(evaluate(three, [4, 5, 4], RealSimulator(UNRELIABLE), 7), whole, strict=True):
        assert result.as_json() == pytest.approx(expected, abs=1e-4)


def test_one_policys_fault_spoils_no_other_evaluation():
    two = policies(UNRELIABLE, 2, "algo=bc")
    two[1].scaling.action_low.fill_(1.95)
    two[1].scaling.action_high.fill_(2)
    Path("fault").write_text("high action")
    with contextlib.closing(
        Evaluator(RealSimulator(SimulatorSpec(id="Unreliable-v0", kwargs={"at": 1})), 2)
    ) as evaluator:
        assert [isinstance(result, SimulatorError) for result in evaluator(two, [0, 0])] == [False, True]


def test_ogbenchs_mazes_repeat_and_leak_nothing(monkeypatch, tmp_path):
    pytest.importorskip("ogbench")
    from fql_trainer.envs.vector import Envs

    maze = SimulatorSpec(id="pointmaze-teleport-navigate-singletask-v0", max_episode_steps=3)
    one = policies(maze, 1)
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    before = psutil.Process().num_fds()
    evaluate(one, [0], RealSimulator(maze), 3)
    with contextlib.closing(Envs(maze)) as envs:
        first, second = (envs.reset(seeds).observation.tolist() for seeds in ([0, 1], [1, 0]))
    assert first == second[::-1] != second
    assert (psutil.Process().num_fds() <= before, list(scratch.iterdir())) == (True, [])
