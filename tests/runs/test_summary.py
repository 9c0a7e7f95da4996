"""Where a run's data came from, and how often its folder is read."""

import csv
import json
from collections import Counter
from pathlib import Path

import pytest

from fql_trainer.cli.main import main
from fql_trainer.runs.folder import RunFolder
from tests.helpers import TINY, save, summary


@pytest.mark.slow
def test_a_file_is_not_taken_for_recorded_data_because_of_its_name():
    data = save("logs-recorded-in-may.npz", observation=17, action=6, actions=[[0.5] * 6, [-0.5] * 6] * 30)
    assert main([*TINY, "algo=bc", "env=halfcheetah", "env.max_episode_steps=20", data, "hydra.run.dir=run"]) == 0
    assert summary("run")["dataset"]["origin"] == "file"
    assert main(["report", "run"]) == 0
    (row,) = csv.DictReader(next(Path().rglob("results.csv")).read_text().splitlines())
    assert "logs-recorded-in-may.npz" in row["command"]
    assert "dataset.recorded" not in row["command"]


@pytest.mark.parametrize(
    ("name", "origin"),
    [
        ("fql_trainer/random-recorded-5d4951-v0", "recorded"),
        ("the data in memory", "memory"),
        ("a-recorded-b.npz", None),
    ],
)
def test_an_earlier_releases_summary_is_read_as_it_is_and_its_name_tells_the_origin(name, origin, run_folder):
    stored = summary(run_folder) | {"copy": "a note of the user's"}
    del stored["dataset"]["origin"]
    stored["dataset"]["name"] = name
    Path("summary.json").write_text(json.dumps(stored))
    read = RunFolder(Path()).read_summary()
    assert read.as_json() == stored
    assert next(filter(read.dataset.comes_from, ["recorded", "memory"]), None) == origin


def test_a_resumed_launch_reads_the_config_once_and_the_summary_before_and_after(monkeypatch):
    command, reads = [*TINY, "algo=bc", save(), "hydra.run.dir=run"], Counter()
    assert main(command) == 0
    for name in ("read_settings", "read_summary"):
        read = getattr(RunFolder, name)
        monkeypatch.setattr(RunFolder, name, lambda own, name=name, read=read: reads.update([name]) or read(own))
    assert main([*command, "trainer.steps=30"]) == 0
    assert reads == {"read_settings": 1, "read_summary": 2}
