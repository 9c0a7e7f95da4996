import minari
import numpy as np
import pytest

import fql_trainer
from fql_trainer.cli.main import main
from fql_trainer.envs.behaviour import BUNDLED
from tests.helpers import PENDULUM, TINY, save, task


def test_a_recording_replays_exactly_and_minari_reads_it():
    assert (
        main(["record", "env=gym", "env.id=Hopper-v5", "--policy", "random", "--episodes", "3", "--out", "a/hops"]) == 0
    )
    recorded = minari.MinariDataset("a/hops/data")
    env = recorded.recover_environment()
    episodes = list(recorded.iterate_episodes())
    assert len({len(episode) for episode in episodes}) > 1
    for episode, metadata in zip(episodes, recorded.storage.get_episode_metadata(range(3)), strict=True):
        replayed = [(env.reset(seed=metadata["seed"])[0],), *map(env.step, episode.actions)]
        np.testing.assert_array_equal([step[0] for step in replayed], episode.observations)
        stored = zip(episode.rewards, episode.terminations, episode.truncations, strict=True)
        assert [step[1:4] for step in replayed[1:]] == list(stored)
    loaded = task("dataset.path=a/hops")
    assert (loaded.simulator.id, len(loaded.dataset)) == ("Hopper-v5", recorded.total_steps)


@pytest.mark.slow
def test_random_actions_cover_the_simulators_range_and_the_seed_decides():
    def actions(out, seed):
        assert main(["record", *PENDULUM, "--policy", "random", "--episodes", "60", "--out", out, "--seed", seed]) == 0
        return task(f"dataset.path={out}").dataset[:].actions

    first = actions("first", "0")
    assert first.shape == (1200, 1)
    assert (first.min(), first.max()) == pytest.approx((-2, 2), abs=0.05)
    np.testing.assert_array_equal(first, actions("same", "0"))
    assert not np.array_equal(first, actions("other", "1"))


@pytest.mark.slow
def test_a_trained_policy_records_in_its_own_simulator():
    assert main([*TINY, *PENDULUM, save(), "hydra.run.dir=run"]) == 0
    assert main(["record", "--policy", "run", "--episodes", "2", "--out", "again"]) == 0
    loaded = task("dataset.path=again")
    assert (loaded.simulator.id, len(loaded.dataset)) == ("Pendulum-v1", 40)


def test_the_bundled_halfcheetah_policy_is_small_and_runs_well():
    assert (BUNDLED / "halfcheetah.safetensors").stat().st_size < 1_000_000
    assert main(["record", "env=halfcheetah", "--episodes", "5", "--out", "data"]) == 0
    assert task("dataset.path=data").dataset.returns.mean() >= 2500


def test_a_recording_on_several_cores_is_the_same_as_on_one(monkeypatch):
    def recorded(cores):
        monkeypatch.setattr("fql_trainer.envs.pool.cores", lambda: cores)
        fql_trainer.record([*PENDULUM], f"on_{cores}", policy="random", episodes=17)
        return task(f"dataset.path=on_{cores}").dataset

    one, two = recorded(1), recorded(2)
    assert (len(two.returns), two.fingerprint) == (17, one.fingerprint)
