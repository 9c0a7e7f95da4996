"""Flat `.npz` and HDF5 files, and the step that finds their episodes."""

import re
from pathlib import Path

import h5py
import numpy as np
import pytest

from fql_trainer import UserError
from tests.helpers import PENDULUM, arrays, save, task


def write(kind, content):
    if kind == "npz":
        np.savez_compressed("data.npz", **content)
    else:
        with h5py.File("data.h5", "w") as file:
            file.update(content)
    return f"dataset.path=data.{kind}"


def counted(**flags):
    """Six rows whose observation, action and reward are all the row's number."""
    number = np.arange(6.0)
    flags = {name: np.array(value) for name, value in flags.items()}
    return {"observations": number, "actions": number + 0.5, "rewards": number} | flags


def pairs(dataset):
    """Each transition as (row, next row), or (row, None) where nothing is bootstrapped."""
    dataset = dataset[:]
    columns = dataset.observations[:, 0], dataset.next_observations[:, 0], dataset.terminated
    return [(row, None if terminated else after) for row, after, terminated in zip(*columns, strict=True)]


@pytest.mark.parametrize("kind", ["npz", "h5"])
@pytest.mark.parametrize(
    ("flags", "expected", "returns"),
    [
        pytest.param(
            {"terminals": [0, 1, 0, 0, 0, 0], "timeouts": [0, 0, 0, 1, 0, 0]},
            [(0, 1), (1, None), (2, 3), (4, 5)],
            [1, 5, 9],
            id="a timeout row is only a successor, and an unflagged tail is kept",
        ),
        pytest.param(
            {"terminals": [0, 0, 1, 0, 0, 1], "timeouts": [0, 0, 1, 0, 0, 0]},
            [(0, 1), (1, 2), (2, None), (3, 4), (4, 5), (5, None)],
            [3, 12],
            id="termination wins over a timeout",
        ),
        pytest.param(
            {"terminals": [0] * 6, "timeouts": [0, 0, 1, 0, 0, 1], "next_observations": [1, 2, 20, 4, 5, 50]},
            [(0, 1), (1, 2), (2, 20), (3, 4), (4, 5), (5, 50)],
            [3, 12],
            id="stored successors bootstrap through a timeout",
        ),
        pytest.param(
            {"terminals": [0, 1, 1, 0, 0, 0], "episode_terminals": [0, 0, 1, 0, 0, 1]},
            [(0, 1), (1, 2), (2, None), (3, 4), (4, 5)],
            [3, 12],
            id="episode_terminals alone decides the ends",
        ),
        pytest.param(
            {"terminals": [[1], [0], [0], [0], [0], [1]], "timeouts": [0, 1, 0, 0, 0, 0]},
            [(0, None), (2, 3), (3, 4), (4, 5), (5, None)],
            [0, 1, 14],
            id="one-step episodes, and flags as a column",
        ),
    ],
)
def test_episodes_and_successors(kind, flags, expected, returns):
    dataset = task(write(kind, counted(**flags))).dataset
    assert pairs(dataset) == expected
    assert dataset.returns.tolist() == returns
    assert dataset[:].rewards.tolist() == (dataset[:].actions[:, 0] - 0.5).tolist() == [row for row, _ in expected]


@pytest.mark.parametrize(
    "limit", [["dataset.max_episode_steps=2"], ["env=gym", "env.id=Pendulum-v1", "env.max_episode_steps=2"]]
)
def test_without_timeouts_a_step_limit_counts_from_each_episodes_start(limit):
    content = counted(terminals=[1, 0, 0, 0, 0, 0])
    content |= {"observations": np.repeat(content["observations"][:, None], 3, 1), "actions": np.full(6, 0.5)}
    dataset = task(write("npz", content), *limit).dataset
    assert pairs(dataset) == [(0, None), (1, 2), (3, 4)]
    assert dataset[:].last.tolist() == [True, True, True]


def test_the_simulators_limit_does_not_cut_episodes_that_the_file_marks():
    assert len(task(save(length=30), *PENDULUM).dataset.returns) == 2


def test_the_fingerprint_follows_the_content_and_not_the_container():
    def fingerprint(kind, content):
        return task(write(kind, content)).dataset.fingerprint

    wide = {name: value.astype(">f8") for name, value in arrays().items()}
    assert fingerprint("npz", arrays()) == fingerprint("h5", wide) != fingerprint("npz", arrays(length=10))


def test_the_reader_goes_by_content_and_leaves_pickles_unread():
    class Bomb:
        def __reduce__(self):
            return Path.touch, (Path("exploded"),)

    save(infos=np.array([Bomb()]))
    Path("data.npz").rename("log.bin")
    assert len(task("dataset.path=log.bin").dataset) == 57
    with pytest.raises(UserError, match="rewards is a pickled array"):
        task(save(rewards=np.array([Bomb()])))
    assert not Path("exploded").exists()


def spoiled(name, value, dtype=np.float32):
    array = arrays()[name].astype(dtype)
    array[(7, 2)[: array.ndim]] = value
    return {name: array}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (spoiled("observations", np.nan), "observations holds NaN at row 7, column 2"),
        (spoiled("rewards", -np.inf), "rewards holds infinity at row 7"),
        (spoiled("observations", 1e300, np.float64), r"1e\+300, too large to train on, at row 7"),
        (spoiled("terminals", np.nan), "terminals holds NaN at row 7"),
        (spoiled("timeouts", 0.5), "timeouts holds 0.5 at row 7"),
        ({"actions": None}, "no array named actions; it holds observations, rewards"),
        ({"terminals": None, "timeouts": None}, "no array named terminals"),
        ({"rewards": np.zeros(59)}, "differ in length .*rewards 59"),
        ({"rewards": np.zeros((60, 2))}, r"rewards has shape \(60, 2\)"),
        ({"rewards": np.array(1.0)}, "rewards is a single value"),
        ({"actions": np.array(["left"] * 60)}, "actions holds values of type <U4"),
        ({"observations": np.full((60, 8, 8, 3), 0.5)}, "taken for an image"),
        ({"next_observations": np.zeros((60, 4))}, r"next_observations has shape \(60, 4\)"),
        ({"timeouts": np.ones(60)}, "no transitions"),
        ({"rows": 0}, "no rows"),
        ({"discrete_action": True}, "the action in row 0 is .*, but a discrete action is a whole number"),
    ],
)
def test_bad_data_is_refused_with_its_place(changes, message):
    with pytest.raises(UserError, match=message) as refusal:
        task(save(**changes))
    assert "data.npz" in str(refusal.value)


@pytest.mark.parametrize("kind", ["npz", "h5"])
@pytest.mark.parametrize("share", [0, 0.5, 0.95])
def test_a_cut_off_file_is_named(kind, share):
    setting, file = write(kind, arrays()), Path(f"data.{kind}")
    file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])
    with pytest.raises(UserError, match="cut off"):
        task(setting)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"timeouts": None}, "count as one episode"),
        ({"timeouts": None, "truncs": np.arange(60) % 20 == 19}, "truncs was not read. .* timeouts"),
        ({"timeouts": None, "terminals": np.arange(60) % 20 == 19}, "after exactly 20 steps in 3 .* time limit"),
        ({"next_observations": np.zeros((60, 3))}, "In 57 of 60 rows, first in row 0, the next observation is not"),
        (
            {"observations": 1.7e9 + np.arange(60.0)},
            "Observation column 0 stays near 1.7e.09.*changes smaller than 1.3e.02",
        ),
        ({"nxt_obs": np.zeros((60, 3))}, "nxt_obs was not read. .* next_observations"),
    ],
)
def test_doubtful_data_gets_a_warning(changes, message):
    assert re.search(message, " ".join(task(save(**changes)).dataset.warnings))
    assert task(save(infos=np.zeros(60), qpos=np.zeros(60))).dataset.warnings == []
