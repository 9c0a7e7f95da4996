"""Exports as loggers, spreadsheets and robots write them give the clean file's result."""

import io
import json
import sqlite3
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import PIL.Image
import pytest
import scipy.io

import fql_trainer
from fql_trainer import UserError
from tests.cameras import frames
from tests.data import writers
from tests.data.test_tables import CLEAN, HEADER, LINES, assert_clean, lines, read
from tests.helpers import TINY, arrays, task


def log(rows=60):
    rng = np.random.default_rng(0)
    columns = {"obs_water": rng.normal(55, 2, rows).round(2), "obs_weather": np.resize(["cold", "mild"], rows)}
    return pd.DataFrame(columns | {"action": rng.uniform(0, 100, rows).round(1), "reward": rng.normal(size=rows)})


def from_csv(table, *keys):
    return read(table.to_csv(index=False), *keys)


@pytest.mark.parametrize(
    "above_and_below",
    [
        ([], ["TS,,°C,1/min,%,EUR,-,"]),
        (['"TOA5","Site","CR1000","4711","OS 32","Program","123","Table"'], ["TS,RN,m,m,%,,,", ",,Avg,Smp,Smp,Tot,,"]),
        (["Exported,2024-03-16 08:00,,,,,,", "Signals,obs_2,obs_10"], ["[-],[-],[m],[0-100],[V],[EUR],[-],[-]"]),
    ],
)
def test_rows_of_units_are_no_steps(above_and_below):
    above, below = above_and_below
    assert_clean(read(lines(*above, HEADER, *below, *LINES)))


def test_a_spreadsheet_may_have_units_under_its_header():
    table = pd.read_csv(io.StringIO(CLEAN)).astype(object)
    pd.concat([pd.DataFrame([["", "", "m", "m", "V", "EUR", "", ""]], columns=table.columns), table]).to_excel(
        "log.xlsx"
    )
    assert_clean(task("dataset.path=log.xlsx").dataset)


@pytest.mark.parametrize("text", ["time,obs,action\nmin,m,V\n{}", "time,obs,action\n{}"])
def test_the_unit_of_a_time_counts(text):
    unit = "" if "min" in text else " min"
    rows = lines(*(f"{minute}{unit},{minute},0.5" for minute in (1, 2, 3, 9, 10, 11)))
    assert len(read(text.format(rows), "dataset.max_gap=120").returns) == 2


def test_a_first_row_of_dropouts_is_no_row_of_units():
    with pytest.raises(UserError, match="Row 2, column obs holds 'Bad'"):
        read(lines("obs,action", "Bad,Bad", *["1.5,2.5"] * 9))


@pytest.mark.parametrize("unit", ["%", " °C", "kWh", " m³/h", "\xa0€"])
def test_a_unit_behind_each_number_is_left_out(unit):
    clean = log()
    typed = clean.assign(**{name: clean[name].astype(str) + unit for name in ("obs_water", "action")})
    assert from_csv(typed).fingerprint == from_csv(clean).fingerprint


@pytest.mark.parametrize("odd", ["0.55 MW", "0.55"])
def test_two_units_in_one_column_are_refused(odd):
    table = log().assign(obs_water=lambda table: table.obs_water.astype(str) + " kW")
    table.loc[30, "obs_water"] = odd
    with pytest.raises(
        UserError, match=f"Row 32, column obs_water holds '{odd}', but the other numbers there are in kW"
    ):
        from_csv(table)


@pytest.mark.parametrize(
    "word",
    ["#DIV/0!", "#VALUE!", "#NV", "Err:502", "Bad", "Bad Input", "I/O Timeout", "Shutdown", "[-11059] No Good Data"],
)
def test_errors_and_bad_values_are_missing_cells(word):
    table = log().astype({"obs_water": object})
    table.loc[5, "obs_water"] = None
    clean = from_csv(table, "dataset.missing=hold")
    table.loc[5, "obs_water"] = word
    assert from_csv(table, "dataset.missing=hold").fingerprint == clean.fingerprint
    with pytest.raises(UserError, match=r"Row 7, column obs_water .*dataset\.missing=hold"):
        from_csv(table)


def test_a_policy_takes_cells_as_its_log_wrote_them():
    clean = log()
    typed = clean.assign(obs_water=clean.obs_water.astype(str) + " °C", obs_weather=["COLD", *clean.obs_weather[1:]])
    assert from_csv(typed).spec.observation.encoded[1].labels == ("cold", "mild")
    policy = fql_trainer.load_policy(fql_trainer.train([*TINY, "algo=bc"], typed))
    pd.testing.assert_frame_equal(policy.decide(typed[:2]), policy.decide(clean[:2]))
    with pytest.raises(UserError, match="obs_water holds '131 °F', which is not a number"):
        policy.decide(typed[:1].assign(obs_water="131 °F"))


def with_times(times):
    return pd.DataFrame({"Date/Time": times, "obs": np.arange(len(times)), "action": 0.5})


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(
    ("zone", "start", "spelling"),
    [
        ("Europe/Berlin", "2024-10-26 22:00", "%d.%m.%Y %H:%M %Z"),
        ("Europe/Berlin", "2024-10-26 22:00", "%Y-%m-%d %H:%M"),
        ("Europe/London", "2024-03-30 22:00", "%a %b %d %H:%M:%S %Z %Y"),
        ("America/Chicago", "2024-03-09 22:00", "%d-%b-%y %I:%M:%S %p %Z"),
        ("Asia/Kolkata", "2024-03-19 22:00", "%Y-%m-%d %H:%M:%S %Z"),
    ],
)
def test_a_change_of_the_clocks_breaks_no_episode(zone, start, spelling, direction):
    times = pd.date_range(start, periods=60, freq="15min", tz=zone)
    dataset = from_csv(with_times(times.strftime(spelling))[::direction], "dataset.clock=[day]")
    assert (len(dataset), dataset.rows.observations[:, 0].tolist()) == (59, list(range(60)))
    assert (24 * dataset.rows.observations[:, 1]).tolist() == pytest.approx(times.hour + times.minute / 60, abs=1e-4)


@pytest.mark.parametrize("keys", [[], ["dataset.time_format='%m/%d  %H:%M:%S'"]])
@pytest.mark.parametrize("first_day", ["2023-08-20", "2023-12-30", "2023-02-27", "2024-02-27"])
def test_dates_need_no_year_and_a_day_may_end_at_24(first_day, keys):
    days = pd.date_range(first_day, periods=4).strftime("%m/%d")
    table = with_times([f" {day}  {hour:02d}:00:00" for day in days for hour in range(1, 25)])
    dataset = from_csv(table, "dataset.clock=[day]", *keys)
    assert (len(dataset), dataset.rows.observations[:, 0].tolist()) == (95, list(range(96)))
    assert (24 * dataset.rows.observations[22:25, 1]).round().tolist() == [23, 0, 1]
    with pytest.raises(UserError, match="no year, so the day of the week is not known"):
        from_csv(table, "dataset.clock=[week]", *keys)


@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "csv"])
@pytest.mark.parametrize("has_final_observations", [True, False])
def test_a_row_may_hold_a_whole_episode(suffix, has_final_observations):
    episodes = [episode for episode in writers.random_episodes(0) if len(episode.rewards) > 1]
    names = {"observations": "observations", "actions": "actions", "rewards": "rewards", "terminals": "terminals"}
    rows = [{name: writers.steps(episode)[name].tolist() for name in names} for episode in episodes]
    if has_final_observations:
        rows = [
            row | {"observations": e.observations.tolist(), "terminals": e.terminated}
            for row, e in zip(rows, episodes, strict=True)
        ]
    table = pd.DataFrame(rows).assign(note="demo", tags=[["a", "b", "c"] * 9] * len(rows))
    save = {
        "parquet": table.to_parquet,
        "csv": table.to_csv,
        "jsonl": lambda file: table.to_json(file, orient="records", lines=True, double_precision=15),
    }
    save[suffix](f"log.{suffix}")
    more = {"next_observations": "next_observations"} if has_final_observations else {}
    clean = task(f"dataset.path={writers.npz(writers.flat(episodes, **names, **more, timeouts='timeouts'))}").dataset
    assert task(f"dataset.path=log.{suffix}").dataset.fingerprint == clean.fingerprint


def test_an_episode_whose_lists_differ_in_length_is_named():
    rows = [{"obs": [[0.5, 1]] * 9, "action": [0.5] * 9, "reward": [1] * count} for count in (9, 7)]
    pd.DataFrame(rows).to_parquet("log.parquet")
    with pytest.raises(UserError, match="Row 2 is an episode of 9 actions, but its column reward holds 7"):
        task("dataset.path=log.parquet")


def test_a_glob_picks_files_and_a_summary_among_logs_is_left_out():
    Path("logs [new]").mkdir()
    for subject in range(3):
        log(10 + subject).to_csv(f"logs [new]/subject{subject}.csv", index=False)
    pd.DataFrame({"mean": [1.0], "worst": [2.0]}).to_csv("logs [new]/a summary.csv", index=False)
    whole, picked = task("dataset.path=logs [new]").dataset, task("dataset.path=logs [new]/subject*.csv").dataset
    assert (len(whole), whole.fingerprint) == (30, picked.fingerprint)
    assert "a summary.csv" in " ".join(whole.warnings)
    assert len(task("dataset.path=**/subject[01].csv").dataset) == 19
    with pytest.raises(UserError, match=r"matches nothing; .* holds a summary\.csv"):
        task("dataset.path=logs [new]/patient*.csv")
    log().drop(columns="action").to_csv("logs [new]/subject3.csv", index=False)
    with pytest.raises(UserError, match=r"subject3\.csv: No column is named as the action"):
        task("dataset.path=logs [new]")


def jpeg(frame):
    PIL.Image.fromarray(frame).save(content := io.BytesIO(), "JPEG", quality=95)
    return np.frombuffer(content.getvalue(), np.uint8)


def save_aloha(file, colour, padding):
    """OpenCV takes an array's first channel for blue, so its JPEG has the channels reversed."""
    content = np.pad(jpeg(np.full((16, 24, 3), colour[::-1], np.uint8)), (0, padding))
    with h5py.File(file, "w") as episode:
        episode["observations/images/top"], episode["compress_len"] = np.tile(content, (10, 1)), np.ones((1, 10))
        episode["observations/qpos"], episode["action"] = np.random.default_rng(padding).random((2, 10, 4))
        episode.attrs["compress"] = True


def test_alohas_padded_frames_come_back_as_its_cameras_gave_them():
    Path("aloha").mkdir()
    colours = [[200, 100, 0], [10, 50, 250]]
    for number, colour in enumerate(colours):
        save_aloha(f"aloha/episode_{number}.hdf5", colour, 100 + number)
    dataset = task("dataset.path=aloha").dataset
    assert (len(dataset), dataset.rows.cameras[0].frames.shape) == (18, (2, 16, 24, 3))
    np.testing.assert_allclose(dataset.rows.cameras[0].frames.mean((1, 2)), colours, atol=3)
    assert len(task("dataset.path=aloha/episode_0.hdf5").dataset) == 9
    with h5py.File("aloha/episode_1.hdf5", "r+") as episode:
        episode["observations/images/top"][4, 200:] = 0
    with pytest.raises(UserError, match=r"Frame 4 of episode_1\.hdf5: observations/images/top is missing or damaged"):
        task("dataset.path=aloha")


def save_robomimic(file, demos, state_size):
    with h5py.File(file, "w") as content:
        content["mask/train"] = [b"demo_0"]
        for number in range(demos):
            demo = {
                "obs/agentview_image": frames(5, seed=number),
                "obs/pose": np.ones((5, 2)) * number,
                "actions": np.ones((5, 2)) / 2,
            }
            demo |= {"states": np.full((5, state_size), np.nan), "dones": [0, 0, 1, 1, 1], "rewards": np.ones(5)}
            content.update({f"data/demo_{number}/{name}": values for name, values in demo.items()})


def test_a_folder_of_robomimic_files_is_read_without_its_simulator_states():
    Path("demos").mkdir()
    save_robomimic("demos/a.hdf5", 2, 7)
    save_robomimic("demos/b.hdf5", 3, 9)
    assert len(task("dataset.path=demos").dataset.returns) == 5
    assert len(task("dataset.path=demos", "dataset.keep=mask/train").dataset.returns) == 2
    with h5py.File("demos/b.hdf5", "r+") as content:
        del content["data/demo_1/obs/pose"]
    with pytest.raises(UserError, match=r"have observations/pose, and b\.hdf5: data/demo_1 does not"):
        task("dataset.path=demos")


def test_a_folder_of_arrays_names_the_file_at_fault_and_leaves_statistics_out():
    Path("episodes").mkdir()
    for number in range(2):
        np.savez(f"episodes/{number}.npz", **arrays())
    np.savez("episodes/stats.npz", mean=np.zeros(3))
    assert "stats.npz" in " ".join(task("dataset.path=episodes").dataset.warnings)
    for broken, message in (
        ({"actions": None}, "It has no array named actions"),
        ({"rewards": np.ones(3)}, "The arrays differ"),
    ):
        np.savez("episodes/2.npz", **arrays(**broken))
        with pytest.raises(UserError, match=rf"2\.npz: {message}"):
            task("dataset.path=episodes")


@pytest.mark.parametrize(
    ("folder", "cell"), [(".", "{}"), ("images", "{}"), ("IMG", "C:\\Users\\driver\\IMG\\{}"), ("a/b", "a/b/{}")]
)
@pytest.mark.parametrize("observed", ["front", "[speed,front]"])
def test_a_table_may_name_an_image_in_each_row(folder, cell, observed):
    pictures, names = frames(20), [f"{number}.png" for number in range(20)]
    Path("drive", folder).mkdir(parents=True, exist_ok=True)
    for picture, name in zip(pictures, names, strict=True):
        PIL.Image.fromarray(picture).save(Path("drive", folder, name))
    table = pd.DataFrame(
        {"step": range(20), "front": map(cell.format, names), "speed": 1.5, "action": np.arange(20) / 7}
    )
    table[::-1].to_csv("drive/log.csv", index=False)
    keys = ["dataset.path=drive/log.csv", f"dataset.columns.observation={observed}"]
    dataset = task(*keys).dataset
    assert np.array_equal(dataset.rows.cameras[0].frames[dataset.rows.current["frame"]], pictures)
    assert dataset.spec.observation.names == observed.strip("[]").split(",")
    before = dataset.files_digest
    PIL.Image.fromarray(pictures[0]).save(Path("drive", folder, names[3]))
    assert task(*keys).dataset.files_digest != before
    Path("drive", folder, names[3]).unlink()
    with pytest.raises(UserError, match=r"Row 18, column front holds .* no such image file"):
        task(*keys)


def test_a_table_cannot_have_an_image_outside_its_folder_read():
    Path("drive").mkdir()
    PIL.Image.fromarray(frames(1)[0]).save("private.png")
    pd.DataFrame({"obs": ["../private.png"] * 5, "action": 0.5}).to_csv("drive/log.csv", index=False)
    with pytest.raises(UserError, match="no such image file under"):
        task("dataset.path=drive/log.csv")
    assert len(task("dataset.path=.", "dataset.columns.observation=obs").dataset.rows.cameras) == 1


def _matlab_7(file):
    with h5py.File(file, "w", userblock_size=512) as content:
        content.update({name: values.T for name, values in arrays().items()})
    with file.open("r+b") as content:
        content.write(b"MATLAB 7.3 MAT-file")


def _sqlite(file):
    log().to_sql("log", connection := sqlite3.connect(file))
    connection.close()


def _lance(file):
    (file.parent / "meta").mkdir()
    (file.parent / "meta/info.json").write_text(json.dumps({"storage_format": "lance", "features": {}}))
    file.mkdir()


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.mcap", lambda file: file.write_bytes(b"\x89MCAP0\r\n" + bytes(range(256))), "MCAP.*rosbags"),
        ("a.bag", lambda file: file.write_bytes(b"#ROSBAG V2.0\n" + bytes(range(256))), "ROS 1 bag.*rosbags"),
        ("a.db3", _sqlite, "SQLite.*read_sql"),
        ("a.mat", lambda file: scipy.io.savemat(file, arrays()), "MATLAB.*writetable"),
        ("b.mat", _matlab_7, "MATLAB.*mat73"),
        ("frames.lance", _lance, "Lance.*Parquet"),
    ],
)
def test_a_format_that_is_not_read_is_named_with_a_way_to_convert_it(name, write, message):
    Path("bag").mkdir()
    Path("bag/metadata.yaml").write_text("version: 5")
    write(Path("bag", name))
    for path in ("bag", f"bag/{name}"):
        with pytest.raises(UserError, match=message):
            task(f"dataset.path={path}")


@pytest.mark.parametrize("title", ["", "Plant export\n"])
def test_a_plants_tag_is_not_taken_for_a_date(title):
    rows = "".join(f"2024-01-15 08:{minute:02},{minute},0.5\n" for minute in range(20))
    Path("log.csv").write_text(f"{title}Timestamp,10-TIC-101,action\n{rows}")
    assert len(task("dataset.path=log.csv", "dataset.columns.observation=10-TIC-101").dataset) == 19


@pytest.mark.parametrize("labels", [("Shutdown", "Running"), ("Out of service", "Running"), ("a.png", "b.png")])
@pytest.mark.parametrize("missing", ["refuse", "hold"])
def test_a_status_keeps_its_labels(labels, missing):
    pd.DataFrame({"obs": np.repeat(labels, [2_100, 900]), "action": 0.5}).to_csv("log.csv", index=False)
    (part,) = task("dataset.path=log.csv", f"dataset.missing={missing}").dataset.spec.observation.parts
    assert set(part.labels) == set(labels)


def test_episodes_in_the_same_row_of_two_files_stay_apart():
    Path("shards").mkdir()
    for length in (12, 15):
        lists = {name: [np.full((length, 2), length / 16).tolist()] for name in ("observations", "actions")}
        pd.DataFrame(lists).to_parquet(f"shards/{length}.parquet")
    assert len(task("dataset.path=shards").dataset.returns) == 2
