"""Readings that were logged one by one, in several files or unevenly become the steps of a wide table."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import fql_trainer
from fql_trainer import UserError
from tests.data.logs import KEYS, room_log
from tests.helpers import TINY, task

ROOM = ["dataset.columns.observation=Room", "dataset.columns.action=Valve"]
LONG = ["dataset.columns.tag=tag", "dataset.columns.value=value"]
START = pd.Timestamp("2024-01-15")


def long_table(wide, time="Timestamp"):
    return wide.melt(time, var_name="tag", value_name="value").sort_values(time, kind="stable")


def save_by_signal(wide, time="Timestamp", value=None):
    Path("signals").mkdir()
    for name in wide.columns.drop(time):
        table = wide[[time, name]].rename(columns={name: value or name})
        table.to_csv(f"signals/{name if value else wide.columns.get_loc(name)}.csv", index=False)
    return "dataset.path=signals"


def readings(**signals):
    """Each signal is a dict from minutes to values."""
    rows = [(START + pd.Timedelta(minutes=at), tag, value) for tag in signals for at, value in signals[tag].items()]
    pd.DataFrame(rows, columns=["time", "tag", "value"]).to_csv("long.csv", index=False)
    return ["dataset.path=long.csv", *LONG, *ROOM, "dataset.period=5min"]


def steps(*keys):
    dataset = task(*keys).dataset
    return list(zip(dataset.rows.observations[:, 0].tolist(), dataset.rows.actions[:, 0].tolist(), strict=True))


def every(minutes, count, start=0.0, first=0.5):
    return {start + minutes * step: first + step for step in range(count)}


def _long(log):
    long_table(log).to_csv("long.csv", index=False, sep=";")
    return ["dataset.path=long.csv", *LONG]


def _long_by_tag_and_newest_first(log):
    long_table(log)[::-1].sort_values("tag", kind="stable").astype({"value": "string"}).to_parquet("long.parquet")
    return ["dataset.path=long.parquet", *LONG]


def _long_with_two_kinds_of_value(log):
    table = long_table(log)
    numbers = pd.to_numeric(table.value, errors="coerce")
    table.assign(value=numbers, text=table.value.where(numbers.isna()).astype("string")).to_parquet("long.parquet")
    return ["dataset.path=long.parquet", "dataset.columns.tag=tag", "dataset.columns.value=[value,text]"]


def _overlapping_exports(log):
    Path("exports").mkdir()
    long_table(log[:250]).to_csv("exports/1.csv", index=False)
    long_table(log[200:]).to_csv("exports/2.csv", index=False, date_format="%d.%m.%Y %H:%M")
    return ["dataset.path=exports", *LONG]


def _overlapping_wide_exports(log):
    Path("exports").mkdir()
    log[:250].to_csv("exports/1.csv", index=False)
    log[200:].to_parquet("exports/2.parquet")
    return ["dataset.path=exports"]


LAYOUTS = {
    "long": _long,
    "long, by tag and newest first": _long_by_tag_and_newest_first,
    "long, with two kinds of value": _long_with_two_kinds_of_value,
    "long, with no keys": lambda log: _long(log)[:1],
    "overlapping exports": _overlapping_exports,
    "overlapping wide exports": _overlapping_wide_exports,
    "a file for each signal": lambda log: [save_by_signal(log)],
    "files that are named for their signals": lambda log: [save_by_signal(log, value="Value")],
}


@pytest.mark.parametrize("missing", ["hold", "cut"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_transitions_of_the_wide_table(layout, missing):
    log, keys = room_log().drop([150, 300, 301, 302]), [*KEYS[:-1], f"dataset.missing={missing}"]
    log.to_csv("wide.csv", index=False)
    wide = task("dataset.path=wide.csv", *keys).dataset
    assembled = task(*LAYOUTS[layout](log), *keys, "dataset.period=15min").dataset
    assert (assembled.fingerprint, len(assembled)) == (wide.fingerprint, len(wide))
    assert assembled.spec.observation.keys == wide.spec.observation.keys
    assert assembled.spec.action == wide.spec.action


@pytest.mark.parametrize("layout", ["long, with no keys", "a file for each signal"])
def test_signals_that_are_logged_at_one_rate_need_no_keys(layout):
    room_log().to_csv("wide.csv", index=False)
    dataset = task(*LAYOUTS[layout](room_log()), *KEYS).dataset
    assert dataset.fingerprint == task("dataset.path=wide.csv", *KEYS).dataset.fingerprint
    assert "dataset.period=15min" in " ".join(dataset.rows.notes)


@pytest.mark.parametrize("seed", range(10))
def test_no_observation_depends_on_a_later_reading(seed):
    rng = np.random.default_rng(seed)
    times = {name: np.unique(rng.uniform(0, 400, rng.integers(30, 300)).round(1)) for name in ("Room", "Air", "Valve")}
    keys = readings(**{name: dict(zip(at, at, strict=True)) for name, at in times.items()})  # a value is its own time
    rows = task(*keys, "dataset.columns.observation=[Room,Air]", "dataset.clock=[day]").dataset.rows
    grid = (rows.observations[:, 2] * 24 * 60).round()
    assert len(grid) > 50
    assert not (grid % 5).any()
    for column, name in enumerate(("Room", "Air")):
        latest = [times[name][times[name] <= moment].max() for moment in grid]
        assert rows.observations[:, column].tolist() == pytest.approx(latest)


@pytest.mark.parametrize(("room", "valve"), [(0, 0), (0, 0.1), (0.1, 0.2), (1, 1), (4, 4), (-0.1, 0.1)])
def test_an_action_goes_with_the_observation_that_it_answered(room, valve):
    found = steps(*readings(Room=every(5, 12, room), Valve=every(5, 12, valve)))
    assert found == [(0.5 + step, 0.5 + step) for step in range(12)]


def test_an_action_that_comes_late_in_a_step_belongs_to_the_next():
    found = steps(*readings(Room=every(5, 6), Valve={0: 0.5, 6: 1.5, 14: 2.5}))
    assert [action for _, action in found] == [0.5, 1.5, 1.5, 2.5, 2.5, 2.5]


def test_fractions_of_a_second_lie_on_their_grid():
    pd.DataFrame({"t": np.arange(50) / 10, "Room": np.arange(50) + 0.5, "Valve": 0.5}).to_csv("log.csv", index=False)
    found = steps("dataset.path=log.csv", *ROOM, "dataset.period=0.3")
    assert [room for room, _ in found[:-1]] == [3 * step + 0.5 for step in range(17)]


@pytest.mark.parametrize("missing", ["refuse", "hold"])
def test_a_silent_signal_is_not_held(missing):
    room = {at: value for at, value in every(5, 100).items() if not 100 < at < 300 and at < 400}
    keys = [*readings(Room=room, Valve=every(5, 100)), f"dataset.missing={missing}"]
    dataset = task(*keys).dataset
    assert dataset[:].observations[:, 0].tolist() == [step + 0.5 for step in (*range(20), *range(60, 79))]
    assert re.search("Room is silent .* in 59 steps, first at 2024-01-15 01:45", " ".join(dataset.warnings))
    assert len(task(*keys, "dataset.max_gap=20000").dataset) == 99


def test_a_signal_that_is_logged_on_change_may_rest_all_night():
    valve = {day * 1_440 + 5 * step: (step + day / 10) * (step < 99) for day in range(4) for step in range(1, 100)}
    assert len(task(*readings(Room=every(5, 1_100), Valve=valve)).dataset) == 1_098


def test_a_coarser_grid_keeps_rewards_and_ends_between_its_steps():
    minutes = np.arange(40)
    log = pd.DataFrame({"time": START + pd.to_timedelta(minutes, "min"), "obs": minutes, "action": minutes + 0.5})
    log.assign(reward=10 * (minutes == 17), terminated=minutes == 17).to_csv("log.csv", index=False)
    transitions = task("dataset.path=log.csv", "dataset.period=5min").dataset[:]
    assert transitions.actions[:, 0].tolist() == [5 * step + 0.5 for step in range(8)]
    assert transitions.rewards.tolist() == [0, 0, 0, 2, 0, 0, 0, 0]
    assert transitions.terminated.nonzero()[0].tolist() == [3]


def test_nothing_is_held_from_one_machine_into_another():
    log = pd.DataFrame({"time": [*range(10)] * 2, "unit": [*"a" * 10, *"b" * 10], "Room": np.arange(20), "Valve": 0.5})
    log.melt(["time", "unit"], var_name="tag").sample(frac=1, random_state=0).to_csv("long.csv", index=False)
    keys = ["dataset.path=long.csv", *LONG, *ROOM]
    with pytest.raises(UserError, match=r"dataset\.columns\.episode=unit"):
        task(*keys)
    transitions = task(*keys, "dataset.columns.episode=unit").dataset[:]
    assert transitions.observations[:, 0].tolist() == [*range(9), *range(10, 19)]
    both = task(
        *keys[:3],
        "dataset.columns.tag=[unit,tag]",
        "dataset.columns.observation=*.Room",
        "dataset.columns.action=a.Valve",
    )
    assert both.dataset[:1].observations.tolist() == [[0, 10]]


def test_runs_whose_times_all_start_at_zero_are_episodes():
    for run in range(3):
        Path(f"runs/{run}").mkdir(parents=True)
        for name in ("Room", "Valve"):
            pd.DataFrame({"Time": range(10), name: 10 * run + np.arange(10) + 0.5}).to_csv(
                f"runs/{run}/{name}.csv", index=False
            )
    dataset = task("dataset.path=runs", *ROOM).dataset
    assert (len(dataset.returns), dataset.rows.observations[:, 0].tolist()) == (3, [step + 0.5 for step in range(30)])


def test_one_name_for_two_signals_is_refused_until_the_files_are_named():
    Path("zones").mkdir()
    for second, zone in enumerate(("north", "south")):
        times = START + pd.to_timedelta(300 * np.arange(30) - second, "s")
        pd.DataFrame({"time": times, "Room": second + np.arange(30) / 100}).to_csv(f"zones/{zone}.csv", index=False)
    pd.DataFrame({"time": times, "Valve": np.arange(30) + 0.5}).to_csv("zones/valve.csv", index=False)
    with pytest.raises(UserError, match=r"several signals.*FILE\.Room"):
        task("dataset.path=zones", *ROOM, "dataset.period=5min")
    dataset = task("dataset.path=zones", *ROOM, "dataset.columns.observation=[south.Room,north.Room]").dataset
    assert dataset[:1].observations.tolist() == [[1, 0]]


@pytest.mark.parametrize("spelling", ["%Y-%m-%d %H:%M", "%d-%b-%y %I:%M:%S %p %Z", "%Y-%m-%dT%H:%M%z"])
def test_signals_stay_in_step_across_the_end_of_summer_time(spelling):
    times = pd.date_range("2024-11-02 22:00", periods=60, freq="10min", tz="America/New_York").strftime(spelling)
    Path("signals").mkdir()
    pd.DataFrame({"time": times, "Room": np.arange(60)}).to_csv("signals/room.csv", index=False)
    pd.DataFrame({"time": times[[0, 26, 40]], "Valve": [0.5, 26.5, 40.5]}).to_csv("signals/valve.csv", index=False)
    found = steps("dataset.path=signals", *ROOM, "dataset.period=10min")
    assert found == [(step, 0.5 if step < 26 else 26.5 if step < 40 else 40.5) for step in range(60)]


def test_files_in_different_zones_are_lined_up_and_local_time_beside_them_is_refused():
    times = pd.date_range("2024-01-15", periods=20, freq="5min", tz="Europe/Berlin")
    Path("signals").mkdir()
    pd.DataFrame({"time": times, "Room": np.arange(20) + 0.5}).to_parquet("signals/room.parquet")
    valve = pd.DataFrame({"timestamp": times.as_unit("ms").asi8, "Valve": np.arange(20) + 0.5})
    valve.to_csv("signals/valve.csv", index=False)
    assert steps("dataset.path=signals", *ROOM) == [(step + 0.5, step + 0.5) for step in range(20)]
    valve.assign(timestamp=times.tz_localize(None)).to_csv("signals/valve.csv", index=False)
    with pytest.raises(UserError, match=r"room\.parquet have a known zone, and those in valve\.csv do not"):
        task("dataset.path=signals", *ROOM)


def test_a_layout_without_its_keys_is_answered_with_keys_that_read_it():
    path = readings(Room=every(1, 100), Valve=every(5, 20))[0]
    for given in ([], ROOM):
        with pytest.raises(UserError) as refusal:
            task(path, *given)
        keys = re.findall(r"dataset\.(?:period|columns\.tag|columns\.value)=\w+", str(refusal.value))
        assert len(keys) == 3
        assert len(task(path, *keys, *ROOM).dataset) >= 19
        assert "Room" in str(refusal.value)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["dataset.period=often"], "should be a duration"),
        (["dataset.period=-5min"], "should be a duration"),
        (["dataset.period=1us"], "A grid of .* needs"),
        (["dataset.period=7D"], "not two steps of 7D"),
        (["dataset.columns.action=Vlave"], "Did you mean Valve"),
        (["dataset.columns.tag=name"], "dataset.columns.tag names name"),
        (["dataset.columns.tag=null"], "needs dataset.columns.tag"),
    ],
)
def test_wrong_keys_are_named(keys, message):
    with pytest.raises(UserError, match=message):
        task(*readings(Room=every(5, 200, 5), Valve=every(5, 200, 5)), *keys)


def test_a_bad_reading_is_named_by_its_signal_and_its_time():
    keys = readings(Room=every(5, 20) | {15: "I/O Timeout"}, Valve=every(5, 20))
    with pytest.raises(UserError, match=r"step at 2024-01-15 00:15:00, column Room holds 'I/O Timeout'.*missing=hold"):
        task(*keys)
    assert steps(*keys, "dataset.missing=hold")[2:5] == [(2.5, 2.5), (2.5, 3.5), (4.5, 4.5)]


def test_a_policy_from_a_long_table_decides_on_wide_rows():
    log = room_log()
    run = fql_trainer.train([*TINY, *KEYS, *LONG, "dataset.period=15min"], long_table(log).astype({"value": "string"}))
    wide = fql_trainer.train([*TINY, *KEYS], log)
    first, second = (fql_trainer.load_policy(each).decide(log[:5], seed=0) for each in (run, wide))
    pd.testing.assert_frame_equal(first, second)


def test_readings_of_one_scan_go_together_whichever_is_stamped_first():
    jitter = np.random.default_rng(0).uniform(-0.003, 0.003, (2, 100))
    room, valve = ({5 * step + by: step + 0.5 for step, by in enumerate(each, 1)} for each in jitter)
    found = steps(*readings(Room=room, Valve=valve))
    assert len(found) > 95
    assert all(room == valve for room, valve in found)


def test_a_signal_that_begins_late_is_reported():
    dataset = task(*readings(Room=every(5, 100), Valve=every(5, 50, 250))).dataset
    assert "Valve is first read 49 steps after other signals" in " ".join(dataset.warnings)


def test_what_is_logged_only_at_the_end_of_an_episode_costs_no_steps():
    rows = np.arange(60)
    log = pd.DataFrame({"episode": rows // 20, "time": rows, "Room": rows, "Valve": rows + 0.5})
    log.assign(done_well=np.where(rows % 20 == 19, 1, np.nan)).to_csv("log.csv", index=False)
    keys = ["dataset.path=log.csv", *ROOM, "dataset.period=1"]
    assert len(task(*keys, "dataset.success=done_well").dataset) == 60
    with pytest.raises(UserError, match="Most steps come before the first reading of the reward"):
        task(*keys, "dataset.columns.reward=done_well")


def test_two_outages_do_not_pass_for_the_rests_of_a_signal_that_is_logged_on_change():
    minutes = np.cumsum(np.random.default_rng(0).integers(1, 5, 3_000))
    minutes = minutes[(minutes % 3_000 < 2_000)]
    signal = {int(at): number % 41 + 0.5 for number, at in enumerate(minutes)}
    assert len(task(*readings(Room=signal, Valve=signal)).dataset) == pytest.approx(minutes[-1] / 5 - 400, abs=5)


def test_a_repeated_value_does_not_turn_a_rest_into_an_outage():
    valve = {day * 1_440 + 5 * step: (step + day / 10) * (step < 99) for day in range(4) for step in range(1, 100)}
    assert len(task(*readings(Room=every(5, 1_100), Valve=valve | {2_880: 0.0})).dataset) == 1_098


@pytest.mark.parametrize("as_time", [lambda minutes: START + pd.to_timedelta(minutes, "min"), lambda at: 60.0 * at])
def test_each_signal_of_a_trend_export_keeps_its_own_times(as_time):
    room = pd.DataFrame({"Room Time": as_time(10 * np.arange(20)), "Room": 10 * np.arange(20)})
    valve = pd.DataFrame({"Valve Time": as_time(5 * np.arange(40)), "Valve": np.arange(40) + 0.5})
    valve.join(room).to_csv("trend.csv", index=False)
    found = steps("dataset.path=trend.csv", *ROOM, "dataset.period=5min")
    assert found == [(step // 2 * 10, step + 0.5) for step in range(40)]
    with pytest.raises(UserError, match=r"times of their own.*dataset\.period"):
        task("dataset.path=trend.csv", *ROOM)


def test_two_machines_that_log_in_turn_are_not_taken_for_one():
    keys = readings(Room=every(2.5, 40), Valve=every(2.5, 40))
    pd.read_csv("long.csv").assign(host=["a", "b"] * 40).to_csv("long.csv", index=False)
    with pytest.raises(UserError, match=r"from a, b in turn.*dataset\.columns\.episode=host"):
        task(*keys)
    assert len(task(*keys, "dataset.columns.episode=host").dataset.returns) == 2


def test_a_short_run_does_not_replace_the_start_of_a_long_one():
    Path("runs").mkdir()
    for rows in (20, 400):
        log = pd.DataFrame({"time": range(rows), "Room": rows + np.arange(rows), "Valve": 0.5})
        log.to_csv(f"runs/{rows}.csv", index=False)
    assert len(task("dataset.path=runs", *ROOM, "dataset.period=1").dataset) == 19 + 399


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [("Validity", 1, 0), ("Quality", 192, 0), ("Status", "{ok}", "{down}"), ("quality", "Good", "Bad")],
)
def test_a_reading_that_is_marked_as_bad_is_missing(name, good, bad):
    keys = readings(Room=every(5, 20) | {15: 0}, Valve=every(5, 20))
    table = pd.read_csv("long.csv")
    table.assign(**{name: np.where(table.value == 0, bad, good)}).to_csv("long.csv", index=False)
    assert steps(*keys, "dataset.missing=hold")[2:5] == [(2.5, 2.5), (2.5, 3.5), (4.5, 4.5)]


def test_a_day_that_could_be_a_month_is_not_lined_up_by_guess():
    Path("signals").mkdir()
    times = pd.date_range("2024-03-01", "2024-04-10", freq="1h")
    pd.DataFrame({"time": times, "Room": times.month + times.hour / 32}).to_csv("signals/a.csv", index=False)
    day = [f"03/04/2024 {hour:02}:00" for hour in range(20)]
    pd.DataFrame({"time": day, "Valve": np.arange(20) + 0.5}).to_csv("signals/b.csv", index=False)
    with pytest.raises(UserError, match="either the day or the month"):
        task("dataset.path=signals", *ROOM)
    assert steps("dataset.path=signals", *ROOM, "dataset.time_format='%d/%m/%Y %H:%M'")[1] == (4 + 1 / 32, 1.5)


def test_a_signal_is_named_by_its_folder_and_joined_over_months_in_one_unit():
    times = pd.date_range("2024-01-31 23:00", periods=24, freq="5min")
    for first, name in enumerate(("in/Temp", "out/Temp", "in/Valve")):
        Path("site", name).parent.mkdir(parents=True, exist_ok=True)
        table = pd.DataFrame({"time": times, "Value (°C)": first + np.arange(24) / 32})
        for month, part in table.groupby(times.month):
            part.to_csv(f"site/{name}_2024-0{month}.csv", index=False)
    keys = ["dataset.path=site", *ROOM, "dataset.columns.observation=[out.Temp,in.Temp]"]
    assert steps(*keys) == [(1 + step / 32, 2 + step / 32) for step in range(24)]
    part.rename(columns={"Value (°C)": "Value (°F)"}).to_csv("site/in/Valve_2024-02.csv", index=False)
    with pytest.raises(UserError, match=r"Valve is in °C in .* and in °F"):
        task(*keys)


def test_a_camera_is_joined_with_faster_commands():
    Path("log/images").mkdir(parents=True)
    for frame in range(10):
        Image.fromarray(np.full((16, 16, 3), frame, np.uint8)).save(f"log/images/{frame}.png")
    files = [f"images/{frame}.png" for frame in range(10)]
    pd.DataFrame({"time": range(10), "Room": files}).to_csv("log/camera.csv", index=False)
    pd.DataFrame({"time": np.arange(40) / 4, "Valve": np.arange(40) + 0.5}).to_csv("log/commands.csv", index=False)
    (camera,) = task("dataset.path=log", *ROOM, "dataset.period=1").dataset.rows.cameras
    assert camera.frames[:, 0, 0, 0].tolist() == list(range(10))


def test_files_may_store_vectors_and_times_in_different_types():
    Path("log").mkdir()
    for start, kind in ((0, np.float32), (10, np.float64)):
        rows = start + np.arange(10)
        log = pd.DataFrame(
            {"time": pd.to_timedelta(100 * rows, "ms"), "Room": list(kind([rows, rows]).T), "Valve": 0.5}
        )
        log.to_parquet(f"log/{start}.parquet")
    assert steps("dataset.path=log", *ROOM, "dataset.period=100ms") == [(step, 0.5) for step in range(20)]
