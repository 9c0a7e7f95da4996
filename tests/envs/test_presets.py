"""A preset measures what its paper measured, or says that it does not."""

from pathlib import Path

import gymnasium as gym
import gymnasium_robotics  # noqa: F401
import minari
import numpy as np
import pytest

from fql_trainer.cli.main import main
from fql_trainer.config.location import options
from fql_trainer.envs.guarded import Guarded
from fql_trainer.envs.settings import BY_ID
from tests.helpers import TINY, job, save, task

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RECORDED = [[1, 1, 1, 1, 1], [1, 0, 0, 0, 1], [1, 1, 1, 0, 1], [1, 0, 0, 0, 1], [1, 1, 1, 1, 1]]
MIRRORED = [[1, 1, 1, 1, 1], [1, 0, 0, "r", 1], [1, 0, 1, 1, 1], [1, 0, 0, "g", 1], [1, 1, 1, 1, 1]]
ANTMAZES = [name for name in options("env") if name.startswith("antmaze")]


def simulator_of(*keys):
    return Guarded(job(*keys).settings.env.simulator(), states=False)


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("umaze-v1", ["env=antmaze_umaze"]),
        ("umaze-diverse-v1", ["env=antmaze_umaze_diverse"]),
        ("umaze-v1", ["dataset.id=D4RL/antmaze/umaze-v1"]),
    ],
)
def test_a_u_maze_is_evaluated_between_the_walls_of_its_data(name, keys):
    env, mirrored = (gym.make("AntMaze_UMaze-v4", maze_map=maze) for maze in (RECORDED, MIRRORED))
    seen = [env.reset(seed=seed)[0] for seed in range(3)]
    episode = minari.data_collector.EpisodeBuffer(
        observations={key: np.array([own[key] for own in seen]) for key in seen[0]},
        actions=np.linspace(-1, 1, 16).reshape(2, 8),
        rewards=np.arange(2.0),
        terminations=np.zeros(2, bool),
        truncations=np.arange(2) == 1,
    )
    minari.create_dataset_from_buffers(f"D4RL/antmaze/{name}", [episode], env, mirrored)
    simulator = task(*keys).simulator
    assert simulator.caveat.count("cannot be compared with D4RL's tables") == 1
    maze = Guarded(simulator, states=False).env.unwrapped.maze.maze_map
    assert [[int(cell == 1) for cell in row] for row in maze] == RECORDED
    assert (maze[3][1], maze[1][1]) == ("r", "g")


@pytest.mark.parametrize("preset", ANTMAZES)
def test_an_antmaze_episode_ends_at_the_goal_and_scores_100(preset):
    simulator = simulator_of(f"env={preset}")
    simulator.reset(0)
    assert not simulator.step(np.zeros(8)).terminated
    maze = simulator.env.unwrapped
    maze.ant_env.data.qpos[:2] = maze.goal
    outcome = simulator.step(np.zeros(8))
    assert (outcome.terminated, outcome.success) == (True, 1)
    assert job(f"env={preset}").settings.env.simulator().normalized_score(outcome.reward) == 100


@pytest.mark.parametrize("preset", ["pen", "pen_cloned", "pen_expert"])
def test_the_pen_has_100_steps_and_ends_when_it_drops(preset):
    simulator = simulator_of(f"env={preset}")
    assert simulator.env.spec.max_episode_steps == 100
    hand, outcome = simulator.env.unwrapped, simulator.reset(0)
    hand.data.qpos[-5] += 0.3  # beside the palm
    heights = []
    while not (outcome.terminated or outcome.truncated):
        outcome = simulator.step(np.zeros(24))
        heights.append(hand.data.xpos[hand.obj_body_id, 2])
    assert outcome.terminated
    assert heights[-1] < 0.075 <= min(heights[:-1])


def test_a_floor_outside_the_observation_is_refused(capsys):
    assert main([*TINY, save(), "env=pendulum", "env.terminate_below={index:3,value:0}"]) == 2
    assert "observes only 3 numbers" in capsys.readouterr().err


@pytest.mark.slow
def test_every_preset_with_d4rls_reference_returns_says_how_its_score_differs():
    presets = [job(f"env={name}").settings.env for name in options("env") if name not in BY_ID]
    scored = [env for env in presets if env.max_return is not None and env.dataset]
    assert len(scored) >= 22
    assert [env.name for env in scored if "D4RL" not in (env.caveat or "")] == []


@pytest.mark.slow
def test_training_evaluating_and_the_report_all_say_so(capsys):
    data = [save(observation=11, action=3, actions=np.zeros((60, 3))), "env.max_episode_steps=20"]
    for command in ([*TINY, "env=hopper", *data, "hydra.run.dir=run"], ["evaluate", "run"]):
        assert main(command) == 0
        assert "cannot be compared with D4RL's tables" in "".join(capsys.readouterr())
    assert main(["report", "run"]) == 0
    assert "cannot be compared with D4RL" in Path("run/report.html").read_text()


@pytest.mark.parametrize(("task_name", "tuned"), [("antmaze-large-navigate", True), ("cube-triple-play", False)])
def test_fql_says_so_on_an_ogbench_task_outside_its_paper(task_name, tuned):
    caveat = job("env=ogbench", f"env.id={task_name}-singletask-v0").settings.env.caveat
    assert caveat is None if tuned else "Tune algo.alpha" in caveat


def test_a_recording_of_the_pen_keeps_the_rules_that_its_reference_returns_are_for():
    assert main(["record", "env=pen", "--policy=random", "--episodes=1", "--out=pen"]) == 0
    preset, recorded = job("env=pen").settings.env.simulator(), task("dataset.path=pen").simulator
    assert recorded.model_dump(exclude={"kwargs"}) == preset.model_dump(exclude={"kwargs"})
    assert task("dataset.path=pen", "env=gym", "env.id=AdroitHandPen-v1").simulator.max_return is None


def test_the_pen_warns_of_data_with_longer_episodes():
    (warning,) = task(
        "env=pen", save(rows=200, length=200, observation=45, action=24, actions=np.zeros((200, 24)))
    ).dataset.warnings[-1:]
    assert warning.endswith("up to 200 steps, but evaluation stops after 100, so their returns are not comparable.")


def test_sparse_refuses_rewards_that_it_would_turn_round(capsys):
    assert main([*TINY, save(rewards=np.arange(60) % 20 // 19), "dataset.sparse=true"]) == 2
    assert "rewards up to 1, which it would turn into penalties" in capsys.readouterr().err
