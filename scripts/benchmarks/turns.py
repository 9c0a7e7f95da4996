"""Contenders that take turns, so that a noisy machine slows all of them alike."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import psutil

from fql_trainer.learner.acceleration import Acceleration
from fql_trainer.runs.job import Job


class Contender:
    name: str
    runs = 1

    def get_ready(self) -> None:
        """Return once it has compiled and warmed up, and is idle."""

    def turn(self, seconds: float) -> float:
        """Work for about that long, and return the run-updates per second."""
        raise NotImplementedError


class Loop(Contender):
    """In this process. `advance` makes that many updates, sampling included, and reads the losses once."""

    def __init__(self, name: str, advance: Callable[[int], Any], runs: int = 1) -> None:
        self.name, self.runs, self._advance = name, runs, advance

    def get_ready(self) -> None:
        self._advance(5)
        self._rate = self._time(5)

    def turn(self, seconds: float) -> float:
        return self.runs * self._time(max(2, round(self._rate * seconds)))

    def _time(self, steps: int) -> float:
        began = time.perf_counter()
        self._advance(steps)
        return steps / (time.perf_counter() - began)


class Command(Contender):
    """`python -m fql_trainer` as users run it, frozen between its turns. Its lines of metrics tell how far it is."""

    def __init__(self, overrides: Sequence[str], runs: int, folder: Path, prefix: Sequence[str] = ()) -> None:
        self.runs, self._folder, self._log = runs, folder / "0", folder.with_suffix(".log")
        where = [f"hydra.run.dir={self._folder}"]
        if runs > 1:
            where = ["-m", f"seed=range({runs})", f"sweep.stack={runs}", f"hydra.sweep.dir={folder}"]
        with self._log.open("w") as log:
            command = [*prefix, sys.executable, "-m", "fql_trainer", *overrides, *where]
            self._process = psutil.Popen(command, stdout=log, stderr=log)

    def get_ready(self) -> None:
        if hasattr(self, "name"):
            return
        self._next_line()
        self._process.suspend()
        if "training goes on without it" in (said := self._log.read_text()):
            raise SystemExit(f"The trainer fell back from its fast path:\n{said}")
        used = json.loads((self._folder / "summary.json").read_text())["acceleration"]
        self.name, self._queues_work = f"fql_trainer ({Acceleration(**used)})", used["cuda_graph"]

    def turn(self, seconds: float) -> float:
        self._process.resume()
        first, began = self._next_line()  # the updates before this line had begun in the turn before
        step, ended, lines = first, began, 0
        while ended - began < seconds:
            (step, ended), lines = self._next_line(), lines + 1
        self._process.suspend()
        if self._queues_work:  # the GPU still has updates up to the next line, which would slow the next contender
            time.sleep((ended - began) / lines)
        return self.runs * (step - first) / (ended - began)

    def bytes_read(self) -> int:
        return int(self._process.io_counters().read_bytes)

    def close(self) -> None:
        if self._process.poll() is None:
            self._process.kill()
        self._process.wait()

    def _next_line(self) -> tuple[int, float]:
        """Wait for a new line. Returns its step, and when it was written."""
        file = self._folder / "metrics.jsonl"
        size = file.stat().st_size if file.exists() else 0
        while not file.exists() or (status := file.stat()).st_size == size:
            if self._process.poll() is not None:
                raise SystemExit(f"Training ended early:\n{self._log.read_text()}")
            time.sleep(0.02)
        return json.loads(file.read_bytes()[: status.st_size].splitlines()[-1])["step"], status.st_mtime


def jax_command(job: Job, runs: int) -> list[str]:
    """`jax_peer.py` at the job's size. `JAX_PYTHON` may name the Python of another environment for it."""
    sizes = ["--algorithm", job.settings.algo.name, "--runs", runs, "--batch-size", job.settings.trainer.batch_size]
    sizes += ["--flow-steps", dict(job.settings.algo)["flow_steps"], "--hidden", *job.settings.model.hidden]
    return [os.environ.get("JAX_PYTHON", sys.executable), *map(str, [Path(__file__).with_name("jax_peer.py"), *sizes])]


class Jax(Contender):
    def __init__(self, job: Job, runs: int, platform: str) -> None:
        self.runs = runs
        self._process = subprocess.Popen(
            jax_command(job, runs),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"JAX_PLATFORMS": platform, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
        )

    def get_ready(self) -> None:
        self.name = self._answer()

    def turn(self, seconds: float) -> float:
        print(seconds, file=self._process.stdin, flush=True)
        return float(self._answer())

    def close(self) -> None:
        self._process.kill()
        self._process.wait()

    def _answer(self) -> str:
        if not (line := self._process.stdout and self._process.stdout.readline()):
            raise SystemExit("The JAX peer has ended; its error is above. `scripts/setup benchmark` installs JAX.")
        return line.strip()


def compare(contenders: Sequence[Contender], title: str, rounds: int, seconds: float) -> None:
    """Each ratio is to the first contender with as many runs."""
    for contender in contenders:
        contender.get_ready()
    rates = list(zip(*([each.turn(seconds) for each in contenders] for _ in range(rounds)), strict=True))

    print(f"\n{title}; the median of {rounds} turns of {seconds:g} s\n")
    print("| | Runs | Run-updates/s | Slowest to fastest turn | Ratio |\n|---|---|---|---|---|")
    firsts: dict[int, Sequence[float]] = {}
    for contender, turns in zip(contenders, rates, strict=True):
        base = firsts.setdefault(contender.runs, turns)
        ratio = statistics.median(rate / first for rate, first in zip(turns, base, strict=True))
        spread = f"{min(turns):,.2f} to {max(turns):,.2f}"
        print(f"| {contender.name} | {contender.runs} | {statistics.median(turns):,.2f} | {spread} | {ratio:.2f} |")
