"""Success labels from a recording or a table, and a person's corrections."""

from pathlib import Path

import gymnasium as gym
import h5py
import numpy as np
import pandas as pd
import pytest

import fql_trainer
from tests.helpers import TINY, job, save


def log(episodes=(3, 5, 9), **columns):
    """Six steps in each episode. Each row observes its own number."""
    steps = np.arange(6 * len(episodes))
    return pd.DataFrame({"episode": np.repeat(episodes, 6), "obs": steps + 0.0, "action": np.sin(steps), **columns})


def kept(*keys):
    return job("algo=bc", "dataset.keep=successful", *keys).load_task().dataset.rows.observations[:, 0].tolist()


def test_record_keeps_the_simulators_label():
    class Lucky(gym.Wrapper):
        def step(self, action):
            observation, *outcome, _ = self.env.step(action)
            return observation, *outcome, {"is_success": True} if observation[1] > 0.9 else {}

    def env():
        return Lucky(gym.make("Pendulum-v1", max_episode_steps=5))

    run = fql_trainer.train([*TINY, save(), "algo=bc"])
    fql_trainer.record([], "rollouts", env=env, policy=run, episodes=51)
    rows = job("dataset.path=rollouts", "env=none").load_task().dataset.rows
    lucky = int((rows.observations[rows.final, 1] > 0.9).sum())
    assert 0 < lucky < ((rows.observations[:, 1] > 0.9).reshape(51, 6)[:, 1:].any(1)).sum()
    assert len(kept("dataset.path=rollouts", "env=none")) == 6 * lucky


def test_successes_at_a_time_limit_are_not_taken_for_wrong_flags():
    data = save(rows=200, rewards=None, success=np.ones(200, bool))
    assert job(data, "dataset.success=success").load_task().dataset.warnings == []


@pytest.mark.parametrize(
    "text",
    [
        "episode,success\n9,1\n3,0\n5,1\n4,1\n",
        "\ufeffEpisode index;Success;note\r\n003;no;fell\r\n5;Yes;\r\n9;TRUE;\r\n;;\r\n",
    ],
)
def test_a_table_labels_episodes_by_their_ids(text):
    log().to_csv("log.csv", index=False)
    Path("labels.csv").write_text(text)
    assert kept("dataset.path=log.csv", "dataset.success=labels.csv") == list(range(6, 18))


def test_each_listed_dataset_has_its_own_labels_and_a_changed_table_stops_a_resume():
    log(["take a", "take b"]).to_csv("demos.csv", index=False)
    save("rollouts.npz", rows=18, length=6, observations=np.arange(100.0, 118)[:, None], rewards=None)
    pd.DataFrame({"episode": [0, 1, 2], "success": [False, True, False]}).to_excel("labels.xlsx", index=False)
    keys = ["dataset.path=[demos.csv,rollouts.npz]", "dataset.success=[true,labels.xlsx]"]
    assert kept(*keys) == [*range(12), *range(106, 112)]
    run = fql_trainer.train([*TINY, *keys, "algo=sqam"])
    assert (run.summary["dataset"]["terminations"], run.config["algo"]["td_steps"]) == (3, 3)
    pd.DataFrame({"episode": [0, 1, 2], "success": True}).to_excel("labels.xlsx", index=False)
    with pytest.raises(fql_trainer.UserError, match="The data has changed"):
        fql_trainer.resume(run, ["trainer.steps=30"])
    with pytest.raises(fql_trainer.UserError, match="a table of labels belongs to one"):
        kept(keys[0], "dataset.success=labels.xlsx")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("episode,success\n3,1\n5,0\n", "no label for 1 episode: 9"),
        ("episode,success\n3,1\n5,\n9,0\n", "In row 3, episode '5' has the label ''"),
        ("episode,success\n3,1\n5,0\n9,0\n3,0\n", "episode 3 both a success and a failure"),
        ("take,ok\n3,1\n", "needs the columns episode and success"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(text, message):
    log().to_csv("log.csv", index=False)
    Path("labels.csv").write_text(text)
    with pytest.raises(fql_trainer.UserError, match=f"labels.csv.*{message}"):
        kept("dataset.path=log.csv", "dataset.success=labels.csv")


@pytest.mark.parametrize(("name", "keys"), [("intervention", []), ("Human", ["dataset.columns.intervention=Human"])])
def test_cloning_keeps_corrections_and_not_what_led_to_them(name, keys):
    human = np.isin(np.arange(18), [8, 9, 14, 15])
    log(success=np.arange(18) < 12, **{name: np.where(human, "yes", "")}).to_csv("rollouts.csv", index=False)
    log([0], success=True).assign(obs=np.arange(50.0, 56)).to_csv("demos.csv", index=False)
    keys = ["dataset.path=[demos.csv,rollouts.csv]", *keys]
    assert kept(*keys) == [*range(50, 56), *range(6), 8, 9, 10, 11, 14, 15]
    assert kept(*keys, "dataset.columns.intervention=[]") == [*range(50, 56), *range(12)]
    rewards = (
        job(*keys, "dataset.reward=-intervention", f"dataset.columns.intervention={name}")
        .load_task()
        .dataset.rows.rewards
    )
    assert rewards.tolist() == [0] * 6 + (-1 * human).tolist()
    with pytest.raises(fql_trainer.UserError, match=r"dataset\.columns\.intervention"):
        job(*keys, "dataset.path=demos.csv", "dataset.reward=-intervention").load_task()


@pytest.mark.parametrize(
    "ids", [["take b", "take a", "take c"], [10**18 + 1, 10**18, 10**18 + 2], ["1.1", "1.10", "2"]]
)
def test_ids_may_be_text_or_long(ids):
    log(ids).to_csv("log.csv", index=False)
    pd.DataFrame({"episode": ids, "success": [0, 1, 0]})[::-1].to_csv("labels.csv", index=False)
    assert kept("dataset.path=log.csv", "dataset.success=labels.csv") == list(range(6, 12))


@pytest.mark.parametrize("word", ["demo_", ""])
def test_a_group_is_labelled_by_its_name_and_not_by_its_place(word):
    with h5py.File("demos.hdf5", "w") as file:
        for number in (0, 2, 10):
            file[f"data/demo_{number}/obs/x"], file[f"data/demo_{number}/actions"] = np.full((2, 4, 1), number + 0.5)
    Path("labels.csv").write_text(f"episode,success\n{word}0,0\n{word}1,1\n{word}2,0\n{word}10,1\n")
    assert kept("dataset.path=demos.hdf5", "dataset.success=labels.csv") == [10.5] * 4


def test_a_table_may_move_but_never_labels_another_log():
    log().to_csv("log.csv", index=False)
    Path("labels.csv").write_text("episode,success\n3,1\n5,0\n9,0\n")
    run = fql_trainer.train([*TINY, "algo=bc", "dataset.path=log.csv", "dataset.success=labels.csv"])
    Path("labels.csv").rename("moved.csv")
    assert fql_trainer.resume(run, ["dataset.success=moved.csv", "trainer.steps=30"]).summary["step"] == 30
    with pytest.raises(fql_trainer.UserError, match=r"dataset\.success is"):
        fql_trainer.resume(run, ["dataset.success=true"])
    log(arm=np.repeat(["policy", "incumbent", "policy"], 6)).to_csv("trial.csv", index=False)
    for command in (fql_trainer.rank, fql_trainer.trial):
        with pytest.raises(fql_trainer.UserError, match="names success, which it does not have"):
            command(run, ["dataset.path=trial.csv"])


def test_a_column_of_that_name_may_mean_something_else():
    log(success=True, intervention=np.arange(18) % 3).to_csv("log.csv", index=False)
    assert job("dataset.path=log.csv", "dataset.reward=intervention").load_task().dataset.rows.rewards.max() == 2
    assert len(kept("dataset.path=log.csv", "dataset.columns.action=[action,intervention]")) == 18
