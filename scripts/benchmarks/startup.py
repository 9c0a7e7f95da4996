"""How long commands keep the user waiting: training until its first update, and `inspect` and `report` in all."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd


def seconds_to_first_update(overrides: Sequence[str], folder: Path, cache: Path) -> float:
    command = [sys.executable, "-m", "fql_trainer", *overrides, "trainer.log_every=1", f"hydra.run.dir={folder}"]
    began = time.monotonic()
    environment = os.environ | dict.fromkeys(["TORCHINDUCTOR_CACHE_DIR", "XDG_CACHE_HOME"], str(cache))
    environment["WANDB_MODE"] = "offline"
    with subprocess.Popen(command, stdout=sys.stderr, env=environment) as process:
        while not (folder / "metrics.jsonl").exists():
            if process.poll() is not None:
                raise SystemExit(f"Training ended early, with exit code {process.returncode}.")
            time.sleep(0.05)
        seconds = time.monotonic() - began
        process.terminate()
    return seconds


def seconds_for(*arguments: str) -> float:
    began = time.monotonic()
    subprocess.run([sys.executable, *arguments], capture_output=True, check=True)
    return time.monotonic() - began


def write_table(file: Path, rows: int = 5_000) -> str:
    columns = ["obs_0", "obs_1", "obs_2", "action", "reward"]
    table = pd.DataFrame(np.random.default_rng(0).uniform(-1, 1, (rows, len(columns))), columns=columns)
    table.assign(episode=np.arange(rows) // 100).to_csv(file, index=False)
    return f"dataset.path={file}"


def run(overrides: Sequence[str], scratch: Path, rounds: int) -> None:
    times = [seconds_to_first_update(overrides, scratch / name, scratch / "cache") for name in ("first", "second")]
    print(f"First launch: {times[0]:.0f} s to its first update. Second launch: {times[1]:.0f} s.")
    table, folder = write_table(scratch / "log.csv"), scratch / "run"
    small = ["model.hidden=[16]", "trainer.steps=1000", "logger=none", f"hydra.run.dir={folder}"]
    seconds_for("-m", "fql_trainer", table, *small)
    commands = {
        "import torch": ["-c", "import torch"],
        "inspect, on a CSV file of 5,000 rows": ["-m", "fql_trainer", "inspect", table],
        "report, on one run": ["-m", "fql_trainer", "report", str(folder)],
    }
    turns = [[seconds_for(*command) for command in commands.values()] for _ in range(rounds)]
    for name, seconds in zip(commands, zip(*turns, strict=True), strict=True):
        print(f"{name}: {statistics.median(seconds):.1f} s, the median of {rounds} turns")
