"""The real W&B client, read back from its offline files."""

import json
import os
import re

import pytest
import wandb

import fql_trainer
from tests.helpers import PENDULUM, TINY, metrics, program, python, save, summary


def read_back(folder, command, *options):
    return json.loads(python("-m", "wandb", "leet", command, folder / "wandb", *options).stdout)


@pytest.mark.slow
def test_without_a_login_it_logs_offline_what_metrics_jsonl_holds():
    settings = ["logger=wandb", "logger.project=mine", "trainer.log_every=10", "algo.alpha=7"]
    run = fql_trainer.train([*TINY, *PENDULUM, save(), *settings])
    rows = read_back(run.path, "history", "--keys", "*")["rows"]
    assert [{name: value for name, value in row.items() if name[0] != "_"} for row in rows] == metrics(run.path)
    assert [row["_step"] for row in rows] == [10, 20]
    state = read_back(run.path, "summary")
    assert (state["project"], state["exit_code"], state["summary"]["status"]) == ("mine", 0, "finished")
    assert (state["config"]["algo"]["alpha"], state["config"]["env"]["id"]) == (7, "Pendulum-v1")


def test_a_failure_in_the_client_does_not_stop_training(monkeypatch, capsys):
    def fail(*arguments, **options):
        raise wandb.Error("the service went away")

    monkeypatch.setattr(wandb.Run, "log", fail)
    run = fql_trainer.train([*TINY, save(), "logger=wandb", "trainer.log_every=5"])
    assert capsys.readouterr().err.count("the service went away") == 1
    assert (run.summary["status"], len(metrics(run.path))) == ("finished", 4)


@pytest.mark.slow
def test_a_login_with_no_server_goes_on_offline(tmp_path):
    logged_in = os.environ | {"WANDB_API_KEY": "0" * 40, "WANDB_INIT_TIMEOUT": "2"}
    result = program(*TINY, save(), "logger=wandb", "hydra.run.dir=run", env=logged_in)
    assert "could not start an online run" in result.stderr
    assert summary("run")["status"] == "finished"
    assert list(tmp_path.glob("run/wandb/offline-run-*/*.wandb"))


@pytest.mark.slow
def test_each_job_of_a_stack_is_a_run_of_its_own_in_the_sweeps_group(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_RUN_ID", "inherited")
    settings = ["logger=wandb", "algo.lr=1e-3,1e30", "seed=0,1", "hydra.sweep.dir=grid"]
    assert program("-m", *TINY, save(), *settings).returncode == 1
    states = [read_back(tmp_path / f"grid/{number}", "summary") for number in range(4)]
    assert len({state["run_id"] for state in states}) == 4
    assert [state["config"]["setting"] for state in states] == ["fql algo.lr=0.001"] * 2 + ["fql algo.lr=1e+30"] * 2
    assert [(state["summary"]["status"], state["exit_code"]) for state in states[1:3]] == [
        ("finished", 0),
        ("diverged", 1),
    ]
    for number in (0, 1):
        assert states[number]["summary"]["train/loss_flow"] == metrics(f"grid/{number}")[-1]["train/loss_flow"]
    records = python("-m", "wandb", "leet", "inspect", next(tmp_path.glob("grid/3/wandb/offline-*/*.wandb"))).stdout
    assert re.search(r'run_group:\s+"grid"', records)


@pytest.mark.slow
@pytest.mark.parametrize("padding", [0, 300], ids=["none flushed", "most flushed"])
def test_after_a_kill_the_offline_files_hold_each_step_once(padding, tmp_path, monkeypatch):
    monkeypatch.delenv("WANDB_SERVICE", raising=False)  # the command must have its own, which dies with it
    steps = padding + 40
    settings = [*TINY, save(), "algo=bc", "logger=wandb", "trainer.log_every=1"]
    settings += [f"trainer.steps={steps}", f"checkpoint.every={padding // 2 + 15}", "hydra.run.dir=run"]
    killed = (
        "import os, psutil; from fql_trainer.cli.main import main; from fql_trainer.runs.record import RunRecord\n"
        "publish = RunRecord.publish\n"
        "def publish_or_die(self):\n"
        f"    if self.summary.step == {padding + 25}:\n"
        "        [process.kill() for process in [*psutil.Process().children(True), psutil.Process()]]\n"
        "    publish(self)\n"
        f"RunRecord.publish = publish_or_die; main({settings})"
    )
    assert python("-c", killed).returncode == -9
    resumes = f"main(['resume', 'run']) or main(['resume', 'run', 'trainer.steps={steps + 5}'])"
    assert python("-c", f"from fql_trainer.cli.main import main; raise SystemExit({resumes})").returncode == 0
    logged = []
    for file in sorted(tmp_path.glob("run/wandb/offline-run-*/*.wandb")):
        history = python("-m", "wandb", "leet", "history", file, "--keys", "step", "--limit", "9999").stdout
        logged += [row["step"] for row in json.loads(history or "{}").get("rows") or ()]
    assert logged == [*range(1, steps + 6)]
