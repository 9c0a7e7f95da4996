"""Runs whose data is now read otherwise.

The release of `misread` dropped each episode's last row, and with it every reward. That of `across_a_hole` made a
transition across a hole in its log, and gave an action of 1 or 2 no levels.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from fql_trainer import load_policy
from fql_trainer.cli.main import main
from tests.helpers import TINY, summary

FOLDER = Path(__file__).with_name("misread")


@pytest.mark.slow
def test_it_is_ranked_and_goes_on_with_the_right_transitions_and_then_knows_its_files(capsys):
    shutil.copytree(FOLDER, ".", dirs_exist_ok=True)
    assert summary("run")["dataset"]["transitions"] == 44
    assert main(["rank", "run", "dataset.path=log.csv", "--steps", "3"]) == 0
    assert main(["resume", "run", "dataset.path=log.csv", "trainer.steps=20"]) == 0
    assert "An earlier release misread the data" in capsys.readouterr().err
    assert (summary("run")["step"], summary("run")["dataset"]["transitions"]) == (20, 50)

    pd.read_csv("log.csv").replace(-100, -50).to_csv("log.csv", index=False)
    assert main(["resume", "run", "trainer.steps=30"]) == 2
    assert "The data has changed" in capsys.readouterr().err


def test_other_data_is_not_taken_for_a_correction(capsys):
    shutil.copytree(FOLDER / "run", "run")
    pd.read_csv(FOLDER / "log.csv").assign(reward=lambda log: log.obs).to_csv("log.csv", index=False)
    assert main(["resume", "run", "dataset.path=log.csv", "trainer.steps=20"]) == 2
    assert "The data has changed" in capsys.readouterr().err


def test_a_run_with_a_digest_of_its_files_follows_any_later_correction(capsys):
    assert main([*TINY, "algo=bc", f"dataset.path={FOLDER / 'log.csv'}", "hydra.run.dir=run"]) == 0
    stored = summary("run")
    stored["dataset"]["fingerprint"] = "as other rules gave"
    Path("run/summary.json").write_text(json.dumps(stored))
    assert main(["resume", "run", "trainer.steps=25"]) == 0
    assert "misread the data" in capsys.readouterr().err


@pytest.mark.slow
def test_a_run_that_crossed_a_hole_goes_on_without_that_transition_and_keeps_its_plain_actions():
    shutil.copytree(FOLDER.with_name("across_a_hole"), ".", dirs_exist_ok=True)
    pd.read_csv("log.csv").replace({"reward": {2: 3}}).to_csv("other.csv", index=False)
    assert main(["resume", "run", "dataset.path=other.csv", "trainer.steps=20"]) == 2
    assert main(["report", "run"]) == main(["resume", "run", "dataset.path=log.csv", "trainer.steps=20"]) == 0
    assert (summary("run")["dataset"]["transitions"], load_policy("run").spec.action.levels) == (38, {})
    assert "reading" not in Path("run/report.html").read_text() + Path("run/config.yaml").read_text()
