"""A policy acts on a log's own rows, remembers its history, and exports all of that."""

import contextlib
import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from tensordict import TensorDict

import fql_trainer
from fql_trainer import UserError
from fql_trainer.cli.main import main
from fql_trainer.preprocessing.fitting import fit_preprocessor
from fql_trainer.replay.replay import Replay
from fql_trainer.replay.windows import BatchSpec
from fql_trainer.specs import History
from tests.data.logs import KEYS, room_log
from tests.helpers import PENDULUM, TINY, job, random_arrays, save, spec_for, task

HISTORY = ["model.history=3", "model.history_actions=true"]


def trained(*keys, log=None):
    (room_log() if log is None else log).to_csv("log.csv", index=False)
    run = fql_trainer.train([*TINY, "dataset.path=log.csv", "hydra.run.dir=run", *keys])
    return fql_trainer.load_policy(run.path)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("room")):
        trained(*KEYS, *HISTORY)
        return Path("run").resolve()


def steps_of_three_rooms(count=12):
    log = room_log()
    return [log.iloc[[step, 95 + step, 200 + step]] for step in range(count)]


def decisions(policy, frames):
    policy.reset()
    return pd.concat([policy.decide(frame, seed=step) for step, frame in enumerate(frames)])


@pytest.mark.parametrize("algo", ["fql", "fql algo.chunk=2", "iql", "ifql", "rebrac", "bc", "flow_bc"])
def test_every_algorithm_answers_with_values_that_the_log_could_hold(algo):
    answers = decisions(trained(*KEYS, *HISTORY, *f"algo={algo}".split()), steps_of_three_rooms())
    assert list(answers) == ["Setpoint [°C]", "Booster", "Fan", "Valve", "unfamiliar"]
    assert answers.index[:3].tolist() == [0, 95, 200]
    assert answers["Setpoint [°C]"].between(25, 70).all()
    for name in ("Booster", "Fan", "Valve"):
        assert set(answers[name]) <= set(room_log()[name])


def test_a_clone_learns_switches_levels_and_labels_from_categories_and_the_clock():
    log = room_log(600).ffill()
    log["Booster"] = np.where(log["Timestamp"].dt.hour < 12, "ON", "OFF")
    log["Fan"] = log["Mode"].map({"night": 100, "occupied": 0, "weekend": 50})
    log["Valve"] = log["Mode"].map({"night": "heat", "occupied": "bypass", "weekend": "cool"})
    answers = trained(*KEYS, "algo=bc", "trainer.steps=400", "algo.lr=2e-2", log=log).decide(log)
    assert (answers[["Booster", "Fan", "Valve"]] == log[["Booster", "Fan", "Valve"]]).mean().min() > 0.95


@pytest.mark.parametrize("algo", ["fql", "rebrac", "iql", "ifql"])
def test_a_critic_is_asked_only_about_legal_values(algo, monkeypatch):
    asked, forward = [], fql_trainer.models.CriticEnsemble.forward

    def noting(critic, observation, action):
        asked.append(action.detach().reshape(-1, action.shape[-1]))
        return forward(critic, observation, action)

    monkeypatch.setattr(fql_trainer.models.CriticEnsemble, "forward", noting)
    trained(*KEYS, f"algo={algo}", "trainer.debug=true", "trainer.steps=2").decide(room_log()[:3], candidates=4)
    _, booster, fan, valve = torch.cat(asked).split([1, 1, 1, 3], -1)
    assert (set(booster.unique().tolist()), set(fan.unique().tolist())) == ({-1, 1}, {-1, 0, 1})
    assert valve.sort().values.unique(dim=0).tolist() == [[-1, -1, 1]]


def test_fql_learns_to_turn_a_switch_that_the_log_mostly_leaves_off():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"obs": rng.choice([-1.0, 1.0], 2_000), "action_0": rng.random(2_000), "terminal": 1})
    log["action_1"] = np.where(rng.random(2_000) < 0.3, "ON", "OFF")
    log["reward"] = log["obs"] * (log["action_1"] == "ON")
    policy = trained("trainer.steps=600", "algo.lr=1e-2", "algo.alpha=0.1", "algo.flow_steps=2", log=log)
    assert ((policy.decide(log, seed=0)["action_1"] == "ON") == (log["obs"] > 0)).mean() > 0.9


def test_rows_may_be_typed_as_the_log_had_them(run):
    policy, frames = fql_trainer.load_policy(run), steps_of_three_rooms()
    expected = decisions(policy, frames)
    as_text = [
        frame.astype(object).map(lambda cell: "" if pd.isna(cell) else str(cell).replace(".", ",")) for frame in frames
    ]
    in_a_zone = [frame.assign(Timestamp=frame["Timestamp"].dt.tz_localize("Asia/Tokyo")) for frame in frames]
    for other in (as_text, in_a_zone, [frame.rename(columns=str.upper) for frame in frames]):
        pd.testing.assert_frame_equal(decisions(policy, other), expected)
    for one in (frames[0].iloc[0], frames[0].iloc[0].to_dict(), frames[0][:1].to_dict("records")):
        assert decisions(policy, [one])["Setpoint [°C]"].item() == pytest.approx(expected.iloc[0, 0])


def test_an_empty_value_is_held_until_a_reset(run):
    policy, frames = fql_trainer.load_policy(run), steps_of_three_rooms()
    log = room_log().ffill()
    pd.testing.assert_frame_equal(decisions(policy, frames), decisions(policy, [log.loc[own.index] for own in frames]))
    with pytest.raises(UserError, match=r"Room \[°C\] is empty, and has had no value since the last reset"):
        decisions(policy, frames[7:])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda rows: rows.assign(Mode="holiday"),
            "Mode is 'holiday', .* never held. Pass one of night,",
        ),
        (lambda rows: rows.assign(Mode=7), "Mode cannot be 7"),
        (lambda rows: rows.drop(columns="Timestamp"), r"no Timestamp\. This policy takes Room \[°C\], Mode, Timestamp"),
        (lambda rows: rows.assign(Timestamp="soon"), "Timestamp is 'soon', which is not a time"),
        (lambda rows: rows.assign(**{"Room [°C]": "warm"}), "holds 'warm', which is not a number"),
    ],
)
def test_a_row_that_cannot_be_read_is_named(change, message, run):
    with pytest.raises(UserError, match=message):
        fql_trainer.load_policy(run).decide(change(room_log()[:2]))


@pytest.mark.slow
def test_the_onnx_file_decides_alike_from_its_metadata_alone(run):
    assert main(["export", str(run), "--out", "policy.onnx"]) == 0
    session, frames = onnxruntime.InferenceSession("policy.onnx"), steps_of_three_rooms()
    about = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    assert about["history"] == {"steps": 3, "actions": True}
    assert all(word in str(about["usage"]) for word in ("seconds since midnight", "next_hidden", "NaN", "1 for 'ON'"))
    widths = {own.name: own.shape[1] for own in session.get_inputs()}
    hidden, actions, flags = np.zeros((3, widths["hidden"]), np.float32), [], []
    for step, frame in enumerate(frames):
        day = (frame["Timestamp"] - frame["Timestamp"].dt.normalize()) / pd.Timedelta(days=1)
        frame = frame.assign(Mode=frame["Mode"].map(about["observation_labels"]["Mode"].index))
        frame["time of day"], frame["time of week"] = day, (frame["Timestamp"].dt.day_of_week + day) / 7
        noise = np.random.default_rng(step).standard_normal((3, widths["noise"])).astype(np.float32)
        observation = frame[about["observation_columns"]].to_numpy(np.float32)
        action, hidden, unfamiliar = session.run(None, {"observation": observation, "noise": noise, "hidden": hidden})
        actions.append(action)
        flags += unfamiliar.tolist()
    got, expected = np.concatenate(actions), decisions(fql_trainer.load_policy(run), frames)
    np.testing.assert_allclose(got[:, [0, 2]], expected.iloc[:, [0, 2]], atol=1e-4)
    assert flags == expected["unfamiliar"].tolist()
    for at, name in ((1, "Booster"), (3, "Valve")):
        assert [about["action_levels"][name][int(number)] for number in got[:, at]] == expected[name].tolist()


@pytest.mark.slow
def test_such_a_run_is_ranked_resumed_and_valued(run, capsys):
    trained(*KEYS, "algo=bc")
    assert main(["rank", str(run), "run", "--steps", "3", "--json"]) == 0
    assert len(json.loads(capsys.readouterr().out)["runs"]) == 2
    assert main(["resume", "run", "trainer.steps=30"]) == 0
    rows = room_log()[:5]
    assert np.isfinite(fql_trainer.load_policy(run).q(rows, rows)).all()
    room_log().replace("weekend", "holiday").to_csv("other.csv", index=False)
    assert main(["rank", "run", "dataset.path=other.csv"]) == 2
    assert "has the values night, occupied, weekend in its observation Mode" in capsys.readouterr().err
    assert main([*TINY, *KEYS, "dataset.path=log.csv", f"trainer.init_from={run}"]) == 2
    assert "model.history=3 model.history_actions=true" in capsys.readouterr().err


def test_choices_may_start_from_any_number():
    levels = np.random.default_rng(0).uniform(-1.5, 1.5, 400)
    log = pd.DataFrame({"obs": levels, "action": levels.round().astype(int), "reward": 0.0, "terminal": 1})
    policy = trained("algo=dqn", "dataset.actions=discrete", "trainer.steps=200", "algo.lr=2e-2", log=log)
    assert policy.act([[-1.2], [0], [1.2]]).tolist() == [-1, 0, 1]
    assert policy.decide(pd.DataFrame({"obs": [-1.2, 1.2]}))["action"].tolist() == [-1, 1]
    assert policy.q([-1.2], -1) > policy.q([-1.2], 1)


@pytest.mark.parametrize("actions", [False, True])
@pytest.mark.parametrize("kind", ["algo=fql", "algo=dqn mixer=vdn"])
def test_training_sees_the_history_that_acting_builds(kind, actions, monkeypatch):
    chosen = job(*kind.split())
    np.savez("data.npz", **random_arrays(spec_for(chosen.agent), 60))
    dataset = task("dataset.path=data.npz").dataset
    preprocessor = fit_preprocessor(dataset, chosen.settings.dataset, History(3, actions))
    replay, policy = Replay(dataset, preprocessor, torch.device("cpu")), fql_trainer.Policy(chosen.agent, preprocessor)
    assert replay.nbytes == Replay(dataset, fit_preprocessor(dataset, chosen.settings.dataset), replay.device).nbytes
    seen, state = [], None
    for row, observation in enumerate(torch.from_numpy(dataset.rows.observations)):
        logged = torch.from_numpy(dataset.actions.values[row])
        logged = logged[..., 0].long() if dataset.spec.action.discrete else logged
        monkeypatch.setattr(policy, "plan", lambda parts, *_, logged=logged: seen.append(parts) or (logged, {}))
        state = policy.step(observation, None, state)[1]
        state = state if dataset.has_next_row[row] else None
    seen = torch.stack([TensorDict(parts) for parts in seen])
    for window in (1, 2):
        batch = replay.read_raw(torch.arange(len(dataset)), BatchSpec(window=window))
        torch.testing.assert_close(dict(batch["observation"]), dict(seen[dataset.index]))
        last = dataset.index + np.asarray(batch.get("steps_to_next_obs", 1)) - 1
        goes_on = dataset.has_next_row[last]
        torch.testing.assert_close(dict(batch["next", "observation"][goes_on]), dict(seen[last[goes_on] + 1]))


def test_a_history_begins_anew_with_each_episode():
    dataset = task(save(observations=np.arange(6.0), rows=6, length=3)).dataset
    preprocessor = fit_preprocessor(dataset, job().settings.dataset, History(3))
    batch = Replay(dataset, preprocessor, torch.device("cpu")).read_raw(torch.arange(4), BatchSpec())
    assert batch["observation", "vector"][..., 0].tolist() == [[0, 0, 0], [0, 0, 1], [3, 3, 3], [3, 3, 4]]
    assert batch["next", "observation", "vector"][..., 0].tolist() == [[0, 0, 1], [0, 1, 2], [3, 3, 4], [3, 4, 5]]


@pytest.mark.slow
def test_a_sweep_over_histories_is_evaluated_and_goes_online():
    keys = ["-m", *TINY, *PENDULUM, save(), "algo=iql", "trainer.online_steps=25", "model.history_actions=true"]
    assert main([*keys, "model.history=1,2", "seed=0,1", "hydra.sweep.dir=grid"]) == 0
    assert [fql_trainer.load_policy(f"grid/{n}").spec.history.steps for n in range(4)] == [1, 1, 2, 2]
    assert main(["evaluate", "grid/3"]) == 0


def test_new_rows_are_read_with_the_logs_decimal_mark_and_labels():
    log = pd.DataFrame({"obs [W]": ["2.565", "980,5", "1.200"] * 9, "obs_mode": ["1", "auto", "off"] * 9, "reward": 1})
    policy = trained("algo=bc", "dataset.missing=hold", log=log.assign(action=np.arange(27) + 1))
    read = policy.scaling.read_observations
    assert read(log[:3]).tolist() == [[2565, 0], [980.5, 1], [1200, 2]]
    assert read({"obs": 2.565, "obs_mode": 1}).tolist() == [pytest.approx(2.565), 0]
    assert read({"obs": "7", "obs_mode": "n/a"})[1].isnan()


def test_the_networks_see_the_newest_observation_and_the_standardised_changes():
    dataset = task(save(observations=100 + np.arange(6) / 8, rows=6, length=3)).dataset
    preprocessor = fit_preprocessor(dataset, job().settings.dataset, History(3))
    features = Replay(dataset, preprocessor, torch.device("cpu")).read(torch.tensor([1]))["next", "observation"]
    newest = (100.25 - preprocessor.observation_mean) / preprocessor.observation_std
    assert features.tolist() == [pytest.approx([1, 1, newest.item()])]


def named(frames):
    return [frame.set_axis(["north", "south", "west"]) for frame in frames]


def test_named_systems_keep_their_memory_in_any_order_and_a_new_one_starts_afresh(run):
    policy, (first, second) = fql_trainer.load_policy(run), named(steps_of_three_rooms(2))
    noise = np.zeros(policy.noise_size)

    def after_the_first(rows):
        policy.reset()
        policy.decide(first, noise=noise)
        return policy.decide(rows, noise=noise)

    expected = after_the_first(second)
    pd.testing.assert_frame_equal(after_the_first(second.iloc[[2, 0, 1]]).loc[expected.index], expected, atol=1e-4)
    changed = after_the_first(second.iloc[[1, 0, 2]].rename({"west": "east"}))
    policy.reset()
    fresh = policy.decide(second, noise=noise)
    pd.testing.assert_frame_equal(changed.loc[["north", "south"]], expected.iloc[:2], atol=1e-4)
    assert changed.loc["east"].iloc[0] == pytest.approx(fresh.loc["west"].iloc[0], abs=1e-4)
    assert fresh.loc["west"].iloc[0] != pytest.approx(expected.loc["west"].iloc[0], abs=1e-4)


def test_the_history_holds_the_actions_that_were_applied(run):
    policy, (first, second) = fql_trainer.load_policy(run), named(steps_of_three_rooms(2))

    def setpoints(change):
        policy.reset()
        applied = change(policy.decide(first, seed=0))
        return policy.decide(second, applied=applied, seed=1).iloc[:, 0].to_numpy()

    def lowered_in_the_north(proposed):
        proposed.iloc[0, 0] -= 10
        return proposed

    own, lowered = setpoints(lambda proposed: None), setpoints(lowered_in_the_north)
    np.testing.assert_array_equal(setpoints(lambda proposed: proposed), own)
    assert (lowered != own).tolist() == [True, False, False]
    np.testing.assert_array_equal(setpoints(lambda proposed: lowered_in_the_north(proposed).iloc[::-1]), lowered)
    with pytest.raises(UserError, match="a row for each system of the step before, which had 3 systems"):
        setpoints(lambda proposed: proposed.iloc[:2])


@pytest.mark.slow
def test_the_graph_takes_the_actions_that_were_applied():
    policy = trained(
        "algo=bc", *HISTORY, log=pd.DataFrame(np.random.default_rng(0).random((50, 2)), columns=["obs", "action"])
    )
    session = onnxruntime.InferenceSession(fql_trainer.export("run", "policy.onnx", applied=True).path)
    rows, hidden = np.full((2, 1), 0.5, np.float32), np.zeros((2, sum(policy.state_sizes.values())), np.float32)
    applied = np.array([[np.nan], [0.9]], np.float32)
    for taken in (applied * np.nan, applied):
        action, hidden, _ = session.run(None, {"observation": rows, "hidden": hidden, "applied": taken})
    first = policy.decide(pd.DataFrame({"obs": rows[:, 0]}))
    second = policy.decide(pd.DataFrame({"obs": rows[:, 0]}), applied=first.assign(action=[first.action[0], 0.9]))
    np.testing.assert_allclose(action[:, 0], second.action, atol=1e-5)
    assert action[0] != action[1]


def test_q_sees_the_history_before_and_after_the_policy_acts(run):
    policy, steps = fql_trainer.load_policy(run), steps_of_three_rooms(3)
    action = policy.decide(steps[2], seed=0)
    at_the_start = policy.q(steps[2], action)
    decisions(policy, steps[:2])
    before = policy.q(steps[2], action)
    policy.decide(steps[2], seed=0)
    np.testing.assert_array_equal(policy.q(steps[2], action), before)
    assert (before != at_the_start).all()
    late = steps[2].assign(Timestamp=steps[2].Timestamp + pd.Timedelta(days=1), **{"Room [°C]": 20.0})
    after_a_gap = policy.q(late, action)
    np.testing.assert_allclose(policy.q(steps[2][::-1], action[::-1]), before[::-1], atol=1e-6)
    np.testing.assert_array_equal(after_a_gap, fql_trainer.load_policy(run).q(late, action))
    with pytest.raises(UserError, match="remembers 3 systems"):
        policy.q(steps[2][:2], action[:2])
