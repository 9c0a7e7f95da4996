"""A plugin with a simulator that fails on request, and ways to run the program with it."""

import contextlib
import ctypes
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np

from tests.helpers import ROOT, TINY

BASE = [*TINY, "algo=bc", "dataset.path=data.npz"]
PLUGIN = "plugins=[tests.faults.simulators]"
SIMULATOR = [PLUGIN, "env=gym", "env.id=Unreliable-v0"]


class Unreliable(gym.Env):
    """While a file `fault` exists, it does what that says at step `at` of its life. It draws from global generators."""

    observation_space, action_space = gym.spaces.Box(-9, 9, (3,)), gym.spaces.Box(-2, 2, (1,))

    def __init__(self, at=3, megabytes=0):
        self.at, self.steps, self.ballast = at, 0, np.ones(megabytes * 2**20, np.uint8)
        with Path("made").open("a") as file:
            print(os.getpid(), file=file)

    def reset(self, *, seed=None, options=None):
        self.place = np.random.uniform(-1, 1, 3)
        return self.place, {}

    def step(self, action):
        self.steps += 1
        self.place = np.tanh(self.place + action + np.random.normal(size=3))
        step = {"seen": self.place, "reward": self.place[0] + random.random(), "ended": self.place[1] > 0.99}
        if self.steps == self.at and Path("fault").exists():
            step |= FAULTS[Path("fault").read_text()](action) or {}
        return step["seen"], step["reward"], step["ended"], False, {}


def _raise(action):
    raise RuntimeError("sensor lost")


def _hang(wait):
    def hang(action):
        Path(f"hung.{os.getpid()}").touch()
        wait()

    return hang


def _deadlock():
    """In compiled code that holds Python's lock."""
    mutex = ctypes.create_string_buffer(64)
    for _ in range(2):
        ctypes.PyDLL(None).pthread_mutex_lock(mutex)


FAULTS = {
    "raise": _raise,
    "exit": lambda action: sys.exit(3),
    "crash": lambda action: os.kill(os.getpid(), signal.SIGKILL),
    "nan observation": lambda action: {"seen": np.full(3, np.nan)},
    "huge observation": lambda action: {"seen": np.full(3, 1e39)},
    "short observation": lambda action: {"seen": np.zeros(2)},
    "nan reward": lambda action: {"reward": np.nan},
    "infinite reward": lambda action: {"reward": -np.inf},
    "no reward": lambda action: {"reward": None},
    "nan flag": lambda action: {"ended": np.nan},
    "high action": lambda action: {"reward": np.nan if action[0] > 1.9 else 0.0},
    "sleep": _hang(lambda: time.sleep(600)),
    "deadlock": _hang(_deadlock),
}

gym.register("Unreliable-v0", Unreliable, max_episode_steps=20)
gym.register("Wrapped-v0", lambda: gym.wrappers.TransformReward(Unreliable(), lambda r: 2 * r), max_episode_steps=20)


@contextlib.contextmanager
def launched(*arguments, **options):
    """The program in a process group of its own, all of which is killed afterwards."""
    command = [sys.executable, "-m", "fql_trainer", *arguments]
    environment = os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{os.environ['PYTHONPATH']}"}
    with subprocess.Popen(command, start_new_session=True, env=environment, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
