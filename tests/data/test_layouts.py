"""Logs of parallel environments, folders of episodes, and rows that are no ordinary steps."""

import json
import resource
from pathlib import Path

import gymnasium as gym
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from torchrl.envs import GymEnv, SerialEnv

from fql_trainer import UserError
from fql_trainer.cli.main import main
from fql_trainer.data.task import load_task
from tests.data.writers import BASIC, flat, random_episodes, steps
from tests.helpers import TINY, arrays, save, settings, task

EPISODES = random_episodes(0)


def assert_all_steps(dataset):
    expected, got = flat(EPISODES, **BASIC, after="next_observations"), dataset[:]
    assert len(dataset.returns) == len(EPISODES)
    for name, values in zip(expected, (got.observations, got.actions, got.rewards, got.terminated), strict=False):
        np.testing.assert_array_equal(values, expected[name])
    np.testing.assert_array_equal(got.next_observations, expected["after"])


def with_final_observation(episode):
    return {name: steps(episode)[name] for name in BASIC} | {"observations": episode.observations}


@pytest.mark.parametrize("suffix", ["npz", "h5"])
def test_a_folder_may_have_a_file_for_each_episode(suffix):
    Path("logs").mkdir()
    Path("logs/notes.json").write_text("{}")
    for number, episode in enumerate(EPISODES):
        if suffix == "npz":
            np.savez(f"logs/run_{number}", **with_final_observation(episode))
        else:
            with h5py.File(f"logs/run_{number}.h5", "w") as file:
                file.update(with_final_observation(episode))
    assert_all_steps(task("dataset.path=logs").dataset)
    Path(f"logs/run_3.{suffix}").write_bytes(b"PK\x03\x04")
    with pytest.raises(UserError, match=f"run_3.{suffix}: It is damaged"):
        task("dataset.path=logs")


def test_a_folder_may_have_more_files_than_can_be_open():
    Path("logs").mkdir()
    for number in range(300):
        np.savez(f"logs/{number}", **arrays(rows=2))
    chosen, limits = settings("dataset.path=logs"), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (250, limits[1]))
    try:
        assert len(load_task(chosen.dataset, chosen.env).dataset.returns) == 300
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_flat_arrays_may_hold_each_episodes_final_observation():
    observations = np.concatenate([episode.observations for episode in EPISODES])
    np.savez("data.npz", **flat(EPISODES, **BASIC, timeouts="timeouts") | {"observations": observations})
    assert_all_steps(task("dataset.path=data.npz").dataset)
    np.savez("data.npz", observations=np.arange(4.0), actions=np.ones(3) / 2, rewards=np.ones(3))
    assert task("dataset.path=data.npz").dataset[:].next_observations.tolist() == [[1], [2], [3]]


def test_imitations_arrow_folder_is_read_without_its_infos():
    rows = [
        {"obs": own.observations.tolist(), "acts": own.actions.tolist(), "infos": ["{}"], "terminal": own.terminated,
         "rews": own.rewards.tolist()}
        for own in EPISODES
    ]  # fmt: skip
    Path("demos").mkdir()
    Path("demos/state.json").write_text("{}")
    for shard, table in enumerate(map(pa.Table.from_pylist, (rows[:5], rows[5:]))):
        with pa.ipc.new_stream(f"demos/data-0000{shard}-of-00002.arrow", table.schema) as stream:
            stream.write_table(table)
    assert_all_steps(task("dataset.path=demos").dataset)


def parallel(name):
    """Arrays [steps, environments, …] from a real vector environment, and the transitions that are no resets."""
    envs, log = gym.make_vec(name, 3, vectorization_mode="sync", max_episode_steps=15), []
    envs.action_space.seed(0)
    observation, _ = envs.reset(seed=0)
    for _ in range(100):
        action = envs.action_space.sample()
        after, reward, terminated, truncated, _ = envs.step(action)
        log.append((observation, action, reward, after, terminated, truncated))
        observation = after
    names = ["observations", "actions", "rewards", "next_observations", "terminals", "timeouts"]
    content = dict(zip(names, map(np.array, zip(*log, strict=True)), strict=True))
    resets = np.roll(content["terminals"] | content["timeouts"], 1, 0)
    resets[0] = False
    return content, {name: values.swapaxes(0, 1)[~resets.T] for name, values in content.items()}


@pytest.mark.parametrize("name", ["Pendulum-v1", "CartPole-v1"])
def test_parallel_environments_on_an_axis_lose_their_reset_rows(name, capsys):
    content, expected = parallel(name)
    np.savez("data.npz", **content)
    assert task("dataset.path=data.npz").dataset.spec.agents == 3
    assert main([*TINY, "dataset.path=data.npz"]) == 2
    assert "dataset.second_axis=environments for parallel environments" in capsys.readouterr().err
    got = task("dataset.path=data.npz", "dataset.second_axis=environments").dataset[:]
    np.testing.assert_array_equal(got.observations, expected["observations"])
    np.testing.assert_array_equal(got.next_observations, expected["next_observations"])
    np.testing.assert_array_equal(got.terminated, expected["terminals"])


@pytest.mark.parametrize("ids", [["env_id"], ["env_id", "episode"], ["unit", "episode"]])
def test_parallel_environments_in_a_table_are_told_apart_by_their_ids(ids):
    content, expected = parallel("Pendulum-v1")
    ended = content["terminals"] | content["timeouts"]
    table = pd.DataFrame({"episode": (ended.cumsum(0) - ended).ravel(), ids[0]: np.tile(range(3), 100)})[ids]
    for name in ("observations", "actions", "rewards", "timeouts"):
        table[name] = content[name].reshape(300, *content[name].shape[2:]).tolist()
    table.to_parquet("log.parquet")
    keys = ["dataset.columns.episode=[unit,episode]"] * ("unit" in ids)
    got = task("dataset.path=log.parquet", *keys).dataset[:]
    complete = np.arange(len(expected["rewards"])) % 94 < 93  # each log's very last step has no successor
    np.testing.assert_array_equal(got.next_observations, expected["next_observations"][complete])


def test_interleaved_environments_draw_a_warning():
    content, _ = parallel("Pendulum-v1")
    np.savez("data.npz", **{name: content[name].reshape(300, -1) for name in (*BASIC, "timeouts")})
    assert "the logs of 3 parallel environments were interleaved" in str(task("dataset.path=data.npz").dataset.warnings)


def test_an_axis_of_steps_and_a_matrix_are_no_team():
    content = arrays()
    np.savez("rows.npz", **{name: values.reshape(3, 20, *values.shape[1:]) for name, values in content.items()})
    assert (
        task("dataset.path=rows.npz", "dataset.second_axis=time").dataset.fingerprint
        == task(save()).dataset.fingerprint
    )
    matrices = np.random.default_rng(0).normal(size=(60, 5, 4))
    assert task(save(observations=matrices)).dataset.spec.observation.size == 20
    path = save(observations=matrices, action=5)
    assert [task(path, *keys).dataset.spec.agents for keys in ([], ["dataset.second_axis=features"])] == [5, 1]
    assert task(save(observations=np.zeros((60, 8, 8), np.uint8))).dataset.spec.observation.images[0].shape == (8, 8, 1)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("batched", [False, True])
def test_a_torchrl_rollout_is_read_from_under_next(batched):
    env = SerialEnv(2, lambda: GymEnv("CartPole-v1")) if batched else GymEnv("CartPole-v1")
    env.set_seed(0)
    rollout, chosen = env.rollout(80, break_when_any_done=False), settings()
    dataset, rollout = load_task(chosen.dataset, chosen.env, rollout).dataset, rollout.reshape(-1)
    assert dataset.spec.action.discrete
    torch.testing.assert_close(torch.from_numpy(dataset[:].next_observations), rollout["next", "observation"])
    assert dataset[:].terminated.tolist() == rollout["next", "terminated"][:, 0].tolist()
    assert dataset[:].actions[:, 0].tolist() == rollout["action"].argmax(-1).tolist()


def lagging(**marks):
    """Each row has the action and the reward that led to its position. An episode's first row has zeros."""
    rng = np.random.default_rng(0)
    actions = rng.normal(size=(20, 30)) * (np.arange(30) > 0)
    positions = rng.normal(size=(20, 1)) + actions.cumsum(1)
    flags = {name: np.tile(np.arange(30) == row, 20) for name, row in marks.items()}
    return {"observations": positions.ravel(), "actions": actions.ravel(), "rewards": actions.ravel() * 2} | flags


def test_dreamers_rows_are_shifted():
    np.savez("data.npz", **lagging(is_first=0, is_last=29, is_terminal=29))
    got = task("dataset.path=data.npz").dataset[:]
    np.testing.assert_allclose(got.next_observations - got.observations, got.actions, atol=1e-5)
    np.testing.assert_allclose(got.rewards, 2 * got.actions[:, 0])
    assert got.terminated.tolist() == [*[False] * 28, True] * 20


@pytest.mark.parametrize("first_action", [0, 1])
def test_other_rows_that_lag_draw_a_warning_whose_advice_leads_on(first_action):
    content = lagging(timeouts=29)
    content["actions"][::30] = first_action
    np.savez("data.npz", **content)
    assert "dataset.shift_actions=true" in str(task("dataset.path=data.npz").dataset.warnings)
    shifted = task("dataset.path=data.npz", "dataset.shift_actions=true").dataset
    np.testing.assert_allclose(shifted[:].next_observations - shifted[:].observations, shifted[:].actions, atol=1e-5)
    assert shifted.warnings == task("dataset.path=data.npz", "dataset.shift_actions=false").dataset.warnings == []


@pytest.mark.parametrize(
    ("marks", "keys"),
    [
        ({"terminals": np.ones(60)}, []),
        ({"terminals": np.ones(60)}, ["dataset.max_episode_steps=1"]),
        ({"dones": np.ones(60)}, []),
        ({"episode": np.arange(60)}, []),
        ({}, ["dataset.max_episode_steps=1"]),
    ],
)
def test_one_step_episodes_terminate_and_draw_no_warning(marks, keys):
    dataset = task(save(**{"terminals": None, "timeouts": None} | marks), *keys).dataset
    assert (len(dataset), len(dataset.returns), dataset.terminations, dataset.warnings) == (60, 60, 60, [])


@pytest.mark.parametrize("lerobot", [True, False])
def test_a_flag_on_an_episodes_last_two_rows_ends_it_once(lerobot):
    rng, frame = np.random.default_rng(0), np.arange(40) % 10
    table = {"observation.state": list(rng.random((40, 2))), "action": list(rng.random((40, 2))), "next.reward": 1.0}
    table |= {"episode_index": np.arange(40) // 10, "frame_index": frame, "next.done": frame >= 8}
    Path("set/data").mkdir(parents=True)
    pd.DataFrame(table).to_parquet("set/data/0.parquet")
    if lerobot:
        Path("set/meta").mkdir()
        Path("set/meta/info.json").write_text(json.dumps({"features": {"observation.state": {"dtype": "float32"}}}))
    dataset = task("dataset.path=set").dataset
    assert (dataset.returns.tolist(), dataset.terminations) == ([10] * 4, 4)


def test_a_glob_leaves_the_next_observations_out():
    with h5py.File("demos.h5", "w") as file:
        for group in ("obs", "next_obs"):
            file.update({f"data/demo_0/{group}/{key}": np.ones((5, 2)) for key in ("eef_pos", "object")})
        file.update({"data/demo_0/actions": np.ones((5, 1)) / 2, "data/demo_0/rewards": np.ones(5)})
    dataset = task("dataset.path=demos.h5", "dataset.columns.observation=*eef*").dataset
    assert (dataset.spec.observation.keys, len(dataset)) == ({"eef_pos": 2}, 5)


def test_a_missing_header_and_rlds_are_named():
    np.savetxt("log.csv", np.random.default_rng(0).normal(size=(9, 4)), delimiter=",")
    with pytest.raises(UserError, match="It has no header"):
        task("dataset.path=log.csv")
    Path("set/1.0.0").mkdir(parents=True)
    Path("set/1.0.0/dataset_info.json").write_text("{}")
    Path("set/1.0.0/own-train.tfrecord-00000-of-00001").touch()
    with pytest.raises(UserError, match="RLDS"):
        task("dataset.path=set")


def test_a_first_step_that_is_large_is_no_reset():
    step = np.arange(300) % 10
    path = save(rows=300, observations=np.where(step, 5 * 0.5**step, 0), rewards=step == 9, terminals=step == 9)
    assert len(task(path).dataset) == 300


def test_padding_after_an_episode_is_left_out():
    def padded(episode):
        return {
            name: np.pad(own, [(0, 8 - len(own))] + [(0, 0)] * (own.ndim - 1)) for name, own in steps(episode).items()
        }

    names = (*BASIC, "next_observations", "timeouts")
    np.savez("data.npz", **{name: np.stack([padded(episode)[name] for episode in EPISODES]) for name in names})
    assert_all_steps(task("dataset.path=data.npz", "dataset.second_axis=time").dataset)


def test_agents_that_terminate_and_go_on_are_suspected_to_be_environments():
    np.savez("data.npz", **parallel("CartPole-v1")[0])
    assert "set dataset.second_axis=environments" in str(task("dataset.path=data.npz").dataset.warnings)
