"""What a run does at which step, and what it leaves in its folder."""

import os
import pty
import re
import signal
import subprocess
import sys
import termios
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import yaml
from PIL import Image

import fql_trainer
from fql_trainer.cli.main import main
from fql_trainer.learner.learner import Learner
from fql_trainer.policy.archive import read_archive
from fql_trainer.policy.storage import read_policy
from fql_trainer.training import console
from tests.helpers import PENDULUM, TINY, metrics, save, summary


def train(*settings):
    return fql_trainer.train([*TINY, save(), *settings])


@pytest.mark.curves
@pytest.mark.slow
def test_the_run_folder():
    schedule = ["trainer.steps=25", "trainer.log_every=10", "eval.every=8", "checkpoint.every=10", "checkpoint.keep=2"]
    run = train(*PENDULUM, *schedule, "eval.average_last=2", "seed=4")
    files = {"config.yaml", "train.log", "metrics.jsonl", "curves.png", "policy.safetensors", "summary.json"}
    checkpoints = {"checkpoints", "step_0000000020.safetensors", "step_0000000025.safetensors"}
    assert {path.name for path in run.path.rglob("[!.]*")} == files | checkpoints

    lines = metrics(run.path)
    assert [line["step"] for line in lines] == [8, 10, 16, 20, 24, 25]
    assert all({"train/loss_actor", "train/q_mean", "time/updates_per_second"} <= line.keys() for line in lines)
    returns = {line["step"]: line["eval/return_mean"] for line in lines if "eval/return_mean" in line}
    assert list(returns) == [8, 16, 24, 25]

    assert run.summary == summary(run.path)
    expected = {"format": 1, "status": "finished", "step": 25, "seed": 4, "device": "cpu", "stacked_runs": 1}
    assert run.summary.items() >= expected.items()
    assert run.summary["updates_per_second"] > 0
    assert run.summary["eval"]["return_mean"] == pytest.approx((returns[24] + returns[25]) / 2)
    counts = {"episodes": 3, "transitions": 57, "terminations": 0, "observation_size": 3, "action_size": 1, "agents": 1}
    assert run.summary["dataset"].items() >= counts.items()

    config = yaml.safe_load((run.path / "config.yaml").read_text())
    assert (config["model"]["critic"]["hidden"], config["seed"]) == ([16], 4)
    assert re.search("57 transitions.*Step 25: return", (run.path / "train.log").read_text(), re.DOTALL)
    assert np.asarray(Image.open(run.path / "curves.png")).std() > 0


def test_without_a_simulator_there_is_no_evaluation(run_folder):
    assert summary(run_folder)["eval"] is None
    assert not any(name.startswith("eval/") for line in metrics(run_folder) for name in line)


@pytest.mark.slow
def test_logging_and_evaluating_change_no_weight():
    runs = train("trainer.steps=130"), train("trainer.steps=130", "trainer.log_every=7", "eval.every=50")
    runs += (train(*PENDULUM, "trainer.steps=130", "eval.every=30"), train(*PENDULUM, "trainer.steps=130"))
    weights = [read_archive(next(run.path.glob("checkpoints/*")))[0] for run in runs]
    torch.testing.assert_close(weights[0], weights[1], atol=0, rtol=0)
    torch.testing.assert_close(weights[2], weights[3], atol=0, rtol=0)
    assert runs[2].summary["eval"] == runs[3].summary["eval"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("poisoned", "named"), [("alpha", "loss_actor"), ("adam_mean.flow.mlp.head.bias", "the weights")]
)
def test_divergence_keeps_the_last_good_checkpoint(poisoned, named, monkeypatch, capsys):
    advance = Learner.advance

    def poisoning(self, steps):
        for _ in range(steps):
            if self.step == 14:
                self.state[poisoned].fill_(torch.nan)
            advance(self, 1)

    monkeypatch.setattr(Learner, "advance", poisoning)
    assert main([*TINY, *PENDULUM, save(), "checkpoint.every=5", "eval.every=5", "hydra.run.dir=run"]) == 1
    assert re.search(f"diverged by step 15: {named} became.*step_0000000010", capsys.readouterr().err)
    assert (summary("run")["status"], summary("run")["step"]) == ("diverged", 15)
    policy, origin = read_policy("run")
    assert origin.step == 10
    assert np.isfinite(policy.act(np.zeros(3))).all()
    assert "NaN" not in Path("run/metrics.jsonl").read_text()


def test_python_callers_get_an_error_for_divergence():
    with pytest.raises(fql_trainer.DivergedError):
        train("algo.lr=1e30", "hydra.run.dir=run")
    assert not Path("run/policy.safetensors").exists()


@pytest.mark.slow
def test_a_long_cpu_run_is_announced_before_it_starts(monkeypatch, capsys):
    def stop(self):
        raise KeyboardInterrupt

    monkeypatch.setattr("fql_trainer.training.trainer.Trainer.run", stop)
    for steps, announced in (("1e9", True), ("20", False)):
        assert main([*TINY, save(), f"trainer.steps={steps}"]) == 130
        assert ("experiment=quickstart" in capsys.readouterr().err) == announced


def test_the_time_left_allows_for_a_slower_stage(monkeypatch, caplog):
    clock = iter([0, 40])
    monkeypatch.setattr(console, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    progress = console.Progress(0, 50, runs=1, bar=False, work_until=lambda step: step + 59 * max(0, step - 40))
    with caplog.at_level("INFO", console.log.name):
        progress.show(40, rate=1)
    assert caplog.messages == ["Step 40 of 50: 1.0 updates/s, 10 min left"]


@pytest.mark.slow
def test_without_a_terminal_progress_comes_in_plain_lines(monkeypatch, capsys):
    monkeypatch.setattr(console, "SECONDS_BETWEEN_LINES", 0)
    train(*PENDULUM, "eval.every=10")
    err = capsys.readouterr().err
    assert re.search(r"^Step 20 of 20: [\d.,]+ updates/s, 0 s left, last return -\d", err, re.MULTILINE)
    assert not {"\r", "\x1b"} & set(err)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_terminal_gets_a_bar_and_a_signal_gets_a_checkpoint(number):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 120))
    settings = [*TINY, *PENDULUM, save(), "algo=bc", "trainer.steps=1e6", "eval.every=50"]
    with subprocess.Popen(
        [sys.executable, "-m", "fql_trainer", *settings, "hydra.run.dir=run"], stderr=theirs
    ) as process:
        os.close(theirs)
        screen, deadline = b"", time.monotonic() + 300
        try:
            while not re.search(rb"%\|.*\| [\d,]+/1,000,000 [\d.,]+ updates/s, .* left, last return -\d", screen):
                assert time.monotonic() < deadline, screen
                screen += os.read(ours, 4096)
        finally:
            process.send_signal(number)
        assert process.wait(120) == 128 + number
    os.close(ours)
    assert summary("run")["status"] == "interrupted"
    assert read_policy("run")[1].step == summary("run")["step"] == metrics("run")[-1]["step"]
