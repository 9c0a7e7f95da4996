"""Faults in data that other tools let through. More are in test_flat, test_minari and test_scaling."""

import json
import re
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

import fql_trainer
from fql_trainer import UserError
from fql_trainer.cli.main import main
from fql_trainer.replay import replay
from fql_trainer.replay.windows import BatchSpec
from tests.helpers import PENDULUM, TINY, arrays, identity, metrics, save, task


def walk(rows=600, length=200, width=2):
    """Smooth paths, each from a new start."""
    rng = np.random.default_rng(1)
    starts = 5 * rng.normal(size=(rows // length, 1, width))
    return (starts + 0.02 * rng.normal(size=(rows // length, length, width)).cumsum(1)).reshape(rows, width)


def warnings_of(*settings):
    return " ".join(task(*settings).dataset.warnings)


def test_resets_that_the_flags_miss_are_noticed():
    found = warnings_of(save(rows=600, length=600, observations=walk()))
    assert "jump inside an episode in 2 places. The first is after step 199 of episode 0" in found
    assert warnings_of(save(rows=600, length=200, observations=walk())) == ""


def test_a_switch_that_trembles_may_jump():
    observations = walk()
    observations[:, 1] = (np.arange(600) % 200 > 150) + 1e-11 * observations[:, 1]
    assert warnings_of(save(rows=600, length=200, observations=observations)) == ""


def test_an_impact_in_a_column_that_resets_leave_alone_is_not_taken_for_one():
    observations = walk(6000, 200, width=10)
    observations[:, 1] = 1e-4 * np.random.default_rng(0).normal(size=6000) + 0.01 * (np.arange(6000) % 200 == 50)
    assert warnings_of(save(rows=6000, length=200, observations=observations)) == ""
    observations[300:400, 0] += 30
    found = warnings_of(save(rows=6000, length=200, observations=observations))
    assert "in 1 place. The first is after step 99 of episode 1 (counting from 0), where column 0" in found


def test_resets_are_noticed_in_a_stream_that_was_cut_into_equal_pieces():
    observations = walk(6000, 6000, width=10)
    observations[:, 1] = 0.01 * (np.arange(6000) % 2050)
    assert "jump inside an episode in 2 places" in warnings_of(save(rows=6000, length=200, observations=observations))


@pytest.mark.parametrize("flag", ["terminals", "timeouts"])
@pytest.mark.parametrize(("flagged", "lengths"), [([19, 39, 59], [20] * 6), (range(50, 60), [60] * 2)])
def test_lone_flags_divide_a_group_and_flags_that_stay_set_do_not(flag, flagged, lengths):
    with h5py.File("log.h5", "w") as file:
        for name in ("run_0", "run_1"):
            steps = {"observations": walk(60, 20), "actions": walk(60, 20), "rewards": np.ones(60)}
            file.create_group(name).update(steps | {flag: np.isin(np.arange(60), flagged)})
    assert task("dataset.path=log.h5").dataset.returns.tolist() == lengths


def test_the_unused_part_of_a_buffer_is_noticed():
    content = arrays(rows=200)
    for values in content.values():
        values[120:] = 0
    assert "The last 80 rows hold only zeros" in warnings_of(save(rows=200, **content))


def test_runs_of_terminals_stop_the_bootstrap_and_not_the_episode():
    at_goal = (np.arange(600) % 200 >= 150) & (np.arange(600) % 200 < 170)
    setting = save(rows=600, length=200, observations=walk(), terminals=at_goal, rewards=at_goal)
    dataset = task(setting).dataset
    assert (dataset.returns.tolist(), dataset.terminations, len(dataset)) == ([20] * 3, 60, 597)
    assert "dataset.terminals=end" in dataset.warnings[0]
    window = replay.Replay(dataset, identity(dataset), torch.device("cpu")).read(torch.tensor([148]), BatchSpec(5))
    assert (window["next", "reward"].tolist(), window["next", "terminated"].item()) == ([[0, 0, 1, 0, 0]], True)
    assert len(task(setting, "dataset.terminals=end").dataset.returns) == 63

    unmarked = save(rows=600, observations=walk(), terminals=at_goal, timeouts=None)
    assert "dataset.terminals=continue" in warnings_of(unmarked)
    assert len(task(unmarked, "dataset.terminals=continue", "dataset.max_episode_steps=200").dataset.returns) == 3


def test_one_flag_for_all_ends_is_told_apart_by_the_limit():
    done = np.isin(np.arange(70), [9, 29, 49, 69])
    setting = save(rows=70, terminals=None, timeouts=None, done=done)
    assert "after exactly 20 steps in 3 episodes" in warnings_of(setting)
    assert (
        task(setting).dataset.terminations,
        task(setting, "dataset.columns.terminated=done").dataset.terminations,
    ) == (1, 4)
    dataset = task(setting, "dataset.max_episode_steps=20").dataset
    assert (dataset.terminations, len(dataset.returns), len(dataset), dataset.warnings) == (1, 4, 67, [])


def test_interleaved_environments_use_their_stored_successors():
    paths = walk(600, 300).reshape(2, 300, 2)
    now, after = (part.swapaxes(0, 1).reshape(-1, 2) for part in (paths[:, :-1], paths[:, 1:]))
    dataset = task(save(rows=598, observations=now, next_obs=after, timeouts=None)).dataset
    np.testing.assert_allclose(dataset[:].next_observations, after, atol=1e-6)
    assert dataset[:].last.all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": np.zeros(60)}, "no reward signal: every reward is 0"),
        ({"observations": arrays()["observations"] * [1, 0, 0]}, "Observation columns 1, 2 never change"),
        ({"observations": np.tile(arrays()["observations"][:20], (3, 1))}, "2 of 3 episodes are duplicates"),
        ({"actions": np.linspace(-2.5, 2.5, 60)}, "actions lie outside their bounds"),
        ({"terminals": np.arange(60) % 20 == 19, "timeouts": np.zeros(60)}, "looks like a time limit"),
    ],
)
@pytest.mark.slow
def test_inspect_and_training_give_the_same_warning(changes, message, capsys):
    settings = [save(**changes), *PENDULUM]
    assert main(["inspect", *settings, "--json"]) == 0
    (warning,) = json.loads(capsys.readouterr().out)["warnings"]
    assert message in warning
    assert fql_trainer.train([*TINY, "algo=bc", "trainer.steps=1", *settings]).summary["dataset"]["warnings"] == [
        warning
    ]
    assert f"WARNING: {warning}" in capsys.readouterr().err


def test_episodes_longer_than_the_evaluations_are_pointed_out():
    assert "up to 300 steps, but evaluation stops after 200" in warnings_of(save(rows=600, length=300), *PENDULUM[:2])


def test_inspect_shows_what_became_what_and_the_rewards_before_any_training(capsys):
    rows = [f"{i // 4},{i},{i % 4 / 2},{i // 4 - 1},x" for i in range(12)]
    Path("log.csv").write_text("\n".join(["Title", "episode,obs_speed,action,reward,\x1b[2Jnote", *rows]))
    assert main(["inspect", "dataset.path=log.csv"]) == 0
    shown = capsys.readouterr().out
    for line in (
        r"observation +obs_speed",
        r"not read +\\x1b\[2Jnote",
        r"3 episodes of 4 steps: 0 terminated, 3 truncated",
        r"Rows that are not trained on, because no next observation.*: 3",
        r"-4  #{40} 1",
        r"reward +-1 +0 +1",
        r"action +0 +0.75 +1.5  bounds 0 to 1.5",
    ):
        assert re.search(f"^ +{line}$", shown, re.MULTILINE), line
    assert main(["inspect", "log.csv"]) == 2


def test_validation_holds_out_whole_episodes_and_logs_their_losses():
    episode = np.arange(200) // 20
    setting = save(rows=200, rewards=episode), "dataset.validation=0.3"
    loaded = task(*setting)
    held, kept = (set(part[:].rewards.tolist()) for part in (loaded.validation, loaded.training))
    assert (len(held), len(loaded.validation), held | kept, held & kept) == (3, 57, set(range(10)), set())

    # Held-out actions are the opposite of all others, so learning the rest must raise their loss.
    setting = save(rows=200, actions=np.where(np.isin(episode, [*held]), -1.0, 1.0)), setting[1]
    run = fql_trainer.train([*TINY, *setting, "algo=bc", "algo.lr=0.03", "trainer.steps=100", "trainer.log_every=50"])
    last = metrics(run.path)[-1]
    assert (last["train/loss_actor"], last["validation/loss_actor"]) == pytest.approx((0, 4), abs=0.1)
    assert run.summary["dataset"]["validation"] == {"episodes": 3, "transitions": 57}
    with pytest.raises(UserError, match="would leave none of 1 to train on"):
        task(save(length=60), "dataset.validation=0.1")


@pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_data_too_large_for_the_device_stays_on_the_host_and_gives_the_same_batches(device, monkeypatch, caplog):
    dataset = task(save()).dataset
    if device == "meta":  # only a machine with a GPU can pin memory
        monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)

    def read():
        source = replay.Replay(dataset, identity(dataset), torch.device(device))
        return source._index.device.type, source.read(torch.arange(20), BatchSpec(3, next_action=True)).to_dict()

    expected = read()[1]
    monkeypatch.setattr(replay, "fits_on", lambda device, dataset: False)
    home, batch = read()
    assert (home, "stays in host memory" in caplog.text) == ("cpu", True)
    torch.testing.assert_close(batch, expected)
