"""The real W&B client, agent and workspace library, against a small stand-in for the service."""

import gzip
import http.server
import json
import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import yaml

from tests.helpers import PENDULUM, ROOT, TINY, program, python, save, summary


class Service(http.server.ThreadingHTTPServer):
    """Answers every GraphQL query with one object that holds all that any of them asks for."""

    uploads_fail = False

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.requests, self.commands, self.sweep = [], [], {}

    def answer(self, request):
        self.requests.append(request)
        variables = request.get("variables") or {}
        commands = [self.commands.pop()] if self.commands and "agentHeartbeat" in request.get("query", "") else []
        project = {"name": "fql_trainer", "entity": {"name": "lab"}}
        return {
            "viewer": {"id": "1", "entity": "lab", "username": "lab", "teams": {"edges": []}},
            "project": {"sweep": {"config": yaml.safe_dump(self.sweep), "runs": {"edges": []}}},
            "createAgent": {"agent": {"id": "agent"}},
            "agentHeartbeat": {"commands": json.dumps(commands)},
            "upsertBucket": {"bucket": {"id": "1", "name": variables.get("name"), "project": project}},
            "upsertView": {"view": {"id": "1", "name": variables.get("name")}},
            "createRunFiles": {"files": []},
        }

    def sent(self, operation):
        return [request["variables"] for request in self.requests if operation in request.get("query", "")]


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body)
        reply = json.dumps({"data": self.server.answer(request)}).encode()
        self.send_response(503 if self.server.uploads_fail and self.path.endswith("file_stream") else 200)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)


@pytest.fixture
def service(monkeypatch):
    with Service() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        monkeypatch.delenv("WANDB_SERVICE", raising=False)
        monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
        yield server
        server.shutdown()


@pytest.mark.slow
def test_wandb_agent_runs_sweep_yaml_and_gets_its_metric(service):
    service.sweep = yaml.safe_load((ROOT / "sweep.yaml").read_text())
    service.sweep["command"] += [*TINY, *PENDULUM, save(), "logger=wandb", "hydra.run.dir=run"]
    chosen = dict(zip(service.sweep["parameters"], ({"value": 31.5}, {"value": 2}), strict=True))
    service.commands = [{"type": "run", "run_id": "trial", "program": "", "args": chosen}]
    result = python("-m", "wandb", "agent", "--count", "1", "lab/fql_trainer/search")
    assert Path("run/summary.json").exists(), result.stderr
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    assert (config["algo"]["alpha"], config["seed"], summary("run")["status"]) == (31.5, 2, "finished")
    created = service.sent("upsertBucket")[0]
    assert (created["name"], created["sweep"]) == ("trial", "search")
    history = [request.get("files", {}).get("wandb-history.jsonl") for request in service.requests]
    *_, line = (json.loads(line) for chunk in filter(None, history) for line in chunk["content"])
    assert line[service.sweep["metric"]["name"]] == summary("run")["eval"]["return_mean"]


@pytest.mark.slow
def test_an_upload_that_never_succeeds_does_not_hold_the_run_up(service, monkeypatch):
    service.uploads_fail = True
    monkeypatch.setenv("WANDB_FINISH_TIMEOUT", "2")
    result = program(*TINY, "algo=bc", save(), "logger=wandb", "hydra.run.dir=run")
    assert (result.returncode, summary("run")["status"]) == (0, "finished")
    assert "W&B could not finish the run" in result.stderr
    advice = re.search("`(wandb sync .*)` uploads the rest", result.stderr)[1]
    would = subprocess.run(f"{advice} --dry-run", shell=True, capture_output=True, text=True, timeout=120)
    assert "Would sync 1 run" in would.stdout + would.stderr


def test_the_workspace_plots_by_setting(service):
    result = python(ROOT / "scripts/wandb_workspace.py", "lab")
    assert "/lab/fql_trainer" in result.stdout, result.stderr
    (view,) = service.sent("upsertView")
    sections = json.loads(view["spec"])["section"]["panelBankConfig"]["sections"]
    plots = [panel["config"] for section in sections for panel in section["panels"]]
    plotted = {metric for plot in plots for metric in plot["metrics"]}
    assert {"eval/return_mean", "train/loss_qvalue", "train/q_min", "train/q_max", "time/updates_per_second"} <= plotted
    assert {(plot["groupBy"], plot["groupAgg"], plot["groupArea"]) for plot in plots} == {
        ("setting.value", "mean", "stddev")
    }


@pytest.mark.slow
def test_a_resumed_run_goes_on_as_its_own_wandb_run(service):
    launch = [*TINY, "algo=bc", save(), "logger=wandb", "-m", "seed=0,1", "hydra.sweep.dir=sweep"]
    code = f"from fql_trainer.cli.main import main; main({launch}); main(['resume', 'sweep', 'trainer.steps=30'])"
    result = python("-c", code)
    ids = [summary(f"sweep/{number}")["wandb_id"] for number in (0, 1)]
    assert "could not" not in result.stderr
    assert {created["name"] for created in service.sent("upsertBucket") if created.get("name")} == set(ids)
    assert [len(list(Path(f"sweep/{n}").glob(f"wandb/run-*-{ids[n]}"))) for n in (0, 1)] == [2, 2]
    assert len(set(ids)) == 2
