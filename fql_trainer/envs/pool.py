"""A bounded number of copies of an environment, spread over the machine's cores."""

import contextlib
import ctypes
import gc
import math
import multiprocessing
import os
import platform
import signal
import sys
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

import numpy as np
import torch

from fql_trainer.envs.guarded import Outcome
from fql_trainer.envs.settings import SimulatorSpec
from fql_trainer.envs.vector import Envs
from fql_trainer.envs.video import Filmer
from fql_trainer.support.errors import SimulatorError, UserError
from fql_trainer.support.limits import usable_cores
from fql_trainer.support.signals import STOP_SIGNALS, die_with

#: With fewer, sending a step to another process takes about as long as making it.
FEWEST_IN_A_PROCESS = 8
#: In bytes, for all copies together.
MEMORY = 1.5e9
#: A worker that takes longer to close its simulators is killed.
SECONDS_TO_CLOSE = 2


class EnvPool:
    """Environments that are stepped in parallel, by this process and by workers. The results are those of `Envs`.

    Gymnasium's `AsyncVectorEnv` would start a process for each environment. `count` is how many episodes a `reset`
    is usually given. After an exception, the pool can only be closed.

    An `isolated` pool steps nothing in this process, which so outlives a crash. That is not the default, because a
    simulator that uses CUDA or JAX does not work in a fork. A `strict` pool plays an episode for every seed,
    whatever memory that takes, and raises a failing step's error.

    Attributes:
        begun: Which of the last `reset`'s seeds got an episode. The others did not fit in `MEMORY`.
    """

    def __init__(
        self,
        simulator: SimulatorSpec,
        count: int,
        processes: int | None = None,
        filmer: Filmer | None = None,
        isolated: bool = False,
        strict: bool = False,
    ) -> None:
        processes = processes or max(1, min(cores(), count // FEWEST_IN_A_PROCESS))
        self._name = simulator.id
        _release_freed_memory()
        memory = math.inf if strict else MEMORY / processes
        local = Envs(simulator, filmer=filmer, memory=memory, tolerant=not strict)
        self._local = [] if isolated and forkable() else [local]
        self._pipes: list[Connection] = []
        self._workers: list[BaseProcess] = []
        for _ in range(processes - len(self._local)):
            # A fork starts at once, and knows the environments that the user's program has registered.
            context = multiprocessing.get_context("fork")
            ours, theirs = context.Pipe()
            self._pipes.append(ours)
            envs = Envs(simulator, memory=memory, tolerant=not strict)
            worker = context.Process(target=_serve, args=(theirs, self._pipes, envs, os.getpid()))
            worker.start()
            self._workers.append(worker)
            theirs.close()

    def reset(self, seeds: Sequence[int]) -> Outcome:
        shares = np.array_split(np.arange(len(seeds)), min(len(seeds), len(self._local) + len(self._pipes)))
        outcomes = self._everywhere("reset", [([seeds[i] for i in share],) for share in shares])
        counts = [len(outcome.observation) for outcome in outcomes]
        self.begun = np.concatenate([share[:count] for share, count in zip(shares, counts, strict=True)])
        self._cuts = np.cumsum(counts)[:-1]
        return _joined(outcomes)

    def step(self, actions: np.ndarray, running: np.ndarray) -> Outcome:
        shares = zip(np.split(actions, self._cuts), np.split(running, self._cuts), strict=True)
        return _joined(self._everywhere("step", list(shares)))

    def close(self) -> None:
        try:
            for pipe in self._pipes:
                pipe.close()
            deadline = time.monotonic() + SECONDS_TO_CLOSE
            for worker in self._workers:
                worker.join(max(0, deadline - time.monotonic()))
        finally:
            for worker in self._workers:
                worker.kill()
                worker.join()
        for envs in self._local:
            envs.close()

    def _everywhere(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Outcome]:
        sent = arguments[len(self._local) :]
        pipes = self._pipes[: len(sent)]
        try:
            for pipe, theirs in zip(pipes, sent, strict=True):
                pipe.send((method, theirs))
            answers = [getattr(envs, method)(*arguments[0]) for envs in self._local] + [pipe.recv() for pipe in pipes]
        except (EOFError, ConnectionError):
            raise SimulatorError(
                f"The simulator {self._name} crashed, or was killed: its process has ended without an answer."
            ) from None
        if errors := [answer for answer in answers if isinstance(answer, Exception)]:
            raise errors[0]
        return answers


def _joined(outcomes: Sequence[Outcome]) -> Outcome:
    return Outcome(*map(np.concatenate, zip(*outcomes, strict=True)))


def _release_freed_memory() -> None:
    """glibc keeps what training has freed. Every fork would fill its own copy of that, unseen by the `MEMORY` bound."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def forkable() -> bool:
    """Only Linux forks safely, and a daemonic process may have no children."""
    return sys.platform == "linux" and not multiprocessing.current_process().daemon


def cores() -> int:
    return usable_cores() if forkable() else 1


def become_worker(parent: int) -> None:
    """The first thing for a forked process to call."""
    die_with(parent)
    gc.freeze()  # a forked process must not free its parent's CUDA tensors
    torch.set_num_threads(1)  # a simulator that uses torch would wait forever for threads that only the parent has
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)  # the parent decides when to stop


def _serve(pipe: Connection, parents_ends: list[Connection], envs: Envs, parent: int) -> None:
    """Runs until the parent closes its end."""
    become_worker(parent)
    for end in parents_ends:
        end.close()
    with contextlib.closing(envs), contextlib.suppress(EOFError, ConnectionError):
        while True:
            method, arguments = pipe.recv()
            try:
                pipe.send(getattr(envs, method)(*arguments))
            except (SimulatorError, UserError) as error:
                pipe.send(error)
