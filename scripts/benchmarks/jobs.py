"""Whole commands, from their start to their exit and with empty caches, beside the same job in JAX."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from fql_trainer.support.device import pick_device
from scripts.benchmarks.turns import jax_command
from scripts.benchmarks.workload import hardware, job_for, write_data

ROWS = 200_000
#: The settings and the number of seeds.
JOBS = [
    ("model.hidden=[64,64] trainer.batch_size=128 trainer.steps=10000", 1),
    ("model.hidden=[64,64] trainer.batch_size=128 trainer.steps=3000", 9),
    ("model.hidden=[256,256] trainer.batch_size=256 trainer.steps=3000", 1),
    ("model.hidden=[512,512,512,512] trainer.batch_size=256 trainer.steps=300", 1),
]


def seconds_for(command: Sequence[str], **environment: str) -> float:
    with tempfile.TemporaryDirectory() as empty:
        caches = dict.fromkeys(["XDG_CACHE_HOME", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"], empty)
        began = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | caches | environment)
        seconds = time.perf_counter() - began
    if done.returncode or "training goes on without it" in done.stderr:
        raise SystemExit(f"This failed, or fell back from its fast path: {' '.join(command)}\n{done.stderr}")
    return seconds


def run(scratch: Path, options: argparse.Namespace) -> None:
    """Settings that name a `trainer.steps` are one job, which is timed in place of the usual ones."""
    data, jobs = write_data(scratch, ROWS), JOBS
    if any(word.startswith("trainer.steps=") for word in options.overrides):
        jobs = [("", runs) for runs in options.runs or [1]]
    device = pick_device(job_for([data, *options.overrides]).settings.device)
    print(f"FQL on {hardware(device)}; the median of {options.rounds} rounds\n")
    print("| Networks | Batch | Updates | Seeds | JAX, s | fql_trainer, s | Times JAX | Worst to best round |")
    print("|---|---|---|---|---|---|---|---|")
    for words, runs in jobs:
        overrides = [data, *words.split(), *options.overrides]
        job = job_for(overrides)
        trainer, theirs, ours = job.settings.trainer, [], []
        peer = [*jax_command(job, runs), f"--updates={trainer.steps}", f"--rows={ROWS}"]
        for _ in range(options.rounds):
            folder = tempfile.mkdtemp(dir=scratch)
            where = (
                ["-m", f"seed=range({runs})", f"hydra.sweep.dir={folder}"] if runs > 1 else [f"hydra.run.dir={folder}"]
            )
            theirs.append(seconds_for(peer, JAX_PLATFORMS=device.type))
            ours.append(seconds_for([sys.executable, "-m", "fql_trainer", *overrides, *where], WANDB_MODE="offline"))
        ratios = [jax / trained for jax, trained in zip(theirs, ours, strict=True)]
        cells = [job.settings.model.hidden, trainer.batch_size, f"{trainer.steps:,}", runs]
        cells += [f"{statistics.median(seconds):.1f}" for seconds in (theirs, ours)]
        cells += [f"{statistics.median(ratios):.2f}", f"{min(ratios):.2f} to {max(ratios):.2f}"]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
