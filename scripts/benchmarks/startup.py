"""The time from typing the command to its first update, with an empty cache of compiled code and then a full one."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path


def seconds_to_first_update(overrides: Sequence[str], folder: Path, cache: Path) -> float:
    command = [sys.executable, "-m", "fql_trainer", *overrides, "trainer.log_every=1", f"hydra.run.dir={folder}"]
    began = time.monotonic()
    environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(cache), "WANDB_MODE": "offline"}
    with subprocess.Popen(command, stdout=sys.stderr, env=environment) as process:
        while not (folder / "metrics.jsonl").exists():
            if process.poll() is not None:
                raise SystemExit(f"Training ended early, with exit code {process.returncode}.")
            time.sleep(0.05)
        seconds = time.monotonic() - began
        process.terminate()
    return seconds


def run(overrides: Sequence[str], scratch: Path) -> None:
    times = [seconds_to_first_update(overrides, scratch / name, scratch / "cache") for name in ("first", "second")]
    print(f"First launch: {times[0]:.0f} s to its first update. Second launch: {times[1]:.0f} s.")
