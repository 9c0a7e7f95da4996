"""Every command as a function, with data in memory and again and again in one process."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest

import fql_trainer
from fql_trainer import UserError
from fql_trainer.api.rank import ranking
from fql_trainer.cli.main import COMMANDS, main
from fql_trainer.tuning.wording import as_json
from tests.helpers import TINY


def logged(seed=0, episodes=12, steps=10):
    rng, rows = np.random.default_rng(seed), episodes * steps
    frame = pd.DataFrame({"episode": np.arange(rows) // steps, "obs_0": rng.normal(size=rows)})
    frame["action"] = rng.uniform(-1, 1, rows)
    return frame.assign(reward=-((frame.obs_0 - frame.action) ** 2))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    return fql_trainer.sweep([*TINY, "algo.alpha=1,30", f"hydra.sweep.dir={folder}"], data=logged())


def test_every_command_is_a_function():
    assert all(callable(getattr(fql_trainer, name)) and name in dir(fql_trainer) for name in (*COMMANDS, "sweep"))


def test_a_sweep_is_one_stack_and_gives_what_the_command_gives(runs, tmp_path):
    logged().to_parquet("log.parquet")
    assert main(["-m", *TINY, "algo.alpha=1,30", "dataset.path=log.parquet", "hydra.sweep.dir=typed"]) == 0
    assert [(run.config["algo"]["alpha"], run.summary["stacked_runs"]) for run in runs] == [(1, 2), (30, 2)]
    for number, run in enumerate(runs):
        typed = fql_trainer.load_policy(tmp_path / "typed" / str(number))
        np.testing.assert_array_equal(fql_trainer.load_policy(run).act([0.3], seed=0), typed.act([0.3], seed=0))


def test_a_sweep_returns_its_diverged_runs_too():
    runs = fql_trainer.sweep([*TINY, "algo.lr=1e-3,1e30"], data=logged())
    assert [run.summary["status"] for run in runs] == ["finished", "diverged"]


def test_inspect_has_the_commands_figures_and_a_row_for_each_episode(capsys):
    (frame := logged()).to_parquet("log.parquet")
    inspection = fql_trainer.inspect(data=frame)
    assert main(["inspect", "dataset.path=log.parquet", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert inspection.summary["fingerprint"] == printed["fingerprint"]
    assert inspection.episodes["transitions"].sum() == printed["transitions"]
    np.testing.assert_allclose(inspection.episodes["return"], frame.groupby("episode").reward.sum(), rtol=1e-5)
    assert "12 episodes" in repr(inspection)


def test_an_episode_with_a_gap_or_with_no_transition_still_has_one_row():
    frame = logged(episodes=3).assign(step=np.arange(30) % 10).drop([4, *range(21, 30)])
    assert list(fql_trainer.inspect(data=frame).episodes["transitions"]) == [7, 9, 0]


def test_rank_finds_the_data_that_its_runs_remember(runs):
    table = fql_trainer.rank(runs, steps=3, fits=2)
    assert sorted(table["run"]) == [str(run.path) for run in runs]
    assert np.isfinite(table[["return", "estimate"]].to_numpy()).all()
    assert table.attrs["logged"]["return"] < 0
    with pytest.raises(UserError, match="pass the Run itself, or that data as data="):
        fql_trainer.rank(runs[0].path)
    other = fql_trainer.rank(runs[0].path, data=logged(seed=1), steps=3, fits=2)
    assert other.attrs["logged"]["return"] != table.attrs["logged"]["return"]


def test_a_report_of_a_sweeps_runs_goes_into_the_sweeps_folder(runs):
    report = fql_trainer.report(runs, format="svg")
    assert report.page == runs[0].path.parent / "report.html"
    assert list(report.results["setting"]) == ["algo=fql algo.alpha=1", "algo=fql algo.alpha=30"]
    assert all(row in report.figures[0].read_text() for row in report.results["setting"])  # its legend


def test_resume_extends_runs_with_the_data_that_they_remember(run_folder):
    runs = fql_trainer.sweep([*TINY, "algo=bc", "seed=0,1"], data=logged())
    longer = fql_trainer.resume(runs, ["trainer.steps=30"])
    assert [(run.path, run.summary["step"]) for run in longer] == [(run.path, 30) for run in runs]
    with pytest.raises(UserError, match="all the runs of one sweep"):
        fql_trainer.resume([runs[0], run_folder])
    assert fql_trainer.resume(longer[0], ["trainer.steps=40"]).summary["step"] == 40
    with pytest.raises(UserError, match="The data has changed"):
        fql_trainer.resume(longer[1].path, ["trainer.steps=40"], data=logged(seed=1))
    assert fql_trainer.resume(longer[1].path, ["trainer.steps=40"], data=logged()).summary["step"] == 40


def test_a_run_leaves_its_data_behind_when_it_is_sent_elsewhere(runs):
    assert pickle.loads(sent := pickle.dumps(runs[0])) == runs[0]
    assert b"pandas" not in sent


@pytest.mark.slow
def test_tune_chooses_from_data_in_memory_and_can_be_resumed_and_reported():
    tuning = fql_trainer.tune([*TINY, "algo.alpha=1", "hydra.sweep.dir=tuned"], data=logged(), steps=3)
    stored = json.loads((tuning.path / "choice.json").read_text())
    assert (tuning.verdict, tuning.chosen) == (stored["verdict"], stored["chosen"]) == ("unproven", None)
    assert len(tuning.ranking) == len(tuning.runs) > 3
    assert fql_trainer.resume(tuning).text == tuning.text
    report = fql_trainer.report(tuning, out="paper")
    assert "verdict_returns.pdf" in [file.name for file in report.figures]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: fql_trainer.sweep("seed=0,1"), r"\['seed=0,1'\]"),
        (lambda run: fql_trainer.inspect(logged()), "Data in memory goes in data="),
        (lambda run: fql_trainer.train({"seed": 1}), "must be a list"),
        (lambda run: fql_trainer.sweep(["--cfg", "job"]), "is not a setting"),
        (lambda run: fql_trainer.train(["seed=0,1"]), "fql_trainer.sweep"),
        (lambda run: fql_trainer.rank([]), "is empty"),
        (lambda run: fql_trainer.rank(run, fits=1), "fits cannot be 1"),
        (lambda run: fql_trainer.evaluate(run, episodes=0), "episodes cannot be 0"),
        (lambda run: fql_trainer.export([run], "policy.pt2"), "and not a list"),
        (lambda run: fql_trainer.report(run, format="png"), "pdf or svg"),
        (lambda run: fql_trainer.record(["env=pendulum"]), "needs a folder"),
        (lambda run: fql_trainer.sweep([*TINY, "hydra/launcher=slurm"], data=logged()), "nodes cannot get data="),
    ],
)
def test_a_wrong_argument_is_a_user_error(run_folder, call, message):
    with pytest.raises(UserError, match=message):
        call(run_folder)


def test_the_order_of_the_runs_changes_no_ranking_and_no_report():
    keys = [*TINY, "algo=bc", "dataset.columns.observation=obs"]
    log = pd.DataFrame(np.random.default_rng(0).random((60, 3)), columns=["obs", "action", "reward"])
    free = fql_trainer.train([*keys, "hydra.run.dir=free"], data=log)
    limited = fql_trainer.train([*keys, "hydra.run.dir=limited", "seed=1", "dataset.limits=['obs<0.5']"], data=log)
    first, second = (ranking(runs, steps=2, fits=2) for runs in ([free, limited], [limited, free]))
    assert as_json(first) == as_json(second)
    assert list(first.simulation.logged.broken) == ["obs<0.5"]
    pages = [fql_trainer.report(runs, out="paper").page.read_text() for runs in ([free, limited], [limited, free])]
    assert pages[0] == pages[1]
