"""A task is a category that the policy sees."""

import json
from pathlib import Path

import h5py
import numpy as np
import onnxruntime
import pandas as pd
import pytest

import fql_trainer
from fql_trainer import UserError
from tests.helpers import PENDULUM, TINY, arrays, save, task

PUSH, PULL = "push the cube", "pull the cube, gently"
QUICK = [*TINY, "algo=bc", "algo.lr=0.01", "trainer.steps=200"]


def save_lerobot(folder="robot", tasks=(PUSH, PULL), version=3):
    """All episodes visit the same states. The first task wants actions of 0.8 there, and the second of −0.8."""
    row = np.arange(120)
    index = row // 20 % len(tasks)
    columns = {"observation.state": list(np.tile(np.linspace([0, 1], [1, 0], 20), (6, 1))), "task_index": index}
    columns |= {
        "action": list(np.outer(0.8 - 1.6 * index, [1, 1])),
        "episode_index": row // 20,
        "frame_index": row % 20,
    }
    for part in ("data/chunk-000", "meta"):
        Path(folder, part).mkdir(parents=True)
    pd.DataFrame(columns | {"next.reward": row / (1 + 99 * index)}).to_parquet(
        f"{folder}/data/chunk-000/file-000.parquet"
    )
    Path(folder, "meta/info.json").write_text(json.dumps({"features": {"observation.state": {"dtype": "float32"}}}))
    listed = pd.DataFrame({"task_index": range(len(tasks))}, list(tasks))
    if version == 3:
        listed.to_parquet(f"{folder}/meta/tasks.parquet")
    else:
        listed.reset_index(names="task").to_json(f"{folder}/meta/tasks.jsonl", orient="records", lines=True)
    return f"dataset.path={folder}"


@pytest.fixture(scope="module")
def two_tasks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    return fql_trainer.train([*QUICK, save_lerobot(folder / "robot"), f"hydra.run.dir={folder}/run"])


def test_one_policy_learns_opposite_actions_for_two_tasks_with_no_key(two_tasks):
    policy, state = fql_trainer.load_policy(two_tasks), np.array([0.5, 0.5])
    wanted = pytest.approx(np.array([[0.8, 0.8], [-0.8, -0.8]]), abs=0.1)
    assert policy.act(state, task=[PUSH, PULL]) == wanted
    assert policy.act({"observation.state": state, "task": [PUSH.upper(), PULL]}) == wanted
    rows = pd.DataFrame({"observation.state": [state, state]})
    assert np.stack(policy.decide(rows.assign(task=[PUSH, PULL]))["action"]) == wanted
    assert policy.decide(rows, task=PULL)["action"][0] == pytest.approx([-0.8, -0.8], abs=0.1)
    assert two_tasks.summary["dataset"]["tasks"] == [PULL, PUSH]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("push the cub", f"never held. Did you mean {PUSH}"),
        (2, "cannot be 2"),
        ("", "cannot be ''"),
        (None, "has learned 2 tasks, and must be told which"),
    ],
)
def test_an_unknown_task_is_refused(two_tasks, given, message):
    with pytest.raises(UserError, match=message):
        fql_trainer.load_policy(two_tasks).act([0.5, 0.5], task=given)


def test_an_export_takes_the_task_as_its_metadata_says(two_tasks):
    session = onnxruntime.InferenceSession(fql_trainer.export(two_tasks, "policy.onnx").path)
    entries = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    assert entries["observation_columns"][-1] == "task"
    number = entries["observation_labels"]["task"].index(PUSH)
    action, unfamiliar = session.run(None, {"observation": np.float32([[0, 1, number], [0, 1, 2]])})
    assert action[0] == pytest.approx(fql_trainer.load_policy(two_tasks).act([0, 1], task=PUSH), abs=1e-5)
    assert unfamiliar.tolist() == [False, True]


def test_a_single_task_changes_nothing():
    dataset = task(save_lerobot(tasks=[PUSH])).dataset
    assert (dataset.spec.tasks, dataset.spec.observation.size) == (None, 2)
    assert task(save_lerobot("two"), "dataset.columns.task=[]").dataset.spec.observation == dataset.spec.observation


def test_datasets_that_number_their_tasks_differently_share_the_texts():
    save_lerobot("days/1", [PUSH])
    save_lerobot("days/2", [PULL, "Push the cube"], version=2)
    dataset = task("dataset.path=days").dataset
    assert dataset.spec.tasks.names == (PULL, PUSH)
    assert dataset.rows.observations[dataset.episodes.starts, -1].tolist() == [1] * 6 + [0, 1] * 3
    save("days/3.npz", observation=2, action=2)
    with pytest.raises(UserError, match=r"3\.npz does not say which task"):
        task("dataset.path=days")


def test_keep_picks_tasks():
    path = save_lerobot(tasks=[PUSH, PULL, "lift"])
    dataset = task(path, f"dataset.keep=[lift,{PUSH}]").dataset
    assert (dataset.spec.tasks.names, dataset.rows.observations[::20, -1].tolist()) == (("lift", PUSH), [1, 0, 1, 0])
    with pytest.raises(UserError, match=r"'left', which is no task of this data\. Did you mean lift"):
        task(path, "dataset.keep=left")
    policy = fql_trainer.load_policy(fql_trainer.train([*TINY, path, f"dataset.keep='{PULL}'"]))
    assert policy.act([0, 1], seed=0).tolist() == policy.act([0, 1], task=PULL, seed=0).tolist()
    with pytest.raises(UserError, match="never held"):
        policy.act({"state": [0, 1], "task": PUSH})


def test_the_best_episodes_are_chosen_within_each_task():
    dataset = task(save_lerobot(), "dataset.keep=0.3").dataset
    assert dataset.rows.observations[::20, -1].tolist() == [1, 0]


def _table(numbers):
    columns = {"obs": np.arange(60) / 7, "action": 0.5, "episode": np.arange(60) // 20}
    pd.DataFrame(columns | {"job": np.repeat(numbers, 20)}).to_csv("log.csv", index=False)
    return "dataset.path=log.csv"


def _hdf5(names, as_attribute):
    with h5py.File("log.h5", "w") as file:
        for number, name in enumerate(names):
            file.create_group(f"episode_{number}").update(arrays(20, observation=1))
            (file[f"episode_{number}"].attrs if as_attribute else file[f"episode_{number}"])["job"] = name
    return "dataset.path=log.h5"


@pytest.mark.parametrize(
    "write",
    [
        lambda: _table([7, 10, 7]),
        lambda: _table(["7", "ten", "7"]),
        lambda: save(observation=1, job=np.repeat([7, 10, 7], 20)),
        lambda: save(observation=1, job=np.repeat(["7", "ten", "7"], 20)),
        lambda: _hdf5(["7", "zwölf", "7"], as_attribute=True),
        lambda: _hdf5(["7", "zwölf", "7"], as_attribute=False),
    ],
)
def test_any_column_may_name_the_task(write):
    dataset = task(write(), "dataset.columns.task=job").dataset
    assert (dataset.spec.tasks.names[0], dataset.rows.observations[::20, 1].tolist()) == ("7", [0, 1, 0])
    assert dataset.spec.observation.columns[1] == "job"


def test_a_simulator_that_does_not_say_the_task_is_refused_unless_one_is_kept():
    keys = [*PENDULUM, save(job=np.repeat([0, 1, 1], 20)), "dataset.columns.task=job"]
    with pytest.raises(UserError, match="has 2 tasks, and Pendulum-v1 does not say which"):
        task(*keys)
    assert fql_trainer.train([*TINY, *keys, "dataset.keep=[1]"]).summary["eval"]["episodes"] == 2


def test_a_run_that_blended_its_tasks_resumes_as_it_began():
    """The earlier release is stood in for by the key that hides the tasks, taken out of the stored config."""
    keys = [*TINY, save_lerobot(), "dataset.columns.task=[]"]
    run, whole = fql_trainer.train(keys), fql_trainer.train([*keys, "trainer.steps=40"])
    config = run.path / "config.yaml"
    config.write_text(config.read_text().replace("    task: []\n", ""))
    resumed = fql_trainer.resume(run.path, ["trainer.steps=40"])
    assert resumed.config["dataset"]["columns"]["task"] is None
    first, second = (fql_trainer.load_policy(each).act([0, 1], seed=0) for each in (resumed, whole))
    assert first.tolist() == second.tolist()
    with pytest.raises(UserError, match=r"has learned 1 task, but this data has 2.*dataset\.columns\.task=\[\]"):
        fql_trainer.train([*keys[:-1], f"trainer.init_from={run.path}"])
