"""A controller's log: categories, clocks, dropouts, holes and actions of several kinds."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fql_trainer
from fql_trainer import UserError
from fql_trainer.cli.main import main
from fql_trainer.specs import Category, Levels
from tests.data.logs import KEYS, room_log
from tests.helpers import TINY, arrays, save, task


def read(log, *keys, **options):
    log.to_csv("log.csv", index=False, **options)
    return task("dataset.path=log.csv", *keys).dataset


def simple(rows=40, **columns):
    rng = np.random.default_rng(0)
    return pd.DataFrame({"obs": np.arange(rows) / 2, "action": rng.random(rows), "reward": 1.0} | columns)


def test_a_log_is_read_with_keys_alone():
    log, dataset = room_log(), read(room_log(), *KEYS)
    assert dataset.spec.observation.columns == ["Room [°C]", "Mode", "time of day", "time of week"]
    assert dataset.spec.observation.parts[1] == Category(3, ("night", "occupied", "weekend"), name="Mode")
    assert dataset.spec.action.parts[1:] == (
        Levels((0, 1), ("OFF", "ON"), name="Booster"),
        Levels((0, 50, 100), name="Fan"),
        Levels((0, 1, 2), ("bypass", "cool", "heat"), ordered=False, name="Valve"),
    )
    steps = np.arange(400)
    expected = [log["Room [°C]"].ffill(), log["Mode"].astype("category").cat.codes, steps % 96 / 96, steps / 672]
    np.testing.assert_allclose(dataset.rows.observations, np.transpose(expected), rtol=1e-6)
    np.testing.assert_allclose(dataset.rows.rewards, -log["Energy [kWh]"] * log["Price"], rtol=1e-6)
    np.testing.assert_array_equal(dataset.actions.values[:, 1], log["Booster"] == "ON")


def in_a_workbook(name, title=False):
    def write(log):
        with pd.ExcelWriter(name) as book:
            pd.DataFrame({"Notes": ["exported on Monday"]}).to_excel(book, sheet_name="About", index=False)
            log.to_excel(book, sheet_name="Log", index=False, startrow=2 * title)
        return name

    return write


def as_text(change, **options):
    def write(log):
        change(log).to_csv("other.csv", index=False, **options)
        return "other.csv"

    return write


def day_counts(log):
    return log.assign(Timestamp=((log["Timestamp"] - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)).round(8))


def in_two_columns(log):
    return log.drop(columns="Timestamp").assign(Date=log["Timestamp"].dt.date, Time=log["Timestamp"].dt.time)


SAVED = {
    "xlsx": in_a_workbook("log.xlsx"),
    "xlsx under a title": in_a_workbook("log.xlsx", title=True),
    "ods": in_a_workbook("log.ods"),
    "parquet": lambda log: log.to_parquet("log.parquet") or "log.parquet",
    "a time zone": as_text(lambda log: log.assign(Timestamp=log["Timestamp"].dt.tz_localize("America/New_York"))),
    "day counts": as_text(day_counts),
    "unix times": as_text(lambda log: log.assign(Timestamp=log["Timestamp"].astype("datetime64[s]").astype(int))),
    "date and time": as_text(in_two_columns),
    "german": as_text(lambda log: log, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M"),
    "n/a": as_text(lambda log: log, na_rep="#N/A"),
    "backwards": as_text(lambda log: log[::-1]),
}


@pytest.mark.parametrize("write", SAVED.values(), ids=SAVED)
def test_a_log_gives_one_dataset_however_it_is_saved(write):
    log = room_log(120)
    assert task(f"dataset.path={write(log)}", *KEYS).dataset.fingerprint == read(log, *KEYS).fingerprint


def test_one_of_several_logs_in_a_workbook_must_be_named():
    with pd.ExcelWriter("log.xlsx") as book:
        for name, rows in (("North", 40), ("South wing", 30)):
            simple(rows).to_excel(book, sheet_name=name, index=False)
    with pytest.raises(UserError, match=r"any of the sheets North, South wing\. Name one with dataset\.sheet"):
        task("dataset.path=log.xlsx")
    assert len(task("dataset.path=log.xlsx", "dataset.sheet=South wing").dataset.rows) == 30
    Path("cut.xlsx").write_bytes(Path("log.xlsx").read_bytes()[:2000])
    with pytest.raises(UserError, match="damaged or cut off"):
        task("dataset.path=cut.xlsx")


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,200.5", "3.25", "1,000"], [1200.5, 3.25, 1000]),
        (["1.200,5", "3,25", "1.000"], [1200.5, 3.25, 1000]),
        (["1 200,5", "3,25", "12\u202f000"], [1200.5, 3.25, 12000]),
        (["1'200.5", "3.25", "7"], [1200.5, 3.25, 7]),
        (["1,200,000", "1,500", "7"], [1200000, 1500, 7]),
        (["1,200", "0.5", "7"], [1200, 0.5, 7]),
    ],
)
def test_thousands_marks_are_read_where_the_table_leaves_no_doubt(cells, numbers):
    log = pd.DataFrame({"obs": cells, "action": [1, 2, 3], "reward": 1})
    assert read(log, sep=";").rows.observations[:, 0].tolist() == numbers


def test_a_comma_that_may_be_either_needs_the_decimal_mark():
    log = pd.DataFrame({"obs": ["1,200", "3,500", "7"], "action": [1, 2, 3], "reward": 1})
    with pytest.raises(UserError, match="may mark decimals or thousands"):
        read(log)
    assert read(log, "dataset.decimal=.").rows.observations[0, 0] == 1200
    assert read(log, "dataset.decimal=,").rows.observations[0, 0] == pytest.approx(1.2)


def with_dropouts():
    log = simple(12, episode=np.arange(12) // 6)
    log.loc[[2, 3, 6], "obs"] = np.nan
    return log


def test_a_held_value_never_comes_from_another_episode():
    with pytest.raises(UserError, match=r"row 4, column obs.*dataset\.missing=hold"):
        read(with_dropouts())
    held = read(with_dropouts(), "dataset.missing=hold")
    assert held.rows.observations[:, 0].tolist() == [0, 0.5, 0.5, 0.5, 2, 2.5, 3.5, 4, 4.5, 5, 5.5]


def test_no_transition_spans_a_cut_and_no_stretch_terminates():
    steps = read(with_dropouts(), "dataset.missing=cut", "dataset.max_episode_steps=6")[:]
    assert steps.observations[:, 0].tolist() == [0, 2, 3.5, 4, 4.5, 5]
    assert (steps.next_observations - steps.observations == 0.5).all()
    assert not steps.terminated.any()


@pytest.mark.parametrize("column", ["action", "reward"])
def test_an_empty_action_or_reward_is_never_made_up(column):
    log = simple(8)
    log.loc[3, column] = np.nan
    assert read(log, "dataset.missing=hold")[:].observations[:, 0].tolist() == [0, 0.5, 2, 2.5, 3]


@pytest.mark.parametrize("column", ["obs", "action", "reward"])
def test_a_column_that_is_always_empty_is_named(column):
    with pytest.raises(UserError, match=f"the column {column} has the most"):
        read(simple(8).assign(**{column: np.nan}), "dataset.missing=hold")


def test_arrays_have_dropouts_too_and_stay_as_they_were():
    observations = arrays()["observations"]
    observations[5, 1] = np.nan
    held = task(save(observations=observations), "dataset.missing=hold").dataset
    assert held.rows.observations[5].tolist() == [observations[5, 0], observations[4, 1], observations[5, 2]]
    assert len(task(save(observations=observations), "dataset.missing=cut").dataset) == 55


def test_holes_in_a_regular_clock_are_no_steps_and_the_advice_leads_on():
    log = simple(time=pd.date_range("2024-01-01", periods=40, freq="15min")).drop(index=[10, 11, 30])
    dataset = read(log)
    assert (dataset[:].next_observations - dataset[:].observations == 0.5).all()
    assert "has 2 holes, the first of 2,700 seconds after row 11" in dataset.warnings[0]
    cut = read(log, "dataset.max_gap=1000", "dataset.max_episode_steps=100")
    assert (len(cut.returns), cut.terminations, cut.warnings[1:]) == (3, 0, [])
    assert len(read(log, "dataset.max_gap=2701")) == 36


def test_a_category_has_the_same_numbers_in_the_next_observation():
    log = simple(4, obs=list("cbab"), next_obs=list("babd"))
    assert read(log)[:].next_observations[:, 0].tolist() == [1, 0, 1, 3]


@pytest.mark.parametrize(
    ("cells", "message"),
    [(["night.", "night"] * 20, "differ only in spelling"), (["Busy"] * 25 + [*range(15)], "holds numbers such as 0")],
)
def test_text_that_is_no_clean_category_is_refused(cells, message):
    with pytest.raises(UserError, match=message):
        read(simple(obs=cells))


@pytest.mark.parametrize(
    ("values", "keys", "levels"),
    [
        ([1, 2, 3, 4], [], (1, 2, 3, 4)),
        ([-1, 0, 1], [], (-1, 0, 1)),
        (range(10, 90, 2), [], tuple(range(10, 89))),
        (range(10, 90, 2), ["dataset.action_low=0", "dataset.action_high=100"], tuple(range(101))),
        ([0.1, 0.5], [], None),
        ([0.1, 0.5], ["dataset.actions=mixed"], (0.1, 0.5)),
        ([1, 2, 3, 4], ["dataset.actions=continuous"], None),
    ],
)
def test_whole_numbers_are_levels(values, keys, levels):
    part = read(simple(action=np.resize(values, 40)), *keys).spec.action.parts[0]
    assert getattr(part, "values", None) == levels


@pytest.mark.parametrize(
    ("columns", "keys", "advice"),
    [
        ({"action": ["ON", "OFF"] * 20}, [], ["dataset.actions=mixed"]),
        ({"action": ["up", "down"] * 20}, ["dataset.actions=continuous"], ["dataset.actions=mixed"]),
        ({"action": [1, 2] * 20}, ["algo=dqn"], ["algo=dqn", "dataset.actions=discrete"]),
        ({"action": [[0, 2], [1, 1]] * 20}, ["dataset.actions=discrete"], ["dataset.actions=mixed", "algo=fql"]),
        ({"action": [[0, 1], [1, 0]] * 20}, ["algo=dqn"], ["algo=dqn", "dataset.actions=discrete"]),
        ({"obs": [1, None] * 20}, [], ["dataset.missing=hold"]),
        ({"obs": [1, "n/a"] * 20}, [], ["dataset.missing=hold"]),
    ],
)
@pytest.mark.slow
def test_following_a_messages_advice_leads_on(columns, keys, advice, capsys):
    simple(**columns).to_csv("log.csv", index=False)
    assert main([*TINY, "dataset.path=log.csv", *keys]) == 2
    message = capsys.readouterr().err
    assert all(key in message for key in advice)
    assert main([*TINY, "dataset.path=log.csv", "trainer.steps=1", *advice]) == 0


@pytest.mark.parametrize(("noise", "warned"), [(0.02, True), (1.0, False)])
@pytest.mark.slow
def test_inspect_warns_of_a_controller_that_never_explores(noise, warned, capsys):
    rng, level, integral, rows = np.random.default_rng(0), 0.0, 0.0, []
    for _ in range(2_000):  # the integral is not observed, so one row does not explain the action
        integral += 0.3 * level
        rows.append((level, -level - integral + noise * rng.normal(), -abs(level)))
        level = 0.8 * level + 0.3 * rows[-1][1] + 0.3 * rng.normal()
    pd.DataFrame(rows, columns=["obs", "action", "reward"]).to_csv("log.csv", index=False)
    assert main(["inspect", "dataset.path=log.csv", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert ("exploration" in str(found["warnings"])) == warned
    assert found["unexplained"]["action"] == pytest.approx(noise**2 / np.var(rows, 0)[1], rel=0.3, abs=0.02)


@pytest.mark.slow
def test_step_tests_count_as_exploration(capsys):
    rng = np.random.default_rng(0)
    actions = np.repeat(rng.random(60), 50)
    levels = pd.Series(actions).ewm(alpha=0.2).mean() + rng.normal(0, 0.01, 3_000)
    simple(3_000, obs=levels.shift(fill_value=0), action=actions).to_csv("log.csv", index=False)
    assert main(["inspect", "dataset.path=log.csv"]) == 0
    assert "almost no exploration" not in capsys.readouterr().out


def test_rounding_is_no_exploration():
    rng, air, integral, load, rows = np.random.default_rng(0), 55.0, 0.4, 0.0, []
    for _ in range(3_000):
        load = 0.998 * load + 0.05 * rng.normal()
        integral = np.clip(integral + 0.004 * (air - 55), 0, 1)
        rows.append((air, round(valve := 0.02 * (air - 55) + integral, 2), 0))
        air += 0.15 * (68 + load - 30 * valve - air)
    found = fql_trainer.inspect(data=pd.DataFrame(rows, columns=["obs", "action", "reward"]))
    assert found.summary["unexplained"]["action"] < 0.05
    assert "a response to something that the log lacks" in " ".join(found.text.split())


def test_the_hour_that_autumn_repeats_is_read_in_the_files_order():
    local = pd.date_range("2024-10-26 22:00", periods=40, freq="15min", tz="Europe/Berlin").tz_localize(None)
    dataset = read(simple(time=local), "dataset.clock=day")
    assert dataset[:].observations[:, 0].tolist() == (np.arange(39) / 2).tolist()
    np.testing.assert_allclose(dataset.rows.observations[:, 1] * 24, local.hour + local.minute / 60, atol=1e-5)


def test_a_clock_asks_whether_whole_counts_are_days():
    with pytest.raises(UserError, match="seconds or a spreadsheet's count of days"):
        read(simple(time=45_292 + np.arange(40)), "dataset.clock=week")
    log = simple(**{"time [d]": 45_292 + np.arange(40)})
    assert read(log, "dataset.clock=week").rows.observations[:3, 1] * 7 == pytest.approx([0, 1, 2])


@pytest.mark.parametrize("cells", [["OFF", "18", "21"], ["1st", "2nd", "3rd"]])
def test_labels_may_look_like_numbers(cells):
    log = simple(action_1=np.resize(cells, 40)).rename(columns={"action": "action_0"})
    assert set(read(log).spec.action.levels[1].labels) == set(cells)


def test_doubtful_labels_are_named():
    assert "'n/a' is read as a label" in str(read(simple(action=["ON", "OFF", "ON", "n/a"] * 10)).warnings)
    assert "40 different texts" in str(read(simple(obs=[f"id{number}" for number in range(40)])).warnings)
    with pytest.raises(UserError, match=r"holds '\$0\.5', which is not a number"):
        read(simple(obs="$0.5"))


def test_one_environments_id_marks_no_episode():
    assert read(simple(env_id="Hopper-v4"), "dataset.max_episode_steps=200").terminations == 0
