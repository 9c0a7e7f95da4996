"""Tables as people save them give the clean file's result, or a message that names the cause."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fql_trainer
from fql_trainer import UserError
from tests.helpers import TINY, task

CLEAN = """\
time,episode,obs_2,obs_10,action,reward,terminated,note
2024-03-14 10:00:00,9,0.5,1200.25,0.25,1,false,#1
2024-03-14 10:00:01,9,0.75,1.5,-0.25,2,true,ok
2024-03-15 10:00:00,10,1.5,2.5,0.5,3,false,ok
2024-03-15 10:00:01,10,2.5,3.5,1.5,0.4,false,ok
2024-03-15 10:00:02,10,3.5,4.5,1.25,5,false,ok
"""
HEADER, *LINES = CLEAN.splitlines()


def read(text, *settings, encoding="utf-8"):
    Path("log.csv").write_bytes(text.encode(encoding))
    return task("dataset.path=log.csv", *settings).dataset


def assert_clean(dataset):
    steps = dataset[:]
    assert steps.observations.tolist() == [[0.5, 1200.25], [0.75, 1.5], [1.5, 2.5], [2.5, 3.5]]
    assert steps.next_observations[[0, 2, 3], 0].tolist() == [0.75, 2.5, 3.5]
    assert (steps.actions[:, 0].tolist(), steps.terminated.tolist()) == ([0.25, -0.25, 0.5, 1.5], [0, 1, 0, 0])
    assert dataset.returns.tolist() == pytest.approx([3, 8.4])


def lines(*some):
    return "\n".join(some) + "\n"


def dated(spelling, text=CLEAN):
    return re.sub(r"2024-03-\d\d [\d:]+", lambda found: pd.Timestamp(found[0]).strftime(spelling), text)


GERMAN = re.sub(r"(\d)\.(\d)", r"\1,\2", CLEAN.replace(",", ";"))
SAME = {
    "clean": CLEAN,
    "semicolons and decimal commas": GERMAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "np.savetxt's header": "# " + dated("%s").replace(",", " "),
    "a comma in a name": CLEAN.replace(",", ";").replace("note", "note, or remark"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "case, spaces and units": lines(" Time ,EPISODE,Obs 2,Obs 10,Action,Reward (EUR), Terminated,Note", *LINES),
    "spaces after separators": CLEAN.replace(",", ", "),
    "all quoted": lines(*('"' + line.replace(",", '","') + '"' for line in CLEAN.splitlines())),
    "empty rows": lines(HEADER, LINES[0], "", "   ", ",,,,,,,", *LINES[1:], ",,", ""),
    "a title": lines("Boiler log, with rewards", "", HEADER, *LINES),
    "a padded title": lines("Log,,,,,,,", "exported,today,,,,,,", HEADER, *LINES),
    "a trailing separator": CLEAN.replace("\n", ",\n"),
    "a row that starts with #": lines(*(",".join(line.split(",")[::-1]) for line in CLEAN.splitlines())),
    "TRUE": CLEAN.replace("true", "TRUE").replace("false", "FALSE"),
    "yes": CLEAN.replace("true", "Yes").replace("false", "no"),
    "1.0": CLEAN.replace("true", "1.0").replace("false", "0"),
    "blank for no": CLEAN.replace("false", ""),
    "a typographic minus": CLEAN.replace("-0.25", "−0.25"),
    "a line break in a note": CLEAN.replace("#1", '"two\nlines, here"'),
    "newest first": lines(HEADER, *LINES[::-1]),
    "episodes interleaved": lines(HEADER, *(LINES[i] for i in (2, 0, 3, 1, 4))),
    **{
        spelling: dated(spelling, lines(HEADER, *LINES[::-1]))
        for spelling in ("%d.%m.%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%d %b %Y %H:%M:%S", "%Y-%m-%dT%H:%M:%S+01:00")
    },
}


@pytest.mark.parametrize("variant", SAME)
def test_a_table_saved_in_another_way_is_the_same_data(variant):
    assert_clean(read(SAME[variant]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("0.75", ""), "row 3, column obs_2, the cell is empty or NaN"),
        (lines("Title", HEADER, "", "  ", *LINES).replace("3.5,1.5", "NaN,1.5"), "row 8, column obs_10"),
        (CLEAN.replace("0.75", "-inf"), "Row 3, column obs_2 holds infinity"),
        (CLEAN.replace("0.75", "#DIV/0!"), "Row 3, column obs_2 holds '#DIV/0!', which is not a number"),
        (CLEAN.replace("0.25,1,", "0.25,,"), "row 2, column reward.*shift a column that lags"),
        (CLEAN.replace("true", "2"), "row 3, column terminated, the cell holds 2"),
        (CLEAN.replace("true", ""), "row 3, column terminated, the cell is empty"),
        (CLEAN.replace(",9,0.75", ",,0.75"), "row 3, column episode"),
        (CLEAN.replace("2,true", "2,7,true"), "Row 3 has 9 cells, but the header has 8"),
        (CLEAN[:-20], "Row 6 has 4 cells.*cut off"),
        (CLEAN.replace("1200.25", '"1,25"'), "two ways: Row 2, column obs_2 holds '0.5', and Row 2, column obs_10"),
        (GERMAN.replace("1200,25", "1.25"), "two ways"),
        ("obs;action;reward\n1,200;2;3\n4;5;6\n", "comma may mark decimals or thousands"),
        (lines(HEADER, *LINES, "2024-03-16 10:00:00,Total,9,9,9,9,false,"), "Row 7, column episode holds 'Total'"),
        (lines(HEADER, *LINES, LINES[3]), "row 5 and row 7 have the same time"),
        (CLEAN.replace("2024-03-15 10:00:01", "soon"), "row 5, column time, 'soon' cannot"),
        (CLEAN.replace("note", "obs_2"), "could be in any of the columns obs_2, obs_2"),
        (CLEAN.replace("action", "valve"), r"No column is named as the action.*dataset.columns.action=\[NAME"),
        (
            '{"obs": 1, "action": 1, "reward": 1, "x": NaN}\n\n{"obs": "n/a", "action": 1, "reward": 1}',
            "Row 3, column obs",
        ),
        ('{"obs": 1, "action": 1, "reward": 1}\n{"obs": 1, "act', "Row 2 is not JSON.*cut off"),
        (dated("%H:%M:%S"), "row 2, column time, '10:00:00' cannot be read as a date with its time"),
        (" obs  action  reward\n 0.5    0.25       1\n", "lined up with runs of spaces"),
        ("obs_a,obs_b,obs_next_a,action,reward\n1,2,3,4,5\n", "obs_next_a may hold a next observation"),
        (HEADER + "\n", "header but no rows"),
        ("\n", "empty"),
    ],
    ids=lambda value: value[:30].replace("\n", " "),
)
def test_a_fault_is_named_by_file_row_and_column(text, message):
    with pytest.raises(UserError, match=f"log.csv: .*{message}"):
        read(text)


def test_what_is_ambiguous_can_be_settled():
    assert read("obs;action;reward\n1,200;2;3\n4;5;6\n", "dataset.decimal=,")[:].observations == np.float32(1.2)
    with pytest.raises(UserError, match=r"dataset\.encoding=cp1252"):
        read(CLEAN.replace("ok", "°C"), encoding="cp1252")
    for encoding in ("cp1252", "utf-16"):
        assert_clean(read(CLEAN.replace("ok", "°C"), f"dataset.encoding={encoding}", encoding=encoding))

    times = ["01/02/2024 23:58", "01/02/2024 23:59", "02/02/2024 00:00", "02/02/2024 00:01"]
    text = lines("time,obs,action,reward", *(f"{time},{i},0.5,1" for i, time in enumerate(times)))
    with pytest.raises(UserError, match="either the day or the month"):
        read(text, "dataset.max_gap=90")
    for spelling, episodes in (("%d/%m/%Y %H:%M", 1), ("%m/%d/%Y %H:%M", 2)):
        assert len(read(text, "dataset.max_gap=90", f"dataset.time_format={spelling}").returns) == episodes


def test_a_late_fraction_in_a_column_of_whole_numbers_is_kept():
    rows = [f"{i},{i % 7},{0.4 if i == 199_998 else 1}" for i in range(200_000)]
    dataset = read(lines("obs,action,reward", *rows))
    assert dataset[-1:].rewards == np.float32(0.4)
    with pytest.raises(UserError, match="Row 200,003, column obs"):
        read(lines("obs,action,reward", " ", *rows, "x,1,1"))


@pytest.mark.parametrize("spelling", ["%Y-%m-%d %H:%M:%S", "%s", "%s000", "%Y%m%d%H%M%S", "%d.%m.%Y,%H:%M:%S"])
def test_a_pause_ends_an_episode(spelling):
    text = dated(spelling).replace("time,", "date,time," if "," in spelling else "time,")
    assert_clean(read(text, "dataset.columns.episode=[]", "dataset.max_gap=5"))


@pytest.mark.parametrize(("name", "rise"), [("Time [min]", 1), ("time (ms)", 60_000), ("time", 60)])
def test_times_count_in_the_headers_unit(name, rise):
    text = lines(f"{name},obs,action,reward", *(f"{t * rise},{t},0.5,{t}" for t in (0, 1, 2, 90, 91)))
    assert read(text, "dataset.max_gap=600").returns.tolist() == [3, 181]
    assert "No row is marked as an episode's end" in read(text, "dataset.max_gap=6000").warnings[0]


def test_a_given_spelling_holds_for_bare_digits():
    text = lines("time,obs,action,reward", *(f"{t},1,0.5,1" for t in ("3101241159", "3101241200", "0102241200")))
    assert read(text, "dataset.max_gap=90", "dataset.time_format=%d%m%y%H%M").returns.tolist() == [2, 1]


def test_a_time_that_stands_still_gets_a_warning():
    text = lines("t,obs,action,reward", *(f"{i // 2},{i},0.5,{i}" for i in range(6)))
    assert "The time repeats in 3 rows, first in row 3" in read(text).warnings[0]


@pytest.mark.parametrize("spelling", ["next_obs_{}", "obs_next_{}", "obs_{}_next", "obs_{}'", "obs_tp1_{}"])
@pytest.mark.parametrize("keys", [[], ["dataset.columns.observation=obs*"]])
def test_the_next_observation_never_becomes_an_input(spelling, keys):
    header = ",".join(["obs_0", "obs_1", spelling.format(0), spelling.format(1), "action", "reward"])
    steps = read(lines(header, "1,2,3,4,0.5,1", "3,4,5,6,0.5,1"), *keys)[:]
    assert (steps.observations.tolist(), steps.next_observations.tolist()) == ([[1, 2], [3, 4]], [[3, 4], [5, 6]])


def test_a_column_that_only_sounds_later_is_an_input():
    text = lines("obs_goal,obs_next_goal,obs_new_users,action,reward", "1,2,3,0.5,1", "4,5,6,0.5,1")
    assert read(text, "dataset.columns.observation=[obs_*,obs_next_goal]")[:].observations.tolist() == [[1, 3, 2]]
    assert read(text, "dataset.columns.next_observation=[]")[:].observations.tolist() == [[1, 3]]


def test_a_long_pause_or_missing_steps_get_a_warning_and_no_transition_skips_a_step():
    dataset = read(lines("t,obs,action,reward", *(f"{t},{t},0.5,{t}" for t in (0, 1, 2, 90, 91))))
    assert "first for 88 seconds after row 4" in dataset.warnings[0]
    dataset = read(lines("step,obs,action,reward", *(f"{t},{t},0.5,{t}" for t in (0, 1, 2, 4, 5))))
    assert "Steps are missing in 1 place, first after row 4" in dataset.warnings[0]
    assert dataset[:].observations[:, 0].tolist() == [0, 1, 4]


@pytest.mark.slow
def test_columns_are_named_by_lists_and_globs_and_the_policy_takes_them_by_name():
    header = "Zeit,Lauf,Temp 2 (°C),Temp 10 (°C),Ventil [%],Gewinn,Ende,note"
    keys = ["time=Zeit", "episode=lauf", "observation=temp*", "action=[Ventil [%]]", "reward=Gewinn", "terminated=Ende"]
    keys = [f"dataset.columns.{key}" for key in keys]
    assert_clean(read(lines("Protokoll", header, *LINES[::-1]), *keys))
    with pytest.raises(UserError, match=r"names Gewin, which it does not have\. Did you mean Gewinn"):
        task("dataset.path=log.csv", *keys, "dataset.columns.reward=Gewin")
    with pytest.raises(UserError, match="Gewinn is among the observations and the rewards"):
        task("dataset.path=log.csv", *keys, "dataset.columns.observation=[temp*,Gewinn]")

    policy = fql_trainer.load_policy(fql_trainer.train([*TINY, "dataset.path=log.csv", *keys]).path)
    expected = policy.act([[0.5, 2.0], [1.0, 3.0]], seed=0)
    named = {"other": [7, 7], "Temp 10 (°C)": [2.0, 3.0], "Temp 2 (°C)": [0.5, 1.0]}
    for observations in (named, pd.DataFrame(named)):
        np.testing.assert_array_equal(policy.act(observations, seed=0), expected)
    assert policy.act(pd.DataFrame(named)[:1]).shape == (1, 1)
    assert policy.act({"temp_10_c": 2.0, "temp_2_c": 0.5}, seed=0) == pytest.approx(expected[0], abs=1e-5)
    assert policy.act(pd.DataFrame(named).iloc[0], seed=0) == pytest.approx(expected[0], abs=1e-5)
    with pytest.raises(UserError, match=r"no Temp 2 \(°C\)"):
        policy.act({"Temp 10 (°C)": 2.0})


def test_a_critic_matches_actions_by_name():
    log = pd.DataFrame(np.random.default_rng(0).random((20, 4)), columns=["obs", "action_u", "action_v", "reward"])
    policy = fql_trainer.load_policy(fql_trainer.train(TINY, data=log).path)
    expected = policy.q(log[["obs"]].to_numpy(), log[["action_u", "action_v"]].to_numpy())
    np.testing.assert_array_equal(policy.q(log, log[["action_v", "action_u"]]), expected)
    assert policy.q(log.iloc[3], log.iloc[3]) == pytest.approx(expected[3], abs=1e-5)


def test_vectors_written_out_in_a_cell():
    text = lines("obs,action,reward", '"[1, 2.5]",[ 0.5 -1. ],1', '"[3, 4e-1]",[2 3],2')
    steps = read(text)[:]
    assert (steps.next_observations.tolist(), steps.actions.tolist()) == ([[3, np.float32(0.4)]], [[0.5, -1]])
    with pytest.raises(UserError, match="Row 3, column action holds 3 numbers"):
        read(text.replace("[2 3]", "[2 3 4]"))


def test_labelled_actions_come_back_as_labels():
    rows = [f"{i},{('off', 'heat', 'cool')[i % 3]},{float(i % 3 == 1)},{i},true" for i in range(60)]
    assert read(lines("obs,action,reward,episode,terminated", *rows))[:3].actions[:, 0].tolist() == [2, 1, 0]
    run = fql_trainer.train([*TINY, "dataset.path=log.csv", "algo=dqn", "algo.lr=0.03", "algo.cql_weight=0"])
    policy = fql_trainer.load_policy(run.path)
    assert policy.act([[5.0], [20.0]]).tolist() == ["heat", "heat"]
    assert policy.q([5.0], ["heat", "off"]).tolist() == policy.q([5.0], [1, 2]).tolist()
    typed = read(lines("obs,action,reward,episode,terminated", *rows, "1,Heat,1,99,true"))
    assert (typed.spec.action.labels, typed[-1:].actions.item()) == (["cool", "heat", "off"], 1)


def test_a_folder_names_the_file_at_fault_and_joins_an_episode_that_goes_on_in_the_next():
    Path("logs").mkdir()
    Path("logs/2.csv").write_text(lines(HEADER, *LINES[:3]))
    Path("logs/10.csv").write_text(lines(HEADER.upper(), *LINES[3:]).replace(",", ";"))
    assert_clean(task("dataset.path=logs").dataset)
    Path("logs/11.csv").write_text(CLEAN.replace("0.75", ""))
    with pytest.raises(UserError, match=r"In 11\.csv, row 3, column obs_2"):
        task("dataset.path=logs")
    Path("logs/11.csv").write_text(CLEAN.replace("obs_10", "obs_3"))
    with pytest.raises(UserError, match=r"11\.csv: This file and 2\.csv differ: only one has obs_10"):
        task("dataset.path=logs")
