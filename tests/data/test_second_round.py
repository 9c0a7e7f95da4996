"""Success labels from a recording or a table, and a person's corrections."""

from pathlib import Path

import gymnasium as gym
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
            return observation, *outcome, {"is_success": outcome[2] and observation[1] > 0}

    def env():
        return Lucky(gym.make("Pendulum-v1", max_episode_steps=5))

    run = fql_trainer.train([*TINY, save(), "algo=bc"])
    fql_trainer.record([], "rollouts", env=env, policy=run, episodes=12)
    rows = job("dataset.path=rollouts", "env=none").load_task().dataset.rows
    lucky = int((rows.observations[rows.final, 1] > 0).sum())
    assert 0 < lucky < 12
    assert len(kept("dataset.path=rollouts", "env=none")) == 6 * lucky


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
    rewards = job(*keys, "dataset.reward=-intervention").load_task().dataset.rows.rewards
    assert rewards.tolist() == [0] * 6 + (-1 * human).tolist()
    with pytest.raises(fql_trainer.UserError, match=r"dataset\.columns\.intervention"):
        job(*keys, "dataset.path=demos.csv", "dataset.reward=-intervention").load_task()
