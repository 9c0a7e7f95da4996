"""A console, a plot, a log or a disk that fails."""

import json
import os
import resource
import signal
import subprocess
from pathlib import Path

import pytest

from fql_trainer.cli.main import main
from fql_trainer.policy.storage import read_policy
from tests.faults.simulators import BASE, SIMULATOR, launched, wait_until
from tests.helpers import PENDULUM, TINY, python, summary


@pytest.mark.slow
def test_a_sweep_outlives_its_reader():
    settings = ["-m", *BASE, *SIMULATOR, "seed=0,1", "eval.every=5", "hydra.sweep.dir=sweep"]
    with launched(*settings, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.wait(180) == 0
    assert summary("sweep/1")["status"] == "finished"
    assert "The console could not be written (Broken pipe)" in Path("sweep/1/train.log").read_text()


def test_a_result_that_cannot_be_printed_is_an_error(capsys, monkeypatch):
    with Path("/dev/full").open("w") as full:
        monkeypatch.setattr("sys.stdout", full)
        assert main(["inspect", "dataset.path=data.npz", "--json"]) == 1
    assert "The output cannot be written (No space left on device)" in capsys.readouterr().err


def test_a_library_that_sets_up_logging_closes_no_console():
    """As in a notebook, whose standard error is not Python's first. Importing submitit sets up logging."""
    code = (
        "import io, sys; sys.stderr = io.StringIO()\n"
        "import absl.logging, fql_trainer.support.outlets\n"
        "with fql_trainer.support.outlets.outlets():\n"
        "    import submitit\n"
        "print(sys.stderr.closed)"
    )
    assert python("-c", code).stdout == "False\n"


@pytest.mark.slow
def test_a_terminal_that_closes_gets_a_checkpoint():
    previous = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
    with launched(*BASE, "trainer.steps=1e9", "trainer.log_every=5", "hydra.run.dir=run") as process:
        signal.signal(signal.SIGHUP, previous)
        wait_until(Path("run/metrics.jsonl").exists)
        process.send_signal(signal.SIGHUP)
        assert process.wait(60) == 128 + signal.SIGHUP
    assert read_policy("run")[1].step == summary("run")["step"]


@pytest.mark.curves
@pytest.mark.parametrize(("name", "warning"), [("curves.png", "could not be drawn"), ("metrics.jsonl", "will miss")])
def test_a_plot_or_a_log_that_cannot_be_written_is_only_reported(name, warning, monkeypatch, capsys):
    monkeypatch.setattr("fql_trainer.training.stack.Stack.warm_up", lambda self: Path("run", name).mkdir())
    assert main([*BASE, *PENDULUM, "trainer.log_every=5", "hydra.run.dir=run"]) == 0
    assert capsys.readouterr().err.count(warning) == 1
    assert (summary("run")["status"], read_policy("run")[1].step) == ("finished", 20)


@pytest.mark.parametrize("room", [0, 3_000, 40_000])
@pytest.mark.parametrize(
    "command",
    [
        [*BASE, "model.hidden=[128,128]", "hydra.run.dir=out"],
        ["-m", *BASE, "model.hidden=[128,128]", "seed=0,1", "hydra.sweep.dir=out"],
        ["record", "env=pendulum", "--episodes", "60", "--out", "out"],
        ["inspect", "env=pendulum"],
    ],
    ids=["train", "sweep", "record", "cache"],
)
def test_a_full_disk_gets_a_message_and_keeps_no_scratch(command, room, capsys):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        code = main(command)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    err = capsys.readouterr().err
    assert (code in (1, 2), "Traceback" in err) == (True, False)
    assert "(File too large)" in err.splitlines()[-1]
    assert [path for path in Path().rglob(".*") if path.name != ".lock"] == []


@pytest.mark.slow
def test_a_place_that_cannot_be_written_gets_a_message(capsys):
    assert main([*BASE, *PENDULUM, "hydra.run.dir=run"]) == 0
    for command in (
        [*BASE, "hydra.run.dir=/proc/out"],
        ["-m", *BASE, "hydra.sweep.dir=/proc/out"],
        ["tune", *BASE[:-3], "dataset.path=data.npz", "hydra.sweep.dir=/proc/out"],
        ["record", *PENDULUM, "--policy", "random", "--out", "/proc/out"],
        ["export", "run", "--out", "/proc/out.pt2"],
        ["evaluate", "run", "--video", "/proc/out.gif"],
    ):
        assert main(command) == 2
        assert "/proc/" in capsys.readouterr().err.splitlines()[-1]


DAMAGE = {
    "missing": os.remove,
    "empty": lambda path: path.write_text(""),
    "cut off": lambda path: path.write_bytes(path.read_bytes()[:40]),
    "binary": lambda path: path.write_bytes(bytes(range(256))),
    "a list": lambda path: path.write_text("[1]\n"),
    "deep": lambda path: path.write_text("[" * 100_000 + "\n"),
    "foreign": lambda path: path.write_text('{"format": 1, "step": "one", "note": "hi"}\n'),
    "infinite": lambda path: path.write_text('{"format": 1e999}\n'),
    "a folder": lambda path: (path.unlink(), path.mkdir()),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["0/config.yaml", "0/summary.json", "0/metrics.jsonl", "sweep.json"])
def test_a_damaged_file_is_named_and_never_gives_a_traceback(name, capsys):
    assert main(["-m", *BASE, "seed=0", "hydra.sweep.dir=sweep"]) == 0
    path, content = Path("sweep", name), Path("sweep", name).read_bytes()
    for kind, damage in DAMAGE.items():
        damage(path)
        for command in (["report", "sweep"], ["resume", "sweep"]):
            code, err = main(command), capsys.readouterr().err
            assert "Traceback" not in err, kind
            assert code == 0 or (code == 2 and (path.name in err or "holds no run" in err)), (kind, err)
        if path.is_dir():
            path.rmdir()
        path.write_bytes(content)


@pytest.mark.parametrize("kind", ["missing", "cut off"])
def test_resume_restores_a_finished_runs_policy(kind):
    assert main([*BASE, "hydra.run.dir=run"]) == 0
    before = (policy := Path("run/policy.safetensors")).read_bytes()
    DAMAGE[kind](policy)
    assert (main(["resume", "run"]), policy.read_bytes()) == (0, before)


def test_a_note_among_the_metrics_is_kept_and_not_read(capsys):
    assert main([*BASE, "hydra.run.dir=run"]) == 0
    with Path("run/metrics.jsonl").open("a") as file:
        print('{"note": "hi"}', file=file)
    assert main(["resume", "run", "trainer.steps=30"]) == main(["report", "run"]) == 0
    assert "first line 3" in capsys.readouterr().err
    lines = map(json.loads, Path("run/metrics.jsonl").read_text().splitlines())
    assert [line.get("step", "note") for line in lines] == [10, 20, "note", 30]


@pytest.mark.parametrize(
    ("name", "keys"), [("train.log", ["hydra.run.dir=."]), ("multirun.yaml", ["-m", "hydra.sweep.dir=."])]
)
def test_a_users_file_with_one_of_our_names_is_left_alone(name, keys, data_file, capsys):
    Path(name).write_text("mine")
    assert main([*TINY, f"dataset.path={data_file}", *keys]) == 2
    assert (Path(name).read_text(), name in capsys.readouterr().err) == ("mine", True)
