"""`-m`, from the command to the table."""

import os
import re
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import fql_trainer
from fql_trainer.cli.main import main
from fql_trainer.learner.learner import Learner
from fql_trainer.policy.storage import read_policy
from tests.helpers import PENDULUM, TINY, arrays, save, summary


def sweep(*settings):
    return main(["-m", *TINY, save(), "hydra.sweep.dir=sweep", *settings])


def config(number):
    return yaml.safe_load(Path(f"sweep/{number}/config.yaml").read_text())


@pytest.mark.curves
@pytest.mark.slow
def test_eight_jobs_train_as_one_stack_and_each_equals_the_same_run_alone(capsys):
    common = [*PENDULUM, "trainer.steps=50"]
    assert sweep(*common, "seed=3,4", "algo.alpha=0.5,7", "algo.lr=3e-4,1e-3") == 0
    out, err = capsys.readouterr()
    assert err.index("Plan: 8 runs in 1 stack") < err.index("Training for 50 updates")
    observations, seen, returns = arrays()["observations"], [], []
    for number in range(8):
        folder, own = Path(f"sweep/{number}"), config(number)
        files = {"config.yaml", "train.log", "metrics.jsonl", "curves.png", "checkpoints", "policy.safetensors"}
        assert {path.name for path in folder.glob("[!.]*")} == files | {"summary.json"}
        assert (folder / "train.log").read_text().count("Step 50: return") == 1
        settings = [f"seed={own['seed']}", f"algo.alpha={own['algo']['alpha']}", f"algo.lr={own['algo']['lr']}"]
        alone = fql_trainer.train([*TINY, save(), *common, *settings])
        stacked = fql_trainer.load_policy(folder).act(observations, seed=0)
        np.testing.assert_allclose(stacked, fql_trainer.load_policy(alone.path).act(observations, seed=0), atol=1e-4)
        assert summary(folder)["eval"] == pytest.approx(alone.summary["eval"], abs=1e-2)
        assert summary(folder)["stacked_runs"] == 8
        assert all(np.abs(stacked - other).max() > 1e-3 for other in seen)
        seen.append(stacked)
        returns.append(summary(folder)["eval"]["return_mean"])
    mean, deviation = statistics.mean(returns[3::4]), statistics.stdev(returns[3::4])
    assert re.search(rf"^algo.alpha=7 algo.lr=0.001 +2 finished +{mean:.1f} ± {deviation:.1f}$", out, re.MULTILINE)


@pytest.mark.slow
def test_a_diverged_run_is_marked_and_the_others_finish(capsys):
    assert sweep("algo.lr=1e30,1e-3", "trainer.log_every=5") == 1
    out, err = capsys.readouterr()
    assert [(summary(f"sweep/{n}")["status"], summary(f"sweep/{n}")["step"]) for n in (0, 1)] == [
        ("diverged", 5),
        ("finished", 20),
    ]
    assert re.search(r"loss_qvalue.*\n.*\nalgo.lr=1e\+30 +1 diverged\nalgo.lr=0.001 +1 finished +\d", out)
    assert "Error: 1 of 2 runs did not finish" in err
    assert "Error executing job" not in err
    assert "Training diverged" not in Path("sweep/1/train.log").read_text()


@pytest.mark.slow
def test_a_stack_that_crashes_does_not_stop_the_next(monkeypatch, capsys):
    def accelerate(self):
        if len(self.state["critic.mlp.head.bias"][0]) == 1:
            raise torch.OutOfMemoryError("no room")

    monkeypatch.setattr(Learner, "accelerate", accelerate)
    assert sweep("model.critic.count=1,3") == 1
    assert [summary(f"sweep/{n}")["status"] for n in (0, 1)] == ["interrupted", "finished"]
    out, err = capsys.readouterr()
    assert "1 failed" in out
    assert summary("sweep/0")["error"] == "no room"
    assert all("OutOfMemoryError: no room" in text for text in (err, Path("sweep/0/train.log").read_text()))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["algo.discount=0.9,1.5"], "algo.discount cannot be 1.5"),
        (["trainer.cuda_graph=auto,true"], "needs a GPU"),
        (["dataset.reward_scale=1,return_range"], "different returns"),
        (["seed=0,1", "sweep.stack=0"], "auto or a whole number"),
        (["dataset.path=data.npz,missing.npz"], "missing.npz does not exist"),
        (["seed=0,1", "hydra.sweep.subdir=same"], "2 jobs would share"),
        (["seed=0,1", "hydra/launcher=slurm", "hydra.launcher.cluster=local", "+hydra.launcher.memory=3"], "memory"),
    ],
)
def test_one_wrong_job_stops_the_sweep_before_any_trains(settings, message, capsys):
    save(rewards=np.ones(60))
    data = [] if "dataset.path" in settings[0] else ["dataset.path=data.npz"]
    assert main(["-m", *TINY, *data, "hydra.sweep.dir=sweep", *settings]) == 2
    assert message in capsys.readouterr().err
    assert not list(Path().glob("sweep/*/config.yaml"))


@pytest.mark.slow
def test_hydras_sweep_syntax_and_folder_settings_work():
    assert sweep("algo=bc", "seed=range(3)", "hydra.sweep.subdir=seed${seed}", "hydra.sweeper.max_batch_size=2") == 0
    assert [summary(f"sweep/seed{seed}")["stacked_runs"] for seed in range(3)] == [2, 2, 1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "launcher",
    [
        pytest.param(["hydra/launcher=basic"], id="basic"),
        # By default each job logs to a folder of its own. submitit makes that only after starting the job, which dies
        # if it gets there first.
        pytest.param(["hydra/launcher=submitit_local", "hydra.launcher.submitit_folder=logs"], id="submitit_local"),
    ],
)
def test_hydras_own_launchers_train_each_job_alone(launcher):
    assert sweep("algo=bc", "seed=5,6", *launcher) == 0
    assert [(summary(f"sweep/{n}")["seed"], summary(f"sweep/{n}")["stacked_runs"]) for n in (0, 1)] == [(5, 1), (6, 1)]


@pytest.mark.slow
def test_submitit_gets_one_job_for_each_stack(capsys):
    local = ["hydra/launcher=slurm", "hydra.launcher.cluster=local", "hydra.launcher.gpus_per_node=0"]
    assert sweep("algo=bc,flow_bc", "seed=0,1", *local) == 0
    logs = [log.read_text() for log in Path("sweep/submitit").glob("*_log.err")]
    assert [log.count("Plan: 2 runs in 1 stack") for log in logs] == [1, 1]
    assert {summary(f"sweep/{n}")["stacked_runs"] for n in range(4)} == {2}
    assert capsys.readouterr().out.count("2 finished") == 2


@pytest.mark.slow
def test_stacks_on_two_devices_train_side_by_side_and_both_stop_in_good_order():
    """`cpu:0` and `cpu:1` stand in for two GPUs."""
    two_devices = (
        "import torch, fql_trainer.sweeps.plan as plan, fql_trainer.cli.main as cli; "
        "plan.pick_devices = lambda name: [torch.device('cpu', 0), torch.device('cpu', 1)]; "
        "raise SystemExit(cli.main())"
    )
    settings = [
        *TINY,
        save(),
        "algo=bc,flow_bc",
        "trainer.steps=1e6",
        "trainer.compile=false",
        "trainer.log_every=5",
    ]
    command = [sys.executable, "-c", two_devices, "-m", *settings, "hydra.sweep.dir=sweep"]
    with subprocess.Popen(command, start_new_session=True) as process:
        try:
            deadline = time.monotonic() + 300
            while len(list(Path().glob("sweep/*/metrics.jsonl"))) < 2:
                assert process.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.1)
        finally:
            os.killpg(process.pid, signal.SIGINT)  # as Ctrl-C does
        assert process.wait(120) == 130
    for number in (0, 1):
        result = summary(f"sweep/{number}")
        assert (result["status"], result["device"]) == ("interrupted", f"cpu:{number}")
        assert read_policy(f"sweep/{number}")[1].step == result["step"]


@pytest.mark.slow
def test_a_worker_that_dies_is_named_with_its_exit_code(monkeypatch, capsys):
    Path("crashing.py").write_text(
        "import multiprocessing, os\nif multiprocessing.current_process().name != 'MainProcess':\n    os._exit(7)\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr("fql_trainer.sweeps.plan.pick_devices", lambda name: [torch.device("cpu", n) for n in (0, 1)])
    assert sweep("algo=bc,flow_bc", "plugins=[crashing]") == 1
    assert "The process for cpu:1 ended early, with the exit code 7." in capsys.readouterr().err
