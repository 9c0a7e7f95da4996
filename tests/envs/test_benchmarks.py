"""Dict observations in AntMaze, and OGBench, each with its real simulator."""

import warnings
from ctypes.util import find_library

import gymnasium as gym
import gymnasium_robotics  # noqa: F401
import minari
import numpy as np
import ogbench
import pytest

import fql_trainer
from fql_trainer import UserError
from fql_trainer.cli.main import main
from tests.helpers import TINY, job, python, summary, task


@pytest.mark.slow
def test_antmaze_observations_are_matched_by_key_in_evaluation_and_in_act():
    env = gym.make("AntMaze_UMaze-v4", max_episode_steps=6, reward_type="dense")
    seen = [env.reset(seed=0)[0], *(env.step(np.full(8, t / 9))[0] for t in range(6))]
    observations = {key: np.array([own[key] for own in seen]) for key in reversed(seen[0])}
    flags = {"terminations": np.zeros(6, bool), "truncations": np.arange(6) == 5}
    episode = minari.data_collector.EpisodeBuffer(
        observations=observations, actions=np.linspace(-1, 1, 48).reshape(6, 8), rewards=np.arange(6.0), **flags
    )
    with warnings.catch_warnings(action="ignore"):
        minari.create_dataset_from_buffers("D4RL/antmaze/umaze-v1", [episode], env)
    assert [*task("env=antmaze_umaze").dataset.spec.observation.keys] == [
        "achieved_goal",
        "desired_goal",
        "observation",
    ]

    picked = ["dataset.columns.observation=[observation,desired_goal]", "algo=iql", "eval.episodes=1"]
    run = fql_trainer.train([*TINY, "env=antmaze_umaze", *picked])
    env = gym.make("AntMaze_UMaze-v4", max_episode_steps=6, **run.summary["simulator"]["kwargs"])
    policy, observation, total = fql_trainer.load_policy(run.path), env.reset(seed=0)[0], 0
    assert policy.scaling.reward_shift == -1
    for _ in range(6):
        action = policy.act(observation)
        np.testing.assert_array_equal(
            action, policy.act(np.r_[observation["observation"], observation["desired_goal"]])
        )
        observation, reward, *_ = env.step(action)
        total += reward
    assert run.summary["eval"]["return_mean"] == pytest.approx(total, rel=1e-5)
    assert main(["evaluate", str(run.path)]) == 0

    np.savez("other.npz", **{"observations/goal": np.zeros((6, 2))}, actions=episode.actions, rewards=range(6), **flags)
    with pytest.raises(UserError, match="have the key goal, but those of AntMaze_UMaze-v4 have"):
        task("env=antmaze_umaze", "dataset.path=other.npz")


@pytest.mark.slow
def test_ogbench_labels_its_own_files(monkeypatch, tmp_path):
    name = "pointmaze-medium-navigate-singletask-task2-v0"
    env = ogbench.make_env_and_datasets(name, env_only=True)
    env.reset()
    position = np.array(env.unwrapped.cur_goal_xy) + np.array([5, 0.1, 0, 5, 6, 7, 8, 9, 10, 11])[:, None]
    folder = tmp_path / ".ogbench/data"
    folder.mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path))
    content = {"observations": position, "qpos": position, "actions": np.linspace(-1, 1, 20).reshape(10, 2)}
    np.savez(folder / "pointmaze-medium-navigate-v0.npz", **content, terminals=np.arange(10) % 5 == 4)

    settings = ["env=ogbench", f"env.id={name}", "env.max_episode_steps=5"]
    dataset = task(*settings).dataset
    assert (dataset.name, dataset.returns.tolist()) == (name, [-2, -4])
    assert dataset[:].terminated.tolist() == [0, 1, 1, 0, 0, 0, 0, 0]
    np.testing.assert_allclose(dataset[:].next_observations, position[[1, 2, 3, 4, 6, 7, 8, 9]], atol=1e-5)
    path = f"dataset.path={folder}/pointmaze-medium-navigate-v0.npz"
    assert fql_trainer.train([*TINY, *settings, path]).summary["eval"]["success_rate"] == 0
    with pytest.raises(UserError, match=r"has no rewards.*env=ogbench"):
        fql_trainer.train([*TINY, path])


@pytest.mark.slow
def test_a_visual_task_is_regenerated_trained_and_evaluated_at_the_papers_shapes():
    """In a process of its own, which then holds an OpenGL library. Its episodes are short, because drawing is slow."""
    code = "import sys; from fql_trainer.cli.main import main; from fql_trainer.envs import oracles\n"
    code += "oracles.ROWS_IN_AN_EPISODE = 3; sys.exit(main(sys.argv[1:]))"
    keys = ["env=ogbench", "env.id=visual-cube-single-play-singletask-task1-v0", "dataset.recorded=true"]
    short = ["env.behaviour.episodes=2", "env.max_episode_steps=2", "eval.episodes=1", "trainer.steps=1"]
    result = python("-c", code, *TINY, *keys, *short, "trainer.batch_size=2", "hydra.run.dir=run")
    if "cannot draw its observations" in result.stderr and not find_library("OSMesa"):
        assert (result.returncode, "libosmesa6" in result.stderr) == (2, True)
        pytest.skip("needs OSMesa or EGL")
    assert (result.returncode, "Traceback" in result.stderr) == (0, False), result.stderr
    assert (summary("run")["dataset"]["transitions"], summary("run")["eval"]["success_rate"]) == (4, 0)
    policy = fql_trainer.load_policy("run")
    assert (policy.agent.algorithm.alpha, policy.scaling.network_spec.observation.images[0].shape) == (300, (64, 64, 9))
    assert {tuple(own.encoder.cameras[0].head.weight.shape) for own in policy.networks.values()} == {(2048, 512)}


@pytest.mark.parametrize(
    ("name", "published"),
    [
        ("antmaze-large-navigate", (10, "min", 0.99)),
        ("antmaze-giant-navigate", (10, "min", 0.995)),
        ("humanoidmaze-medium-navigate", (30, "mean", 0.995)),
        ("humanoidmaze-large-navigate", (30, "mean", 0.995)),
        ("antsoccer-arena-navigate", (10, "mean", 0.995)),
        *((name, (300, "mean", 0.99)) for name in ("cube-single-play", "cube-double-play", "scene-play")),
        *((name, (1000, "mean", 0.99)) for name in ("puzzle-3x3-play", "puzzle-4x4-play")),
    ],
)
def test_ogbench_tasks_get_their_published_settings(name, published):
    algorithm = job("env=ogbench", f"env.id={name}-singletask-task3-v0").agent.algorithm
    assert (algorithm.alpha, algorithm.q_agg, algorithm.discount) == published


@pytest.mark.parametrize(("sparse", "alpha"), [(True, 300), (False, 1000)])
def test_the_puzzle_has_a_published_and_constant_alpha(sparse, alpha):
    made = job(
        "env=ogbench", "env.id=puzzle-3x3-play-singletask-task1-v0", "dataset.recorded=true", f"dataset.sparse={sparse}"
    )
    assert (made.agent.algorithm.alpha, made.agent.algorithm.alpha_warmup_steps) == (alpha, 0)


@pytest.mark.parametrize(("name", "alpha"), [("humanoidmaze-medium-navigate", 100), ("antsoccer-arena-navigate", 30)])
def test_online_training_names_the_papers_alpha_where_the_preset_has_another(name, alpha):
    keys = ["env=ogbench", f"env.id={name}-singletask-v0"]
    assert job(*keys).settings.env.caveat is None
    assert f"algo.alpha={alpha}." in job(*keys, "trainer.online_steps=1000").settings.env.caveat
