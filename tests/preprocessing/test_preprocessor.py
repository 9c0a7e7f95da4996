"""Action bounds, and what reaches the replay buffer."""

import numpy as np
import pytest
import torch

from fql_trainer import UserError
from fql_trainer.preprocessing.fitting import fit_preprocessor
from fql_trainer.replay.replay import Replay
from tests.helpers import PENDULUM, arrays, job, save, task


def scaled(*settings):
    dataset = task(*settings).dataset
    scaling = fit_preprocessor(dataset, job(*settings).settings.dataset)
    return dataset, scaling, Replay(dataset, scaling, torch.device("cpu")).read(torch.arange(len(dataset)))


def test_observations_are_standardised_and_a_constant_column_stays_harmless():
    observations = arrays()["observations"] * [1e4, 1e-4, 0] + [5, 0, 0.1]
    _, scaling, replay = scaled(save(observations=observations))
    torch.testing.assert_close(replay["observation"].mean(0), torch.zeros(3), atol=1e-5, rtol=0)
    torch.testing.assert_close(replay["observation"].std(0, correction=0), torch.tensor([1.0, 1, 0]))
    torch.testing.assert_close(replay["next", "observation"][0], replay["observation"][1])
    assert scaling.observation_in({"vector": torch.tensor([0, 0, 0.2])})[2] == pytest.approx(0.1)


def test_scaling_can_be_turned_off_and_rewards_moved():
    dataset, _, replay = scaled(save(), "dataset.normalize=false", "dataset.reward_scale=2", "dataset.reward_shift=-1")
    np.testing.assert_array_equal(replay["observation"], dataset[:].observations)
    np.testing.assert_allclose(replay["next", "reward"][:, 0], 2 * dataset[:].rewards - 1)


def test_actions_go_in_strictly_inside_the_box_and_come_back_in_the_users_units():
    actions = np.stack([np.linspace(0, 100, 60), np.full(60, 7.0)], 1)
    dataset, scaling, replay = scaled(save(actions=actions))
    assert replay["action"][0].tolist() == pytest.approx([-1 + 1e-5, 0])
    np.testing.assert_allclose(scaling.action_out(replay["action"]), dataset[:].actions, atol=1e-3)
    assert scaling.action_out(torch.ones(2)).tolist() == [100, 7]


@pytest.mark.parametrize(
    ("settings", "bounds"),
    [
        ([], [-0.5, 1.5]),
        (PENDULUM, [-2, 2]),
        ([*PENDULUM, "dataset.action_high=3"], [-2, 3]),
        (["dataset.action_low=[-4]"], [-4, 1.5]),
    ],
)
def test_bounds_come_from_the_settings_then_the_simulator_then_the_data(settings, bounds):
    dataset = task(save(actions=np.linspace(-0.5, 1.5, 60)), *settings).dataset
    assert [*dataset.actions.low, *dataset.actions.high] == bounds


def test_some_actions_outside_the_bounds_are_clipped_with_a_warning():
    dataset, _, replay = scaled(save(actions=np.linspace(-2.95, 2.95, 60)), *PENDULUM)
    assert "20 of 60 actions lie outside" in dataset.warnings[0]
    assert replay["action"].abs().max() < 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (PENDULUM, "runs from 0.5 to 100, mostly far outside its bounds of -2 to 2"),
        (["dataset.action_low=[0,0]"], "has 2 numbers, but an action has 1"),
        (["dataset.action_low=5", "dataset.action_high=4"], "above its upper bound"),
    ],
)
def test_bounds_that_cannot_be_right_are_refused(settings, message):
    with pytest.raises(UserError, match=message):
        task(save(actions=np.linspace(0.5, 100, 60)), *settings)


def test_whole_numbers_can_be_declared_quantities():
    assert task(save(actions=np.arange(60)), "dataset.actions=continuous").dataset.actions.high == 59


def test_return_range_sets_the_best_and_worst_episode_1000_apart():
    _, scaling, _ = scaled(save(rewards=np.repeat([1.0, 3.0, 2.0], 20)), "dataset.reward_scale=return_range")
    assert scaling.reward_scale == 1000 / (60 - 20)
    with pytest.raises(UserError, match="episodes with different returns"):
        scaled(save(rewards=np.ones(60)), "dataset.reward_scale=return_range")
