"""Rewards from an expression or a success label, and the choice of episodes."""

import json
import shlex

import gymnasium as gym
import h5py
import minari
import numpy as np
import pandas as pd
import pytest
from minari.data_collector import EpisodeBuffer

import fql_trainer
from fql_trainer import UserError
from fql_trainer.cli.main import main
from tests.helpers import PENDULUM, TINY, job, save, summary, task

LOG = pd.DataFrame(
    {
        "episode": [0, 0, 0, 1, 1],
        "obs [°C]": [20.0, 22.0, 23.0, 18.0, 19.0],
        "action": [0.5, 0.25, 0.75, 0.5, 0.125],
        "Energy used [kWh]": [1.0, 2.0, 3.0, 4.0, 5.0],
        "Mode": ["day", "night", "day", "day", "night"],
        "Pump": ["ON", "OFF", "ON", "ON", "OFF"],
    }
)


def read(*keys, log=LOG):
    log.to_csv("log.csv", index=False)
    return task("dataset.path=log.csv", *keys).dataset


@pytest.mark.parametrize(
    ("expression", "rewards"),
    [
        ("-Energy_used*2-action", [-2.5, -4.25, -6.75, -8.5, -10.125]),
        ("energyUsed**2/2", [0.5, 2, 4.5, 8, 12.5]),
        ("-abs(next(obs)-21)", [-1, -2, 0, -2, 0]),
        ("(obs>19)+(obs>21)", [1, 2, 2, 0, 0]),
        ("-(19<=obs<23)", [-1, -1, 0, 0, -1]),
        ("obs>19 and not Pump or obs==18", [0, 1, 0, 1, 0]),
        ('where(Mode=="night",1,clip(obs,19,21))', [20, 1, 21, 19, 1]),
        ('min(obs,21,max(20,Energy_used*10))+(Pump!="on")', [20, 21, 21, 18, 20]),
        ("-1", [-1] * 5),
        ("sqrt(Energy_used**2)+log(exp(2))", [3, 4, 5, 6, 7]),
        pytest.param("(0<" * 60 + "Energy_used" + "<3)" * 60, [1, 1, 0, 0, 0], id="each side is evaluated once"),
    ],
)
def test_an_expression_gives_the_rewards(expression, rewards):
    assert read(f"dataset.reward='{expression}'").rows.rewards.tolist() == rewards


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ('__import__("os").system("true")', "is not allowed"),
        ('open("made", "w")', "no function open"),
        ("[obs for obs in action]", "is not allowed"),
        ("lambda: 1", "is not allowed"),
        ('"a"*99', "is not allowed"),
        ("obs.__class__", "which it does not have"),
        ("9**9**9**9", "gives inf"),
        ("1/(obs-20)", "gives inf in 1 step, first in step 0"),
        ("Energy used", "with _ for a space"),
        ("Energy_usd", "Did you mean energy_used"),
        ("Mode*2", "holds text"),
        ('Mode=="noon"', "never holds 'noon'"),
        ("next(next(obs))", "is not allowed"),
        ("clip(obs,1)", "takes 3 arguments"),
        ("-" * 1500 + "1", "operations deep"),
    ],
    ids=lambda value: value[:20],
)
def test_any_other_expression_is_refused(expression, message):
    with pytest.raises(UserError, match=message):
        read(f"dataset.reward='{expression}'")


@pytest.mark.parametrize("expression", ["-abs(next(obs)-21)", "max(obs,20)", 'Mode=="day"'])
def test_an_unquoted_expression_gets_its_quoted_form(expression, capsys):
    LOG.to_csv("log.csv", index=False)
    assert main(["inspect", "dataset.path=log.csv", f"dataset.reward={expression}"]) == 2
    (quoted,) = shlex.split(capsys.readouterr().err.partition("Write ")[2])
    assert quoted == f"dataset.reward='{expression}'"
    assert main(["inspect", "dataset.path=log.csv", quoted]) == 0


def test_an_expression_reads_arrays_and_a_stored_next_observation():
    observations = np.arange(12, dtype=np.float32).reshape(4, 3)
    np.savez("data.npz", observations=observations, next_observations=observations + 3, actions=np.ones(4) / 2,
             timeouts=[0, 0, 0, 1], cost=[1, 2, 3, 4])  # fmt: skip
    dataset = task("dataset.path=data.npz", "dataset.reward='next(observations[1])-cost'").dataset
    assert dataset.rows.rewards.tolist() == [3, 5, 7, 9]
    with pytest.raises(UserError, match=r"Pick one, as in observations\[0\]"):
        task("dataset.path=data.npz", "dataset.reward=observations")


def test_without_rewards_only_cloning_trains_and_the_advice_leads_on(capsys):
    LOG.to_csv("log.csv", index=False)
    assert main([*TINY, "dataset.path=log.csv"]) == main(["inspect", "dataset.path=log.csv"]) == 2
    message = capsys.readouterr().err
    for way in ("dataset.columns.reward=", "dataset.success=", "algo=bc", "Perhaps dataset.reward=-Energy_used "):
        assert way in message
    assert main(["inspect", "dataset.path=log.csv", "dataset.reward=-Energy_used"]) == 0
    assert main([*TINY, "dataset.path=log.csv", "algo=bc", "hydra.run.dir=run"]) == main(["report", "run"]) == 0
    assert summary("run")["dataset"]["mean_return"] is None
    assert main(["rank", "run"]) == 2
    assert "has no rewards" in capsys.readouterr().err


def demonstrations(successes=(True, False, True), steps=4):
    rng = np.random.default_rng(0)
    with h5py.File("demos.h5", "w") as file:
        for number, success in enumerate(successes):
            demo = file.create_group(f"data/demo_{number}")
            demo["obs/eef"], demo["actions"] = rng.normal(size=(steps, 2)) + number, rng.normal(size=(steps, 2))
            demo.attrs["success"] = success
        file["mask/train"] = np.array([b"demo_2", b"demo_1"])
    return "dataset.path=demos.h5"


@pytest.mark.parametrize("successes", [(True, False, True), (1, 0, 1), ("success", "failure", "Success")])
def test_an_attribute_pays_at_the_end_of_each_success(successes):
    dataset = task(demonstrations(successes), "dataset.success=success").dataset
    assert dataset.rows.rewards.tolist() == [0, 0, 0, 100, 0, 0, 0, 0, 0, 0, 0, 100]
    assert np.flatnonzero(dataset.episodes.terminated).tolist() == [3, 11]


@pytest.mark.parametrize(
    ("column", "rewards"),
    [
        (["yes", "yes", "yes", "no", "no"], [0, 0, 100, 0, 0]),
        ([None, None, 1, None, 0], [0, 0, 100, 0, 0]),
        ([0, 1, 1, 0, 0], [0, 0, 100, 0, 0]),
        ([0, 1, 0, 0, 0], [0, 100, 0, 0, 0]),
    ],
)
def test_a_column_may_label_the_episode_or_the_step(column, rewards):
    assert read("dataset.success=Solved", log=LOG.assign(Solved=column)).rows.rewards.tolist() == rewards


def test_flat_arrays_may_have_a_label_for_each_episode():
    path = save(rewards=None, success=np.array([False, True, False]))
    assert task(path, "dataset.success=success").dataset.returns.tolist() == [0, 100, 0]
    with pytest.raises(UserError, match="2 values, but there are 60 steps in 3 episodes"):
        task(save(success=np.ones(2)), "dataset.success=success")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_a_success_among_minaris_infos_tells_of_the_step_before(data_format):
    def episode(success):
        return EpisodeBuffer(
            observations=np.random.default_rng(0).random((4, 2), np.float32),
            actions=np.full((3, 1), 0.5, np.float32),
            rewards=[0.0] * 3,
            terminations=[False] * 3,
            truncations=[False, False, True],
            infos={"success": np.array(success)},
        )

    spaces = {"observation_space": gym.spaces.Box(0, 1, (2,)), "action_space": gym.spaces.Box(0, 1, (1,))}
    episodes = [episode([False, False, False, True]), episode([False] * 4)]
    minari.create_dataset_from_buffers("own-v0", episodes, data_format=data_format, **spaces)
    assert task("dataset.id=own-v0", "dataset.success=success").dataset.rows.rewards.tolist() == [0, 0, 100] + [0] * 5


def test_episodes_are_kept_by_success_by_subset_or_by_return():
    def kept(*keys):
        dataset = task(*keys).dataset
        return dataset.rows.observations[dataset.episodes.starts].tolist()

    first, second, third = kept(path := demonstrations())
    assert kept(path, "dataset.keep=successful") == [first, third]
    assert kept(path, "dataset.keep=mask/train") == kept(path, "dataset.keep=train") == [second, third]
    returns = task(path := save(rows=200)).dataset.returns
    assert sorted(task(path, "dataset.keep=0.3").dataset.returns) == sorted(returns)[-3:]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["dataset.keep=mask/trian"], "Did you mean mask/train"),
        (["dataset.keep=0.5"], "there are no rewards"),
        (["dataset.keep=30"], "a share such as 0.1"),
        (["dataset.success=solved"], "names solved, which it does not have"),
    ],
)
def test_a_choice_of_episodes_that_cannot_be_made_is_refused(keys, message):
    with pytest.raises(UserError, match=message):
        task(demonstrations(), *keys)


def test_the_message_for_demonstrations_names_their_attribute(capsys):
    assert main(["inspect", demonstrations()]) == 2
    assert "Perhaps dataset.success=success" in capsys.readouterr().err
    assert main(["inspect", demonstrations(), "dataset.keep=successful", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["episodes"] == 2


def test_own_rewards_are_never_mixed_with_a_simulators():
    with pytest.raises(UserError, match="would mix the rewards"):
        fql_trainer.train([*TINY, *PENDULUM, save(), "dataset.reward=2*rewards", "trainer.online_steps=5"])


def test_whole_episodes_are_judged_before_dropouts_cut_them():
    log = pd.DataFrame({"time": [0, 1, 2, 3, 4, 50, 51, 52, 53, 54], "obs": np.arange(10) / 2, "action": 0.5})
    log = log.assign(success=[1] * 5 + [0] * 5, cost=[1] * 5 + [2] * 5)
    log.loc[[2, 4, 6], "obs"] = np.nan
    keys = "dataset.max_gap=5", "dataset.missing=cut"
    assert read(*keys, "dataset.success=success", log=log).rows.rewards.tolist() == [0, 0, 100, 0, 0, 0, 0]
    for keep in (["dataset.keep=successful"], ["dataset.keep=0.5", "dataset.reward=-cost"]):
        assert read(*keys, *keep, log=log).rows.observations[:, 0].tolist() == [0, 0.5, 1.5]


@pytest.mark.parametrize("name", ["yield", "2nd cost [EUR]", "CO₂ cost"])
def test_a_suggested_expression_is_accepted(name):
    log = LOG[["episode", "obs [°C]", "action"]].assign(**{name: 2.0})
    with pytest.raises(UserError) as refusal:
        read(log=log).require_rewards()
    assert abs(read(str(refusal.value).partition("Perhaps ")[2].split()[0], log=log).returns[0]) == 6


def test_the_next_value_of_a_shifted_row_is_one_row_later():
    log = LOG.assign(copy=LOG["obs [°C]"])
    for name in ("obs", "copy"):
        dataset = read("dataset.shift_actions=true", f"dataset.reward='next({name})'", log=log)
        assert dataset[:].rewards.tolist() == [22, 23, 19]


@pytest.mark.parametrize(
    ("keys", "steps"), [([], 50), (["algo.chunk=5"], 1), (["dataset.keep=successful"], 1), (["algo.td_steps=3"], 3)]
)
def test_fql_carries_a_success_back_with_n_step_targets(keys, steps):
    assert job("dataset.success=success", *keys).agent.algorithm.td_steps == steps


@pytest.mark.parametrize(
    ("keys", "alpha"),
    [
        ([], 10),
        (["dataset.success=ok"], 300),
        (["dataset.success=ok", "algo.chunk=4"], 300),
        (["dataset.keep=successful"], 300),
        (["dataset.success=ok", "algo.normalize_q_loss=true"], 10),
        (["dataset.success=ok", "dataset.reward=-cost"], 10),
    ],
)
def test_alpha_suits_the_reward_that_a_label_gives(keys, alpha):
    assert job(*keys).agent.algorithm.alpha == alpha


def test_inspect_says_how_often_the_log_breaks_each_limit():
    log = {"obs": np.arange(10.0), "action": np.full(10, 0.5), "reward": np.ones(10), "episode": np.zeros(10)}
    text = fql_trainer.inspect(["dataset.limits=['obs>=2','obs<99']"], log).text
    assert "The log breaks the limit obs>=2 in 2 steps." in text
    assert "The log never breaks the limit obs<99." in text
