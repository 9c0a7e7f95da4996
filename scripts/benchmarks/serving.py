"""`serve` on loopback: the time for one request, and several clients at a robot's rate."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
from websockets.sync.client import connect

import fql_trainer
from fql_trainer.serving.messages import packed, unpacked
from scripts.benchmarks.workload import OBSERVATION, hardware, write_data

CLIENTS, HERTZ, SECONDS = 8, 50, 60


def episode(url: str, rows: np.ndarray, pause: float) -> tuple[np.ndarray, np.ndarray]:
    """The actions, and each request's milliseconds from packing to unpacking."""
    actions, times = [], []
    with connect(url, compression=None, proxy=None) as client:
        client.recv()
        start = time.perf_counter()
        for step, row in enumerate(rows):
            time.sleep(max(0, start + step * pause - time.perf_counter()))
            before = time.perf_counter()
            client.send(packed({"observation": row, "seed": step}))
            actions.append(unpacked(client.recv())["actions"][0])
            times.append(1_000 * (time.perf_counter() - before))
    return np.array(actions), np.array(times)


def run(scratch: Path) -> None:
    keys = [write_data(scratch), "model.hidden=[256,256]", "model.history=3", "trainer.steps=10", "logger=none"]
    folder = fql_trainer.train([*keys, f"hydra.run.dir={scratch / 'run'}"]).path
    rows = np.random.default_rng(0).standard_normal((CLIENTS, HERTZ * SECONDS, OBSERVATION), np.float32)
    command = [sys.executable, "-m", "fql_trainer", "serve", str(folder), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, ThreadPoolExecutor(CLIENTS) as pool:
        assert server.stdout is not None
        try:
            url, memory = server.stdout.readline().split(" at ")[1].partition(",")[0], []
            alone = episode(url, rows[0], 0)[1]
            clients = [pool.submit(episode, url, own, 1 / HERTZ) for own in rows]
            for _ in range(6):
                time.sleep(SECONDS / 6 - 0.1)
                memory.append(psutil.Process(server.pid).memory_info().rss / 1e6)
            actions, together = zip(*(client.result() for client in clients), strict=True)
        finally:
            server.terminate()
    policy, wrong = fql_trainer.load_policy(folder), 0
    for own, served in zip(rows, actions, strict=True):
        policy.reset()
        wrong += int(
            (np.abs(served - [policy.act(row, seed=step) for step, row in enumerate(own)]) > 1e-5).any(1).sum()
        )
    print(hardware(policy.device))
    for name, times in {"One client": alone, f"{CLIENTS} clients at {HERTZ} Hz": np.concatenate(together)}.items():
        print(f"{name}: median {np.median(times):.2f} ms, 99th percentile {np.percentile(times, 99):.2f} ms")
    print(f"{wrong} of {CLIENTS * HERTZ * SECONDS:,} actions differ from those of a policy that saw only that client.")
    print(f"The server's memory, every 10 s: {', '.join(f'{megabytes:.1f}' for megabytes in memory)} MB")
