"""The real W&B client, read back from its offline files."""

import json
import os

import wandb

import fql_trainer
from tests.helpers import PENDULUM, TINY, metrics, program, python, save, summary


def read_back(folder, command, *options):
    return json.loads(python("-m", "wandb", "leet", command, folder / "wandb", *options).stdout)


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


def test_a_login_with_no_server_goes_on_offline(tmp_path):
    logged_in = os.environ | {"WANDB_API_KEY": "0" * 40, "WANDB_INIT_TIMEOUT": "2"}
    result = program(*TINY, save(), "logger=wandb", "hydra.run.dir=run", env=logged_in)
    assert "could not start an online run" in result.stderr
    assert summary("run")["status"] == "finished"
    assert list(tmp_path.glob("run/wandb/offline-run-*/*.wandb"))
