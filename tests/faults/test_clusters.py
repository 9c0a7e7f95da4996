"""Through submitit's local executor, which signals and requeues as Slurm does."""

import json
import os
from pathlib import Path

import pytest

from fql_trainer.cli.main import main
from fql_trainer.config.clusters import chosen_cluster
from scripts.check_kills import outcome
from tests.faults.simulators import BASE, SIMULATOR
from tests.helpers import ROOT, TINY, summary

LOCAL = ["hydra/launcher=slurm", "hydra.launcher.cluster=local", "hydra.launcher.gpus_per_node=0"]

#: On a node, the first evaluation gets SIGTERM and would never end. SIGUSR2 follows once the run has stopped.
PREEMPT = """
import os, signal, threading, time
from pathlib import Path
from tests.faults.simulators import Unreliable, wait_until

def warn():
    wait_until(lambda: "interrupted" in Path("sweep/1/summary.json").read_text())
    time.sleep(3)
    os.kill(os.getpid(), signal.SIGUSR2)

def step(self, action):
    Path("preempted").touch()
    threading.Thread(target=warn).start()
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(600)

if "SUBMITIT_LOCAL_JOB_ID" in os.environ and not Path("preempted").exists():
    Unreliable.step = step
"""


def jobs(folder):
    return len(list(Path(folder, "submitit").glob("*_log.err")))


@pytest.mark.slow
def test_a_job_that_is_preempted_in_an_evaluation_is_requeued_and_ends_as_an_unbroken_one(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    Path("preempt_in_evaluation.py").write_text(PREEMPT)
    sweep = ["-m", *BASE, *SIMULATOR, "plugins=[preempt_in_evaluation]", "seed=0,1", "eval.every=10"]
    assert main([*sweep, "hydra.sweep.dir=whole"]) == main([*sweep, *LOCAL, "hydra.sweep.dir=sweep"]) == 0
    assert "Stopped by a signal at step 10" in Path("sweep/1/train.log").read_text()
    assert "Requeued job" in next(Path("sweep/submitit").glob("*_log.out")).read_text()
    assert outcome(Path("sweep")) == outcome(Path("whole"))


@pytest.mark.slow
def test_resume_goes_back_to_the_cluster_unless_told_otherwise(capsys):
    assert main(["-m", *BASE, *LOCAL, "hydra.sweep.dir=sweep"]) == main(["resume", "sweep"]) == 0
    assert jobs("sweep") == 1
    listing = json.loads(Path("sweep/sweep.json").read_text())
    Path("sweep/sweep.json").write_text(json.dumps(listing | {"notes": {}}))  # as the first release wrote it
    assert main(["resume", "sweep", "trainer.steps=25", "hydra.launcher.timeout_min=9"]) == 0
    assert (jobs("sweep"), summary("sweep/0")["step"]) == (2, 25)

    listing["notes"]["launcher"]["local_setup"] = ["touch ran"]
    Path("sweep/sweep.json").write_text(json.dumps(listing))
    assert main(["resume", "sweep", "trainer.steps=30"]) == 2
    assert "hydra.launcher.local_setup, which can run commands" in capsys.readouterr().err
    assert main(["resume", "sweep", "trainer.steps=30", "hydra/launcher=stack"]) == 0
    assert (jobs("sweep"), summary("sweep/0")["step"], Path("ran").exists()) == (2, 30, False)


@pytest.mark.slow
def test_tune_trains_and_ranks_on_the_cluster():
    settings = [*TINY, "dataset.path=data.npz", "algo.alpha=1", "--steps", "2"]
    assert main(["tune", *settings, *LOCAL, "hydra.sweep.dir=tuned"]) == 0
    assert (jobs("tuned"), Path("tuned/choice.json").exists()) == (4 + 1, True)


@pytest.mark.slow
def test_a_launcher_that_would_not_be_used_is_refused(capsys):
    assert main([*BASE, *LOCAL]) == main(["tune", "dataset.path=data.npz", "hydra/launcher=submitit_slurm"]) == 2
    err = capsys.readouterr().err
    assert ("Add -m" in err, "cannot launch through SlurmLauncher" in err) == (True, True)


@pytest.mark.parametrize(
    ("settings", "seconds"),
    [([], 300), (["hydra.launcher.timeout_min=3"], 60), (["+hydra.launcher.slurm_signal_delay_s=900"], 900)],
)
def test_slurm_is_asked_for_minutes_of_warning(settings, seconds, monkeypatch, tmp_path):
    for name, text in {"srun": "", "sbatch": 'cp "$1" script; exit 1'}.items():
        Path(name).write_text(f"#!/bin/sh\n{text}\n")
        Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    with pytest.raises(ValueError, match="Slurm refused"):
        chosen_cluster(["hydra/launcher=slurm", *settings]).run([print], tmp_path, "Job")
    assert f"--signal=USR2@{seconds}\n" in Path("script").read_text()
