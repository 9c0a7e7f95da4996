"""Stopping, crashing and going on."""

import json
import random
import resource
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch

import fql_trainer
from fql_trainer.cli.main import main
from fql_trainer.learner.learner import Learner
from fql_trainer.policy import archive
from fql_trainer.policy.archive import read_archive
from fql_trainer.policy.storage import COVERAGE, RANGES
from fql_trainer.runs.checkpoints import Checkpoints
from fql_trainer.runs.folder import RunFolder
from scripts.check_kills import broken, in_folder, outcome
from tests.helpers import PENDULUM, TINY, arrays, metrics, save, summary

BASE = [*TINY, "algo=bc", "dataset.path=data.npz", "trainer.log_every=5", "checkpoint.every=10"]


@pytest.fixture(autouse=True)
def _data(_own_folder):
    save()


def run(*settings, folder="run"):
    return main(in_folder([*BASE, *settings], Path(folder)))


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


def at_step(monkeypatch, step, action):
    advance, pending = Learner.advance, [action]

    def interrupted(self, steps):
        for _ in range(steps):
            if self.step == step and pending:
                pending.pop()()
            advance(self, 1)

    monkeypatch.setattr(Learner, "advance", interrupted)


@pytest.mark.slow
def test_a_sweep_that_is_killed_ends_as_an_unbroken_one():
    command = ["-m", *BASE, *PENDULUM, "algo=bc,flow_bc", "seed=0,1", "trainer.steps=120", "checkpoint.keep=1"]
    command += ["eval.every=30", "eval.average_last=3", "algo.lr_schedule=cosine"]
    assert main(in_folder(command, Path("whole"))) == 0
    assert broken(command, Path("broken"), lines=96, kills=3, rng=random.Random(0)) > 0
    assert outcome(Path("broken")) == outcome(Path("whole"))


@pytest.mark.slow
def test_a_resumed_run_clears_away_unfinished_writes_and_nothing_else():
    assert run() == 0
    Path("run/checkpoints/.step_0000000999.safetensors.partial").mkdir()
    left = ["checkpoints/.step_0000000999.safetensors.partial/.tmpAb12Cd", ".policy.safetensors.partial"]
    own = [".tmp_notes", "checkpoints/.tmp_notes"]
    for name in left + own:
        Path("run", name).touch()
    assert run("trainer.steps=130") == 0
    assert sorted(str(path.relative_to("run")) for path in Path("run").rglob(".*") if ".tmp" in path.name) == own
    assert not list(Path("run").rglob("*.partial"))
    assert Path("run/policy.safetensors").stat().st_mode == Path("run/.tmp_notes").stat().st_mode


@pytest.mark.slow
def test_more_steps_extend_a_run_and_the_same_number_changes_nothing(capsys):
    assert run("trainer.steps=130", folder="whole") == run() == 0
    before = files("run")
    assert run() == main(["resume", "run"]) == 0
    assert files("run") == before
    assert "Already finished" in capsys.readouterr().err
    Path("data.npz").rename("moved.npz")
    assert main(["resume", "run", "trainer.steps=1.3e2", "dataset.path=moved.npz", "logger=none"]) == 0
    extended, whole = (read_archive(Checkpoints(Path(name)).path(130))[0] for name in ("run", "whole"))
    torch.testing.assert_close(extended, whole, rtol=0, atol=0)
    assert [line["step"] for line in metrics("run")] == [*range(5, 131, 5)]


@pytest.mark.slow
def test_a_stack_goes_back_to_the_step_that_all_its_runs_have(capsys):
    sweep = ["-m", *BASE, "seed=0,1", "trainer.steps=30"]
    assert main(in_folder(sweep, Path("whole"))) == 0
    shutil.copytree("whole", "sweep")
    Checkpoints(Path("sweep/1")).path(30).unlink()
    Path("sweep/1/summary.json").write_text(json.dumps(summary("sweep/1") | {"status": "running"}))
    assert main(["resume", "sweep"]) == 0
    assert "Resuming from step 20" in capsys.readouterr().err
    assert outcome(Path("sweep")) == outcome(Path("whole"))


@pytest.mark.slow
def test_a_further_seed_trains_alone_and_a_diverged_run_stays_as_it_is(capsys):
    assert run("-m", "algo.lr=1e-3,1e38", folder="sweep") == 1
    before = outcome(Path("sweep"))
    assert run("-m", "algo.lr=1e-3,1e38,1e-2", folder="sweep") == 1
    assert outcome(Path("sweep"))[:2] == before
    assert main(["resume", "sweep", "trainer.steps=30"]) == 1
    assert [(summary(f"sweep/{n}")["step"], summary(f"sweep/{n}")["stacked_runs"]) for n in range(3)] == [
        (30, 2),
        (5, 2),
        (30, 1),
    ]
    assert "diverged by step 5, and would again" in capsys.readouterr().err


@pytest.mark.parametrize(
    "damage", [lambda content: content[:-50], lambda content: content[:-9] + b"x" + content[-8:], lambda _: b""]
)
def test_a_damaged_checkpoint_falls_back_loudly_and_is_kept(damage, capsys):
    assert run() == 0
    before, newest = outcome(Path("run")), Checkpoints(Path("run")).path(20)
    newest.write_bytes(damage(newest.read_bytes()))
    with Path("run/metrics.jsonl").open("a") as file:
        file.write('{"step": 2')
    assert main(["resume", "run"]) == 0
    assert f"WARNING: {newest.resolve()} is " in capsys.readouterr().err
    assert outcome(Path("run")) == before
    assert newest.with_suffix(".damaged").exists()


def newer_format():
    with pytest.MonkeyPatch.context() as patch:
        tensors, description = read_archive(path := Checkpoints(Path("run")).path(20))
        patch.setattr(archive, "_lowest_format", lambda description: 99)
        archive.write_archive(path, tensors, description)


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (None, ["algo.lr=0.5", "seed=3"], "seed is 0 there and 3 here; algo.lr is 0.0003 there and 0.5 here."),
        (None, ["algo=fql"], 'algo.name is "bc" there and "fql" here'),
        (None, ["trainer.steps=15"], "already at step 20"),
        (lambda: save(rewards=np.arange(60.0)), [], "The data has changed"),
        (newer_format, ["trainer.steps=30"], "has format 99, and this release reads formats 1 to 5"),
        (lambda: Path("run/summary.json").write_text('{"format": 2}'), [], "has format 2"),
        (lambda: shutil.rmtree("run/checkpoints"), ["trainer.steps=30"], "no whole checkpoint"),
        (lambda: [file.write_text("") for file in Path("run/checkpoints").iterdir()], [], "no whole checkpoint"),
        (lambda: Path("run/config.yaml").write_text("mine: 1"), [], "was not written by fql_trainer"),
        (lambda: Path("run/config.yaml").unlink(), [], "but no config.yaml"),
    ],
)
def test_a_refusal_names_its_cause_and_changes_nothing(change, settings, message, capsys):
    assert run() == 0
    if change:
        change()
    before = files("run")
    assert run(*settings) == 2
    assert message in capsys.readouterr().err
    assert files("run") == before


@pytest.mark.slow
def test_a_refused_sweep_is_unchanged_and_one_runs_loss_costs_the_others_nothing(capsys):
    assert run("-m", "seed=0,1", folder="sweep") == 0
    before = files("sweep")
    for keys in (["trainer.steps=15"], ["trainer.steps=30", "device=cuda:99"]):
        assert main(["resume", "sweep", *keys]) == 2
    assert files("sweep") == before
    shutil.rmtree("sweep/0/checkpoints")
    Path("sweep/0/policy.safetensors").unlink()
    sibling = files("sweep/1")
    assert main(["resume", "sweep"]) == main(["resume", "sweep", "trainer.steps=30"]) == 2
    assert "sweep/0 has no whole checkpoint" in capsys.readouterr().err
    shutil.rmtree("sweep/0")
    assert files("sweep/1") == sibling
    assert main(["resume", "sweep", "trainer.steps=20"]) == 0


def test_resume_refuses_other_keys_and_never_imports_what_a_file_names(capsys):
    assert run() == 0
    assert main(["resume", "run", "algo.lr=1"]) == main(["resume", "nowhere"]) == 2
    assert "trainer.init_from=run" in capsys.readouterr().err
    Path("trap.py").write_text("raise SystemExit('imported')")
    folder = RunFolder(Path("run"))
    folder.write_settings(folder.read_settings().replace({"plugins": ["trap"]}))
    assert main(["resume", "run", "trainer.steps=25"]) == 0


def test_data_in_memory_resumes_through_train(capsys):
    settings = [*TINY, "algo=bc", "hydra.run.dir=run"]
    fql_trainer.train(settings, data=arrays())
    assert main(["resume", "run"]) == 2
    assert "data in memory" in capsys.readouterr().err
    assert fql_trainer.train([*settings, "trainer.steps=25"], data=arrays()).summary["step"] == 25


@pytest.mark.slow
def test_a_second_launch_into_a_live_folder_is_refused(monkeypatch, capsys):
    codes = []
    at_step(monkeypatch, 12, lambda: codes.append(main(["resume", "run"])))
    assert (run(), codes) == (0, [2])
    assert "Another process is training" in capsys.readouterr().err


def test_a_full_disk_leaves_the_last_checkpoint_whole(monkeypatch, capsys):
    big, limits = ["model.hidden=[64,64]", "checkpoint.keep=1"], resource.getrlimit(resource.RLIMIT_FSIZE)
    assert run(*big, folder="whole") == 0
    at_step(monkeypatch, 12, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1])))
    try:
        assert run(*big) == 1
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Error: The disk is full" in capsys.readouterr().err
    assert [file.name for file in Path("run/checkpoints").iterdir()] == ["step_0000000010.safetensors"]
    assert main(["resume", "run"]) == 0
    assert outcome(Path("run")) == outcome(Path("whole"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2])
def test_a_signal_writes_a_checkpoint_before_the_hosts_handler_gets_it(number, monkeypatch):
    assert run(folder="whole") == 0
    at_step(monkeypatch, 12, lambda: signal.raise_signal(number))
    seen, before = [], signal.signal(number, lambda *_: seen.append(Checkpoints(Path("run")).steps()))
    try:
        assert run() == 128 + number
    finally:
        signal.signal(number, before)
    assert (summary("run")["status"], seen) == ("interrupted", [[10, summary("run")["step"]]])
    assert run() == 0
    assert Path("run/policy.safetensors").read_bytes() == Path("whole/policy.safetensors").read_bytes()


@pytest.mark.slow
def test_a_cluster_job_that_is_told_to_stop_is_requeued_and_goes_on():
    local = ["hydra/launcher=slurm", "hydra.launcher.cluster=local", "hydra.launcher.gpus_per_node=0"]
    Path("preempt.py").write_text(
        "import os, signal\n"
        "from fql_trainer.learner.learner import Learner\n"
        "advance = Learner.advance\n"
        "def preempted(self, steps):\n"
        "    if self.step == 10 and not os.path.exists('preempted'):\n"
        "        open('preempted', 'w').close()\n"
        "        signal.raise_signal(signal.SIGTERM), signal.raise_signal(signal.SIGUSR2)\n"
        "    advance(self, steps)\n"
        "if 'SUBMITIT_LOCAL_JOB_ID' in os.environ:\n"
        "    Learner.advance = preempted\n"
    )
    assert run("-m", "seed=0,1", "plugins=[preempt]", *local, folder="sweep") == 0
    log = Path("sweep/1/train.log").read_text()
    assert log.index("Stopped by a signal") < log.index("Resuming from step")


@pytest.mark.gpu
def test_a_gpu_run_resumes_exactly_and_goes_on_on_a_cpu():
    assert run("algo=fql", "device=cuda") == run("algo=fql", "device=cuda", "trainer.steps=10", folder="parts") == 0
    assert main(["resume", "parts", "trainer.steps=20"]) == 0
    assert Path("run/policy.safetensors").read_bytes() == Path("parts/policy.safetensors").read_bytes()
    assert main(["resume", "run", "trainer.steps=30", "device=cpu"]) == 0
    assert summary("run")["acceleration"]["precision"] == summary("parts")["acceleration"]["precision"]


@pytest.mark.slow
def test_init_from_takes_weights_and_scaling_to_new_data(capsys):
    assert run("algo=fql", "dataset.reward_scale=2", folder="first") == 0
    other = save("other.npz", observations=5 + arrays()["observations"])
    start = [other, "trainer.init_from=first", "trainer.steps=1", "algo.lr=1e-12", "seed=5"]
    assert run("algo=fql", *start) == run("algo=flow_bc", *start, folder="cloning") == 0
    assert "keeps that run's reward scale (2)" in capsys.readouterr().err
    source = read_archive(Path("first/policy.safetensors"))[0]
    state, cloning = (read_archive(Checkpoints(Path(name)).path(1))[0] for name in ("run", "cloning"))
    kept = {name: value for name, value in source.items() if not name.startswith((COVERAGE, RANGES))}
    torch.testing.assert_close({name: state[name] for name in kept}, kept)
    assert state["scaling.coverage.mean"][0] > source["scaling.coverage.mean"][0] + 1  # that is the new data's
    torch.testing.assert_close(state["target_critic.mlp.head.weight"], source["critic.mlp.head.weight"])
    torch.testing.assert_close(cloning["flow.mlp.head.weight"], source["flow.mlp.head.weight"])
    for settings, message in {
        ("algo=fql", "model.hidden=[8]"): "model.flow.hidden=[16]. Set the same",
        ("algo=fql", "algo.chunk=2"): "algo.chunk=1",
        ("algo=bc",): "no network that this run could use",
        ("algo=fql", save("wide.npz", observation=4)): "Name a run of the same task",
    }.items():
        assert run(*start, *settings, folder="refused") == 2
        assert message in capsys.readouterr().err
    assert not Path("refused").exists()
