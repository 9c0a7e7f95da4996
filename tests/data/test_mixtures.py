"""Several datasets in one run: matched by name, drawn by their weights, and the same in every command."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

import fql_trainer
from fql_trainer import UserError
from fql_trainer.data.store import is_mapped
from fql_trainer.preprocessing.fitting import fit_preprocessor
from fql_trainer.replay.experience import Experience
from fql_trainer.replay.replay import Replay
from fql_trainer.replay.sampler import Sampler
from fql_trainer.replay.windows import SINGLE_STEPS
from tests.cameras import frames
from tests.data import writers
from tests.helpers import PENDULUM, TINY, arrays, metrics, save, settings, task

NAMED = ["dataset.columns.observation=[Room,Mode]", "dataset.columns.action=[Valve,Fan]"]


def table(modes=("day", "night"), fans=("high", "low"), rows=40, seed=0):
    rng = np.random.default_rng(seed)
    columns = {"episode": np.arange(rows) // 10, "Room": rng.normal(size=rows), "Mode": np.resize(modes, rows)}
    return pd.DataFrame(columns | {"Valve": rng.random(rows), "Fan": np.resize(fans, rows), "reward": rng.random(rows)})


def two_files(*more):
    """The first has rewards of 0, and the second, which is nine times as long, rewards of 1."""
    save("a.npz", rows=100, rewards=np.zeros(100))
    save("b.npz", rows=900, rewards=np.ones(900), observations=np.random.default_rng(1).normal(size=(900, 3)))
    return ["dataset.path=[a.npz,b.npz]", *more]


def drawn_rewards(dataset, source=lambda replay: replay):
    replay = source(Replay(dataset, fit_preprocessor(dataset, settings().dataset), torch.device("cpu")))
    return Sampler(replay, SINGLE_STEPS, [("next", "reward")], "action", {}).sample(replay, 40_000, 0)["next", "reward"]


def weights(run):
    return load_file(run.path / "policy.safetensors")


def assert_same_weights(first, second):
    torch.testing.assert_close(weights(first), weights(second), rtol=0, atol=0)


@pytest.mark.parametrize("path", ["[d/a.npz,d/b.csv,d/c]", "d", "d/*"])
def test_any_mix_of_formats_gives_the_transitions_of_each(path):
    Path("d").mkdir()
    for seed, (write, name) in enumerate(
        [(writers.imitation, "a.npz"), (writers.csv_with_final_rows, "b.csv"), (writers.lerobot, "c")]
    ):
        shutil.move(write(writers.random_episodes(seed)), f"d/{name}")
    mixed, apart = (
        task(f"dataset.path={path}").dataset,
        [task(f"dataset.path=d/{name}").dataset for name in ("a.npz", "b.csv", "c")],
    )
    for field in ("observations", "actions", "rewards", "terminated", "last", "next_observations"):
        found, wanted = getattr(mixed[:], field), np.concatenate([getattr(each[:], field) for each in apart])
        assert np.array_equal(found, wanted), field
    assert mixed.returns.tolist() == [value for each in apart for value in each.returns]
    assert mixed.transitions_by_member.tolist() == list(map(len, apart))


def test_only_the_dataset_that_stores_next_observations_trains_on_its_last_rows():
    content = arrays()
    save("a.npz", next_observations=np.roll(content["observations"], -1, 0))
    save("b.npz", observations=-content["observations"])
    mixed = task("dataset.path=[a.npz,b.npz]").dataset
    assert mixed.transitions_by_member.tolist() == [60, 57]
    assert np.array_equal(mixed[60:].next_observations, task("dataset.path=b.npz").dataset[:].next_observations)


def test_columns_and_labels_are_matched_by_name_and_episode_ids_may_repeat():
    first, second = table(), table(("NIGHT", "boost"), ("off", "high", "medium"), seed=1)
    names = {"Room": "obs_room", "Mode": "obs_mode", "Valve": "action_valve", "Fan": "action_fan"}
    first.rename(columns=names).to_csv("a.csv", index=False)
    second.rename(columns=names | {"Room": "OBS Room"}).iloc[:, ::-1].to_parquet("b.parquet")
    whole = pd.concat([first, second.assign(episode=second.episode + 4).replace("NIGHT", "night")])
    whole.rename(columns=names).to_csv("whole.csv", index=False)
    mixed, clean = (task(f"dataset.path={path}").dataset for path in ("[a.csv,b.parquet]", "whole.csv"))
    assert (mixed.fingerprint, mixed.spec) == (clean.fingerprint, clean.spec)


def test_joints_in_another_order_are_put_in_the_first_ones():
    episodes = writers.random_episodes(0)
    for name, order in (("a", slice(None)), ("b", slice(None, None, -1))):
        shutil.move(
            writers.lerobot(
                [e._replace(observations=e.observations[:, order], actions=e.actions[:, order]) for e in episodes]
            ),
            name,
        )
        joints = {"observation.state": [f"joint {number}" for number in range(12)], "action": ["pan", "lift"]}
        features = {
            key: {"dtype": "float32", "shape": [len(names)], "names": names[order]} for key, names in joints.items()
        }
        Path(name, "meta/info.json").write_text(json.dumps({"features": features}))
    mixed = task("dataset.path=[a,b]").dataset
    half = len(mixed) // 2
    assert np.array_equal(mixed[:half].observations, mixed[half:].observations)
    assert np.array_equal(mixed[:half].actions, mixed[half:].actions)
    assert mixed.spec.joints.action == ("pan", "lift")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda log: log.rename(columns={"obs_room": "obs_hall"}),
            r"observation columns: .*a\.csv has obs_room, and .*b\.csv has obs_hall",
        ),
        (
            lambda log: log.assign(obs_mode=1.5),
            r"column obs_mode: .*a\.csv has text such as 'day', and .*b\.csv has numbers",
        ),
        (lambda log: log.assign(action_2=0.5), r"size of an action|action columns"),
        (lambda log: log.drop(columns="action_valve"), r"b\.csv: No column is named as the action"),
    ],
)
def test_a_mismatch_is_named(change, message):
    log = table().rename(columns={"Room": "obs_room", "Mode": "obs_mode", "Valve": "action_valve"})
    log.to_csv("a.csv", index=False)
    change(log).to_csv("b.csv", index=False)
    with pytest.raises(UserError, match=message):
        task("dataset.path=[a.csv,b.csv]")


def test_keys_for_a_table_leave_arrays_beside_it_alone():
    table().assign(time=np.arange(40)).to_csv("a.csv", index=False)
    save("b.npz", observation=1)
    keys = [
        "dataset.path=[a.csv,b.npz]",
        "dataset.columns.observation=Room",
        "dataset.columns.action=Valve",
        "dataset.max_gap=5",
    ]
    assert task(*keys).dataset.transitions_by_member.tolist() == [36, 57]
    with pytest.raises(UserError, match=r"dataset\.columns\.reward names gain"):
        task(*keys, "dataset.columns.reward=gain")
    save("b.npz", observation=2)
    with pytest.raises(UserError, match=r"size of an observation: .*a\.csv has 1, and .*b\.npz has 2"):
        task(*keys)
    warnings = task(*keys, "dataset.columns.observation=[Room,time]").dataset.warnings
    assert "taken to be Room, time in that order" in " ".join(warnings)


def test_a_dataset_without_rewards_is_named_and_can_still_be_cloned():
    keys = two_files()
    save("b.npz", rewards=None)
    with pytest.raises(UserError, match=r"^\S*b\.npz has no rewards"):
        fql_trainer.train([*TINY, *keys])
    assert fql_trainer.train([*TINY, *keys, "algo=bc"]).summary["dataset"]["transitions"] == 95 + 57


@pytest.mark.parametrize(("given", "share"), [("null", 0.9), ("[1,1]", 0.5), ("[3,1]", 0.25), ("[0.01,0.99]", 0.99)])
def test_a_datasets_share_of_a_batch_is_its_weight_and_no_row_is_copied(given, share):
    loaded = task(*two_files(f"dataset.weights={given}", "dataset.validation=0.2"))
    assert len(loaded.dataset.rows) == 1_000
    assert loaded.validation.transitions_by_member.tolist() == [19, 171]
    for part in (loaded.training, loaded.validation):
        assert float(drawn_rewards(part).mean()) == pytest.approx(share, abs=0.01)


def test_an_online_runs_own_transitions_keep_their_share():
    def with_experience(replay):
        experience = Experience(replay, 950, masked=False)
        step = {
            "action": np.zeros(1),
            "reward": np.array(2.0),
            "terminated": np.array(False),
            "episode_end": np.array(True),
        }
        for _ in range(950):
            experience.add(step | {"current.observation": np.zeros(3), "next.observation": np.zeros(3)})
        experience.flush()
        return experience

    rewards = drawn_rewards(task(*two_files("dataset.weights=[1,1]")).dataset, with_experience)
    assert (rewards.flatten().long().bincount() / len(rewards)).tolist() == pytest.approx([0.25, 0.25, 0.5], abs=0.01)


def test_a_listed_folder_has_one_weight_and_a_single_folder_one_for_each_entry():
    two_files()
    Path("d").mkdir()
    shutil.move("b.npz", "d")
    pd.DataFrame({"obs": list(np.ones((96, 3))), "action": 0.5, "reward": 1}).to_parquet("d/c.parquet")
    assert task("dataset.path=[a.npz,d]", "dataset.weights=[1,1]").dataset.batch_shares == pytest.approx(
        [0.5, 0.45, 0.05]
    )
    assert task("dataset.path=d", "dataset.weights=[1,3]").dataset.batch_shares == pytest.approx([0.25, 0.75])
    with pytest.raises(UserError, match=r"3 numbers, for 2 datasets: \S*b\.npz, \S*c\.parquet"):
        task("dataset.path=d", "dataset.weights=[1,1,1]")


def test_the_best_episodes_are_the_best_of_all_datasets():
    loaded = task(*two_files("dataset.keep=0.5", "dataset.weights=[1,1]"))
    assert loaded.dataset.returns.tolist() == [20] * 25
    assert "dataset.keep leaves nothing of" in " ".join(loaded.dataset.warnings)
    assert drawn_rewards(loaded.dataset).all()


def test_training_follows_the_weights_stacked_or_alone_and_resumes_exactly():
    keys = [*TINY, *two_files("dataset.weights=[3,1]", "dataset.validation=0.2"), "trainer.steps=150"]
    _, stacked = fql_trainer.sweep([*keys, "seed=0,1"])
    alone = fql_trainer.train([*keys, "seed=1"])
    assert_same_weights(stacked, alone)
    assert "validation/loss_qvalue" in metrics(alone.path)[-1]
    assert_same_weights(
        fql_trainer.resume(fql_trainer.train([*keys, "seed=1", "trainer.steps=70"]), ["trainer.steps=150"]), alone
    )
    with pytest.raises(AssertionError):
        assert_same_weights(fql_trainer.train([*keys, "seed=1", "dataset.weights=[1,3]"]), alone)
    save("a.npz", rows=100)
    with pytest.raises(UserError, match="The data has changed"):
        fql_trainer.resume(alone, ["trainer.steps=200"])


def test_a_clone_answers_as_the_heavier_dataset_does():
    for name, action in (("a", 0.0), ("b", 1.0)):
        save(f"{name}.npz", actions=np.full((60, 1), action) + 1e-3)
    keys = ["algo=bc", "algo.lr=0.01", "trainer.steps=300", "dataset.path=[a.npz,b.npz]", "dataset.weights=[1,4]"]
    actions = fql_trainer.load_policy(fql_trainer.train([*TINY, *keys])).act(arrays()["observations"])
    assert actions.mean() == pytest.approx(0.8, abs=0.07)


def test_inspect_shows_each_dataset():
    inspection = fql_trainer.inspect(two_files("dataset.weights=[1,3]"))
    found = [[Path(each["name"]).name, *list(each.values())[1:]] for each in inspection.summary["datasets"]]
    assert found == [["a.npz", 5, 95, 0, 0.25], ["b.npz", 45, 855, 20, 0.75]]
    assert "75.0% of a batch: 855 transitions in 45 episodes, mean return 20" in inspection.text


def test_a_mixture_with_cameras_stays_on_disk_with_a_cache():
    for seed, name in enumerate("ab"):
        content = {"obs/top": frames(seed=seed), "obs/pose": arrays()["observations"] + seed}
        np.savez(f"{name}.npz", **arrays(observations=None), **content)
    in_memory, cached = (task("dataset.path=[a.npz,b.npz]", *keys).dataset for keys in ([], ["dataset.cache=cache"]))
    assert is_mapped(cached.rows.observations)
    assert is_mapped(cached.rows.cameras[0].frames)
    assert cached.fingerprint == in_memory.fingerprint
    pictures = cached.rows.cameras[0].frames[cached.rows.current["frame"]]
    assert np.array_equal(pictures, np.concatenate([frames(seed=0), frames(seed=1)]))


def test_data_in_memory_may_be_a_list_of_tables():
    run = fql_trainer.train([*TINY, *NAMED, "dataset.weights=[1,3]"], [table(), table(seed=1)])
    assert [(each["name"], each["share"]) for each in run.summary["dataset"]["datasets"]] == [
        ("data[0]", 0.25),
        ("data[1]", 0.75),
    ]


def test_a_run_on_a_mixture_goes_online_and_is_reported():
    run = fql_trainer.train([*TINY, *PENDULUM, *two_files("dataset.weights=[1,1]"), "trainer.online_steps=10"])
    page = fql_trainer.report(run).page.read_text()
    assert "dataset.weights=[1.0,1.0]" in page
    assert "b.npz" in page


@pytest.mark.slow
def test_tune_and_rank_work_on_a_mixture():
    keys = two_files("dataset.weights=[1,1]")
    tuning = fql_trainer.tune([*TINY, *keys, "algo.alpha=1,10"], steps=20)
    assert {run.summary["dataset"]["datasets"][0]["share"] for run in tuning.runs} == {0.5, 1}
    assert len(fql_trainer.rank(tuning, ["dataset.path=[b.npz,a.npz]"], steps=2, fits=2)) == len(tuning.runs)


def test_a_folder_gives_each_logged_step_once():
    Path("d").mkdir()
    log = pd.DataFrame({"obs": np.arange(40), "action": np.arange(40) + 0.5, "reward": 1.0})
    log[:20].to_csv("d/jan.csv", index=False)
    log[20:].to_excel("d/feb.xlsx", index=False)
    log[:20].to_excel("d/jan.xlsx", index=False)
    np.savez("d/normalization.npz", obs_mean=np.zeros(1), obs_std=np.ones(1))
    both = np.roll(log.to_numpy(), 20, 0)
    np.savez(
        "d/all.npz", observations=both[:, :1], actions=both[:, 1:2], rewards=both[:, 2], timeouts=log.obs % 20 == 19
    )
    dataset = task("dataset.path=d").dataset
    assert sorted(dataset.rows.observations[:, 0]) == list(range(40))
    assert "normalization.npz" in " ".join(dataset.warnings)


def test_a_table_of_statistics_does_not_hide_the_arrays_of_its_name():
    Path("d").mkdir()
    for number in range(3):
        save(f"d/{number}.npz", rows=20, rewards=np.full(20, number))
        pd.DataFrame({"frame": range(20), "latency": 0.1}).to_csv(f"d/{number}.csv", index=False)
    assert set(task("dataset.path=d").dataset[:].rewards) == {0, 1, 2}


def test_a_unit_counts_only_where_both_datasets_state_one():
    for name, room in (("a", "Room"), ("b", "Room [°C]"), ("c", "Room [°F]")):
        table(seed=ord(name)).rename(columns={"Room": room}).to_csv(f"{name}.csv", index=False)
    assert len(task("dataset.path=[a.csv,b.csv]", *NAMED).dataset.returns) == 8
    with pytest.raises(UserError, match=r"Room \[°C\].*Room \[°F\]"):
        task("dataset.path=[b.csv,c.csv]", *NAMED)


def test_a_table_that_lacks_a_named_column_is_reported():
    table().assign(profit=1).to_csv("a.csv", index=False)
    table(seed=1).assign(Gain=1).to_csv("b.csv", index=False)
    warnings = task("dataset.path=[a.csv,b.csv]", *NAMED, "dataset.columns.reward=profit").dataset.warnings
    assert "b.csv: It has no column that dataset.columns.reward names" in " ".join(warnings)


@pytest.mark.parametrize("path", ["d", "[d/Can.hdf5,d/Lift.hdf5]"])
def test_robomimics_files_of_different_environments_are_tasks(path):
    Path("d").mkdir()
    for name in ("Can", "Lift"):
        with h5py.File(f"d/{name}.hdf5", "w") as file:
            for demo in ("demo_0", "demo_1"):
                file[f"data/{demo}/obs/eef"], file[f"data/{demo}/actions"] = np.random.default_rng(0).random((2, 9, 3))
            file["data"].attrs["env_args"], file["mask/train"] = json.dumps({"env_name": name}), [b"demo_0"]
    dataset = task(f"dataset.path={path}", "dataset.keep=mask/train").dataset
    assert (dataset.spec.tasks.names, len(dataset.returns)) == (("Can", "Lift"), 2)
    assert task("dataset.path=d/Can.hdf5").dataset.spec.tasks is None
    save("rollouts.npz", rows=20, actions=np.zeros((20, 3)))
    beside = task("dataset.path=[d/Can.hdf5,rollouts.npz]", "dataset.keep=mask/train").dataset
    assert len(beside.rows) == 9 + 20


def test_a_task_of_which_no_episode_is_kept_is_not_known():
    log = table().assign(job=np.repeat(["open", "close"], 20))
    log.assign(success=log.job == "open").to_csv("a.csv", index=False)
    dataset = task("dataset.path=a.csv", *NAMED, "dataset.columns.task=job", "dataset.keep=successful").dataset
    assert dataset.spec.tasks.names == ("open",)


def test_datasets_of_different_rates_are_reported():
    for name, seconds in (("a", 2), ("b", 15)):
        table(seed=seconds).assign(time=seconds * np.arange(40)).to_csv(f"{name}.csv", index=False)
    assert "A step takes 2 seconds in" in " ".join(task("dataset.path=[a.csv,b.csv]", *NAMED).dataset.warnings)
