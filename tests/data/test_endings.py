"""How episodes end: outcomes in the last row, time limits, dm_env's step types and final observations."""

import numpy as np
import pandas as pd
import pytest

import fql_trainer
from fql_trainer import UserError
from fql_trainer.data.task import load_task
from tests.helpers import TINY, settings, task


def read(log, *keys):
    log.to_csv("log.csv", index=False)
    return task("dataset.path=log.csv", *keys).dataset


def in_memory(data, *keys):
    chosen = settings(*keys)
    return load_task(chosen.dataset, chosen.env, data).dataset


def stays(lengths=(5, 9, 12, 7, 6, 11), outcomes=(100, -100, 100, 100, -100, 100), step_reward=0.0):
    rng, last = np.random.default_rng(0), np.cumsum(lengths) - 1
    log = pd.DataFrame({"episode": np.repeat(range(len(lengths)), lengths), "obs": rng.normal(size=sum(lengths))})
    log = log.assign(action=rng.random(len(log)), reward=step_reward * np.ones(len(log)))
    log.loc[last, "reward"] = outcomes
    return log


def is_last(log):
    return log.episode != log.episode.shift(-1)


@pytest.mark.parametrize(
    ("log", "keys"),
    [
        pytest.param(stays(), [], id="outcomes"),
        pytest.param(stays(outcomes=(1, 0, 1, 1, 0, 1)), [], id="failures earn 0"),
        pytest.param(stays(outcomes=[0] * 6, step_reward=-1), [], id="a cost for each step"),
        pytest.param(stays(step_reward=np.sin(np.arange(50))), [], id="shaped"),
        pytest.param(stays(lengths=[10] * 6), [], id="a fixed horizon"),
        pytest.param(stays(lengths=[10] * 6).drop(columns="episode"), ["dataset.max_episode_steps=10"], id="no ids"),
        pytest.param(stays().assign(done=False), [], id="a flag that is never set"),
        pytest.param(stays(lengths=[10] * 6).assign(done=is_last), [], id="a flag at a fixed horizon"),
        pytest.param(stays(), ["dataset.reward='reward+0*next(obs)'"], id="an expression"),
    ],
)
def test_an_outcome_in_the_last_row_is_trained_on_as_terminal(log, keys):
    dataset = read(log, *keys)
    np.testing.assert_allclose(dataset[:].rewards, log.reward, rtol=1e-6)
    assert dataset.terminations == 6
    assert not any("time limit" in warning or "signal" in warning for warning in dataset.warnings)


def test_failures_that_run_into_a_time_limit_stay_truncated():
    assert read(stays((5, 20, 20, 7, 20, 20), (1, 0, 0, 1, 0, 0))).terminations == 2


@pytest.mark.parametrize("keys", [[], ["dataset.missing=hold"], ["dataset.reward=reward", "dataset.columns.reward=[]"]])
def test_an_outcome_beside_the_final_observation_goes_to_the_step_before(keys):
    log = stays()
    got = read(log.assign(action=log.action.mask(is_last(log))), *keys)[:]
    assert (len(got.rewards), got.rewards[got.terminated].tolist()) == (44, [100, -100, 100, 100, -100, 100])


@pytest.mark.parametrize(
    ("log", "keys", "remedy"),
    [
        (
            stays().assign(truncated=is_last),
            [],
            ["dataset.columns.terminated=truncated", "dataset.columns.truncated=[]"],
        ),
        (stays().assign(terminated=0), [], ["dataset.columns.terminated=[]"]),
        (stays().assign(obs=lambda log: log.obs.mask(is_last(log))), ["dataset.missing=cut"], ["dataset.missing=hold"]),
    ],
)
def test_outcomes_that_would_be_lost_are_refused_with_a_remedy_that_works(log, keys, remedy):
    with pytest.raises(UserError, match="100% of the reward signal lies in 6 rows") as refusal:
        fql_trainer.train([*TINY, *keys], data=log)
    assert " ".join(remedy) in str(refusal.value)
    assert read(log, *remedy)[:].rewards.sum() == 200


def test_the_transitions_are_checked_at_the_end():
    def warnings(log, *keys):
        return " ".join(read(log, *keys).warnings)

    log = stays([40] * 5, [0] * 5).assign(reward=lambda log: log.obs)
    assert warnings(log) == ""
    holed = log.assign(obs=log.obs.mask(log.index % 4 == 1))
    assert "Only 95 of 200 rows are trained on" in warnings(holed, "dataset.missing=cut")
    assert "The action action equals the observation obs" in warnings(log.assign(action=log.obs))
    held = log.action.where(log.index % 8 == 0).ffill()
    assert "equals" not in warnings(log.assign(action=held, obs=held.shift(fill_value=0)))
    born = pd.to_datetime("1970-01-01") + pd.to_timedelta(log.episode * 400, "D")
    assert "The dates in Born were not read" in warnings(log.assign(Born=born))


@pytest.mark.parametrize("name", ["Times", "Zeitpunkt", ""])
def test_a_column_of_dates_is_the_time_whatever_its_name(name):
    log = pd.DataFrame({name: pd.date_range("2024-01-15", periods=60, freq="5min"), "obs": np.arange(60.0)})
    got = read(log.assign(action=np.sin(log.obs), reward=log.obs).drop(30)[::-1])[:]
    assert (len(got.rewards), set((got.next_observations - got.observations).ravel())) == (57, {1})


@pytest.mark.parametrize("flag", ["terminal", "terminated", "done"])
def test_a_flag_that_marks_the_time_limit_is_no_termination(flag):
    log = stays((30, 12, 30, 30, 30, 30), [0] * 6).assign(reward=lambda log: log.obs, **{flag: is_last})
    assert read(log).terminations == read(log, "dataset.max_episode_steps=30").terminations == 1
    assert read(log, "dataset.max_episode_steps=30").warnings == []
    assert read(log, f"dataset.columns.terminated={flag}").terminations == 6
    assert read(log.assign(obs_left=log.groupby("episode").cumcount(ascending=False))).terminations == 6


def time_steps(layout, idle=0.0):
    """Four episodes of 10 steps, of which the second terminates. An action is a move, and earns twice that."""
    actions = np.random.default_rng(0).uniform(1, 2, (4, 10))
    lagging, leading = (np.pad(actions, [(0, 0), pad], constant_values=idle).ravel() for pad in ((1, 0), (0, 1)))
    discount = np.ones(44)
    discount[20 if layout == "TF-Agents" else 21] = 0
    return {
        "observation": np.pad(actions.cumsum(1), [(0, 0), (1, 0)]).ravel(),
        "action": lagging if layout == "DrQ" else leading,
        "reward": 2 * (leading if layout == "TF-Agents" else lagging),
        "discount": discount,
        "step_type": np.tile([0, *[1] * 9, 2], 4),
    }


@pytest.mark.parametrize("idle", [0.0, np.nan])
@pytest.mark.parametrize("layout", ["DrQ", "TF-Agents", "dm_env"])
def test_step_types_give_the_same_transitions_in_every_layout(layout, idle):
    content = time_steps(layout, idle)
    worded = pd.DataFrame(content).assign(step_type=np.array(["FIRST", "MID", "StepType.LAST"])[content["step_type"]])
    for dataset in (in_memory(content), read(pd.DataFrame(content)), read(worded, "dataset.max_episode_steps=10")):
        got = dataset[:]
        np.testing.assert_allclose(got.next_observations - got.observations, got.actions, atol=1e-5)
        np.testing.assert_allclose(got.rewards, 2 * got.actions[:, 0], rtol=1e-6)
        assert (len(dataset), len(dataset.returns), np.flatnonzero(got.terminated).tolist()) == (40, 4, [19])
    np.testing.assert_array_equal(content["reward"], time_steps(layout, idle)["reward"])


def test_another_kind_of_step_type_is_left_unread():
    log = stays().assign(step_type=["charge", "rest"] * 25, discount="10%")
    assert read(log).rows.unread == ["step_type", "discount"]
    assert read(log.assign(step_type=np.arange(50) // 7 % 3)).fingerprint == read(stays()).fingerprint


def with_final_rows(action, reward, labels=False):
    log = stays([10] * 4, [0] * 4).assign(reward=lambda log: log.obs.abs(), obs_2=np.arange(40.0) % 7)
    log = log.assign(action=np.where(log.action > 0.5, "heat", "cool") if labels else log.action).astype(object)
    log.loc[is_last(log), ["action", "reward"]] = action, reward
    return log


@pytest.mark.parametrize("labels", [False, True])
@pytest.mark.parametrize("missing", ["refuse", "hold"])
@pytest.mark.parametrize(("action", "reward"), [("", 0), ("n/a", "n/a"), ("None", 0), ("-", "-")])
def test_a_final_observations_row_may_say_in_words_that_it_has_no_step(action, reward, missing, labels):
    clean, worded = read(with_final_rows("", "", labels)), with_final_rows(action, reward, labels)
    dataset = read(worded, f"dataset.missing={missing}")
    assert (len(dataset), dataset.fingerprint, dataset.spec.action) == (36, clean.fingerprint, clean.spec.action)


def test_a_final_observation_with_a_dropout_is_held_and_an_empty_one_is_not_made_up():
    log = with_final_rows("", "").assign(terminated=lambda log: log.index == 9)
    log.loc[9, "obs_2"], log.loc[19, ["obs", "obs_2"]] = np.nan, np.nan
    dataset = read(log, "dataset.missing=hold")
    assert (len(dataset), dataset.terminations, dataset[8:9].next_observations[0, 1]) == (35, 1, 1)


def test_arrays_may_have_a_row_without_an_action_for_the_final_observation():
    log = with_final_rows(np.nan, np.nan)
    arrays = {name: log[name].to_numpy(float) for name in ("episode", "obs", "action", "reward")}
    assert in_memory(arrays).fingerprint == read(log.drop(columns="obs_2")).fingerprint
    arrays["action"] = np.where(np.arange(40) == 14, np.nan, arrays["action"])
    with pytest.raises(UserError, match="action holds NaN at row 14"):
        in_memory(arrays)


@pytest.mark.parametrize("hole", ["no rows", "empty rows"])
def test_no_value_is_held_across_a_hole(hole):
    log = pd.DataFrame({"time": 60.0 * np.arange(90), "obs": np.repeat([20, np.nan, 80], [30, 35, 25]), "action": 0.5})
    log.loc[30:59, "action"] = np.nan
    log = log.drop(range(30, 60)) if hole == "no rows" else log
    got = read(log.assign(reward=1), "dataset.missing=hold")[:]
    assert (len(got.rewards), (got.next_observations - got.observations).any()) == (53, False)


def test_a_daily_schedule_is_not_taken_for_interleaved_environments():
    rng = np.random.default_rng(0)
    log = pd.DataFrame(np.tile(rng.uniform(20, 25, (24, 3)), (20, 1)), columns=["obs_0", "obs_1", "action"])
    assert "interleaved" in str(read(log).warnings)
    assert "interleaved" not in str(read(log.assign(time=3600 * log.index)).warnings)


@pytest.mark.parametrize(
    "text", ["obs>=-1 & obs<=1", "~(obs<-1 | obs>1)", "obs>=-1 & obs<=1 | obs>9", "(obs>=-1)&(obs<=1)"]
)
def test_and_and_or_bind_as_in_pandas(text):
    log = stays()
    assert read(log, f"dataset.reward='{text}'").rows.rewards.tolist() == log.eval(text).tolist()


@pytest.mark.parametrize(("text", "cause"), [("~obs>1", "in brackets"), ("episode & 4", "must be a condition")])
def test_what_they_would_misread_is_refused(text, cause):
    with pytest.raises(UserError, match=cause):
        read(stays(), f"dataset.reward='{text}'")


def test_a_lone_large_reward_in_a_last_row_is_no_pattern():
    log = stays([40] * 8, [0] * 8).assign(reward=lambda log: 0.01 * log.obs)
    log.loc[39, "reward"] = -3
    for dataset in (read(log), read(log.assign(truncated=is_last))):
        assert (dataset.terminations, dataset.reward_fault) == (0, None)
    assert read(log.assign(reward=-1.0 * (log.index == 39))).terminations == 1


def test_a_cost_that_grows_to_the_end_is_no_outcome():
    log = stays([20] * 8, [0] * 8).assign(reward=lambda log: -(1.5 ** log.groupby("episode").cumcount()))
    assert (read(log).terminations, read(log).reward_fault) == (0, None)


def test_outcomes_are_found_among_shaped_rewards_and_beside_a_final_observation():
    log = stays([20] * 10, [15, -15] * 5, step_reward=4 * np.sin(np.arange(200)))
    for dataset in (read(log), read(log.assign(action=log.action.mask(is_last(log))))):
        assert (dataset.terminations, dataset[:].rewards.sum()) == (10, pytest.approx(log.reward.sum(), abs=1e-3))


def test_a_sparse_reward_lags_in_dm_envs_steps_and_not_in_those_of_tf_agents():
    content = time_steps("dm_env") | {"reward": 1.0 * (np.arange(44) == 7)}
    assert in_memory(content)[:].rewards.argmax() == 6
    assert in_memory(content | {"next_step_type": np.roll(content["step_type"], -1)})[:].rewards.argmax() == 7


def test_episode_ids_overrule_a_step_type():
    log = stays([60] * 2, [0] * 2).assign(step_type=lambda log: np.minimum(log.index % 30, 1))
    assert len(read(log).returns) == 2


def test_a_slow_column_is_held_past_a_row_that_lacks_only_its_action():
    log = stays([100], [0]).assign(obs_set=[5.0] + [np.nan] * 99)
    assert len(read(log.assign(action=log.action.mask(log.index == 10)), "dataset.missing=hold")) == 97
