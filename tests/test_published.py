"""The script that repeats published scores, at a tiny size."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from fql_trainer.envs import oracles
from scripts import published, results_page
from scripts.results_page import PAGE
from tests.helpers import SHARED, needs_shared, save

TINY = ["trainer.steps=4", "model.hidden=[16]", "eval.episodes=1", "device=cpu"]
OPTIONS = ["--seeds=0", "--runs=runs", "--page=results.md"]


def table_after(task, *arguments):
    shutil.copy(PAGE, "results.md")
    published.main([*arguments, *TINY, *OPTIONS, "--only", task])
    marked = re.compile(f"<!-- {task} -->(.*)<!-- end of {task} -->", re.DOTALL)
    page = Path("results.md").read_text()
    assert marked.sub("", page) == marked.sub("", PAGE.read_text())
    return marked.search(page)[1]


@pytest.mark.slow
@needs_shared
def test_the_door_expert_scores_as_d4rls_and_the_table_goes_into_the_page():
    table = table_after("door", str(SHARED / "dapg-experts"), "--episodes=10")
    assert 90 < float(re.search(r"10 regenerated episodes, with a mean score of \*\*([\d.]+)", table)[1]) < 110
    rows = re.findall(r"\| (\w+) \| [−\d.]+ \| (\d+) \| 1 of 1 \| 1 × 16 \| 4 \|", table)
    assert dict(rows) == {"BC": "105", "IQL": "107", "ReBRAC": "106", "FQL": "104"}


@pytest.mark.slow
def test_the_puzzle_needs_no_expert(monkeypatch):
    monkeypatch.setattr(oracles, "ROWS_IN_AN_EPISODE", 41)
    table = table_after("puzzle-3x3", "nowhere", "env.behaviour.episodes=2", "env.max_episode_steps=5")
    assert dict(re.findall(r"\| (\w+) \| 0 \| (\d+) \| 1 of 1", table)) == {"FQL": "11", "IFQL": "100"}


def test_a_missing_expert_is_named(capsys):
    with pytest.raises(SystemExit, match="2"):
        published.main(["nowhere"])
    assert "nowhere/door.npz is missing" in capsys.readouterr().err


@pytest.mark.slow
@needs_shared
def test_trials_leave_the_page_alone_and_do_not_block_one_another(monkeypatch, capsys):
    monkeypatch.setattr(results_page, "PAGE", Path(shutil.copy(PAGE, "results.md")))
    for episodes in (2, 3):
        published.main([str(SHARED / "dapg-experts"), *TINY, f"--episodes={episodes}", *OPTIONS[:2], "--only=door"])
        assert f"{episodes} regenerated episodes" in capsys.readouterr().out
    assert Path("results.md").read_text() == PAGE.read_text()


@pytest.mark.slow
def test_a_diverged_run_is_a_result_and_a_refused_command_is_not():
    with pytest.raises(SystemExit, match="could not be run"):
        results_page.train({"refused": ["-m", *TINY, save(), "algo.alpha=-1"]}, Path("runs"), {})
    assert (
        results_page.train({"fql": ["-m", *TINY, save(), "algo.lr=1e30"]}, Path("runs"), {}).settings[0].counted == []
    )


@pytest.mark.slow
@needs_shared
def test_a_changed_expert_gets_new_data_and_a_wrong_one_is_named():
    weights = dict(np.load(SHARED / "dapg-experts/door.npz"))

    def score_of_the_data(**changed):
        np.savez("door.npz", **weights | changed)
        return float(re.search(r"\*\*(-?[\d.]+)", table_after("door", ".", "--episodes=2"))[1])

    assert score_of_the_data(w2=0 * weights["w2"]) < 20 < score_of_the_data()
    with pytest.raises(SystemExit, match=r"door.npz is not a policy that takes 39 numbers and gives 28"):
        score_of_the_data(w0=weights["w0"].T)


def test_a_table_names_the_hardware_that_trained_and_not_the_one_that_prints(monkeypatch):
    commands = {"bc": ["-m", *TINY, "algo=bc", save()]}
    with monkeypatch.context() as patch:
        patch.setattr("fql_trainer.training.launch.model_of", lambda device: "an earlier machine")
        results_page.train(commands, Path("runs"), {})
    assert results_page.trained_on(results_page.train(commands, Path("runs"), {})) == "Hardware: an earlier machine."
