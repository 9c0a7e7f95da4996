"""Team data and discrete actions: PyMARL's batches, and flat arrays with an agent axis."""

import h5py
import numpy as np
import pytest
import torch

from fql_trainer import UserError
from fql_trainer.replay.replay import Replay
from fql_trainer.replay.windows import BatchSpec
from fql_trainer.specs import TaskSpec
from tests.helpers import identity, random_arrays, save, task

TEAM = TaskSpec.flat(3, 4, discrete=True, agents=2, state_size=5)


def everything(setting, *more, window=1):
    dataset = task(setting, *more).dataset
    return Replay(dataset, identity(dataset), torch.device("cpu")).read(torch.arange(len(dataset)), BatchSpec(window))


def pymarl(padding=0.0, lengths=(1, 3, 2), **changes):
    """Slot t of episode e holds 10·e + t. The last episode is cut off, and the others terminate."""
    slot = np.arange(4)
    number = 10.0 * np.arange(3)[:, None] + slot
    steps = np.array(lengths)[:, None]

    def padded(shape, values, stop):
        real = np.where(slot < stop, values, padding)
        return np.broadcast_to(real.reshape(3, 4, *[1] * len(shape)), (3, 4, *shape))

    content = {
        "obs": padded((2, 3), number, steps + 1),
        "state": padded((5,), -number, steps + 1),
        "avail_actions": padded((2, 4), 1, steps + 1),
        "actions": padded((2, 1), slot, steps),
        "reward": padded((1,), number, steps),
        "terminated": padded((1,), (slot == steps - 1) & [[True], [True], [False]], steps),
        "filled": (slot <= steps)[..., None],
    }
    with h5py.File("batch.h5", "w") as file:
        file.update(content | changes)
    return "dataset.path=batch.h5"


@pytest.mark.parametrize("padding", [0.0, np.nan])
def test_padding_and_the_action_never_taken_are_left_out(padding):
    batch = everything(pymarl(padding))
    numbers = torch.tensor([0.0, 10, 11, 12, 20, 21])
    assert torch.equal(batch["agents", "observation"], numbers[:, None, None].expand(6, 2, 3))
    assert torch.equal(batch["next", "agents", "observation"], batch["agents", "observation"] + 1)
    assert torch.equal(batch["next", "state"], -(numbers + 1)[:, None].expand(6, 5))
    assert torch.equal(batch["next", "agents", "reward"], numbers[:, None, None].expand(6, 2, 1))
    assert batch["agents", "action"][:, 1, 0].tolist() == [0, 0, 1, 2, 0, 1]
    assert batch["next", "agents", "terminated"][:, 0, 0].tolist() == [1, 0, 0, 1, 0, 0]
    assert batch["next", "agents", "done"][:, 0, 0].tolist() == [1, 0, 0, 1, 0, 1]
    dataset = task(pymarl(padding)).dataset
    assert dataset.spec.same_shapes(TEAM)
    assert dataset.returns.tolist() == [0, 33, 41]


def test_a_given_time_limit_tells_which_terminations_are_none():
    assert task(pymarl(), "dataset.max_episode_steps=3").dataset[:].terminated.tolist() == [1, 0, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"filled": np.array([[1, 0, 1, 0]] * 3)}, "Episode 0 has a filled slot after an empty one"),
        ({"reward": np.zeros((3, 5, 1))}, r"reward has shape \(3, 5, 1\), but filled has 3 episodes of 4 slots"),
        ({"state": np.full((3, 4, 5), np.nan)}, "state of episode 0 holds NaN at row 0, column 0"),
    ],
)
def test_a_broken_batch_is_named(changes, message):
    with pytest.raises(UserError, match=message):
        task(pymarl(**changes))


def flat(**changes):
    content = random_arrays(TEAM, 40) | changes
    with h5py.File("team.h5", "w") as file:
        file.update({name: value for name, value in content.items() if value is not None})
    return "dataset.path=team.h5"


def test_the_same_team_saved_in_other_ways_is_the_same_data():
    plain = random_arrays(TEAM, 40)
    expected = everything(flat()).to_dict()
    by_agent = {f"{name}/agent_{i}": plain[name][:, i] for name in ("observations", "actions") for i in range(2)}
    for changes in (
        {"actions": plain["actions"][..., None].astype(float), "rewards": plain["rewards"][..., None]},
        {name: np.repeat(plain[name][:, None], 2, 1) for name in ("terminals", "timeouts")},
        {"action_masks": None, "avail_actions": plain["action_masks"].astype(np.int32)},
        by_agent | {"observations": None, "actions": None},
    ):
        torch.testing.assert_close(everything(flat(**changes)).to_dict(), expected)


def test_an_episode_goes_on_until_every_agent_has_ended():
    terminals, timeouts = np.zeros((2, 40, 2), bool)
    terminals[3:6, 0], terminals[5, 1], terminals[9, 0], timeouts[9, 1] = True, True, True, True
    setting = flat(terminals=terminals, timeouts=timeouts, rewards=np.tile([1.0, 3.0], (40, 1)))
    dataset = task(setting).dataset
    assert (dataset.returns.tolist(), dataset.terminations) == ([12, 8, 60], 1)
    window = everything(setting, window=3)["next", "agents"][2]
    assert (window["terminated"].tolist(), window["reward"].tolist()) == ([[True], [False]], [[1] * 3, [3] * 3])


def test_a_next_state_that_the_file_lacks_never_comes_from_another_episode():
    number = np.arange(40.0)
    observations = np.broadcast_to(number[:, None, None], (40, 2, 3))
    ends = {"terminals": np.zeros(40), "timeouts": number % 10 == 9}
    batch = everything(flat(observations=observations, next_observations=observations + 1, states=number, **ends))
    assert batch["next", "state"][:, 0].tolist() == [n for n in range(40) if n % 10]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"actions": np.zeros((40, 3))}, r"shape \(40, 2, 3\), and actions \(40, 3\)"),
        ({"rewards": np.zeros((40, 3))}, "one for each of the 2 agents"),
        (
            {"actions": np.full((40, 2), 4)},
            "the action in row 0 is 4, but a discrete action is a whole number from 0 to 3",
        ),
        (
            {"observations": None, "actions": None, "observations/a": np.zeros((40, 3))}
            | {"observations/b": np.zeros((40, 5)), "actions/a": np.zeros(40), "actions/b": np.zeros(40)},
            "agents differ in size .*Pad them",
        ),
    ],
)
def test_a_team_that_cannot_be_right_is_refused(changes, message):
    with pytest.raises(UserError, match=message):
        task(flat(**changes))


def test_a_logged_action_that_the_mask_forbids_gets_a_warning():
    shifted = np.roll(random_arrays(TEAM, 40)["action_masks"], 1, 0)
    assert "the mask forbids" in task(flat(action_masks=shifted)).dataset.warnings[0]
    assert task(flat()).dataset.warnings == []


@pytest.mark.parametrize(
    ("settings", "count"), [([], 2), (["dataset.num_actions=5"], 5), (["env=gym", "env.id=Acrobot-v1"], 3)]
)
def test_the_number_of_choices_comes_from_the_settings_then_the_simulator_then_the_data(settings, count):
    dataset = task(save(observation=6, actions=np.arange(60.0) % 2), *settings).dataset
    assert dataset.spec.same_shapes(TaskSpec.flat(6, count, discrete=True))
    assert any("never occur" in warning for warning in dataset.warnings) == (count > 2)


def test_one_hot_actions_can_be_declared_choices():
    dataset = task(save(actions=np.eye(4)[np.arange(60) % 3]), "dataset.actions=discrete").dataset
    assert (dataset.spec.action.size, dataset[:4].actions[:, 0].tolist()) == (4, [0, 1, 2, 0])
