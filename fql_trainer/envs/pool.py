"""Many copies of an environment, spread over the machine's cores."""

import contextlib
import gc
import multiprocessing
import os
import signal
import sys
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import torch

from fql_trainer.envs.rollout import Envs, Outcome
from fql_trainer.envs.settings import Simulator
from fql_trainer.envs.video import Camera
from fql_trainer.errors import STOP_SIGNALS

#: With fewer, sending a step to another process takes about as long as making it.
FEWEST_IN_A_PROCESS = 8


class EnvPool:
    """Acts as `Envs` does, with the same results. This process steps one share while workers step the others.

    Gymnasium's `AsyncVectorEnv` would start a process for each environment, and a sweep has hundreds.
    """

    def __init__(
        self, simulator: Simulator, count: int, processes: int | None = None, camera: Camera | None = None
    ) -> None:
        processes = processes or max(1, min(_cores(), count // FEWEST_IN_A_PROCESS))
        self._shares = np.array_split(np.arange(count), processes)
        self._own = Envs(simulator, len(self._shares[0]), camera=camera)
        self._pipes: list[Connection] = []
        self._workers = []
        for share in self._shares[1:]:
            # A fork starts at once, and knows the environments that the user's program has registered.
            context = multiprocessing.get_context("fork")
            ours, theirs = context.Pipe()
            self._pipes.append(ours)
            self._workers.append(context.Process(target=_serve, args=(theirs, self._pipes, simulator, len(share))))
            self._workers[-1].start()
            theirs.close()

    def reset(self, seeds: Sequence[int]) -> Outcome:
        return self._everywhere("reset", [([seeds[i] for i in share],) for share in self._shares])

    def step(self, actions: np.ndarray, running: np.ndarray) -> Outcome:
        return self._everywhere("step", [(actions[share], running[share]) for share in self._shares])

    def close(self) -> None:
        self._own.close()
        for pipe in self._pipes:
            pipe.close()
        for worker in self._workers:
            worker.join()

    def _everywhere(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> Outcome:
        try:
            for pipe, theirs in zip(self._pipes, arguments[1:], strict=True):
                pipe.send((method, theirs))
            outcomes = [getattr(self._own, method)(*arguments[0])] + [pipe.recv() for pipe in self._pipes]
        except (EOFError, ConnectionError):
            raise RuntimeError(
                "A simulator's process has ended. Its error, if it left one, is printed above."
            ) from None
        return Outcome(*map(np.concatenate, zip(*outcomes, strict=True)))


def _cores() -> int:
    """Only Linux forks safely, and a daemonic process may have no children."""
    forkable = sys.platform == "linux" and not multiprocessing.current_process().daemon
    return len(os.sched_getaffinity(0)) if forkable else 1


def _serve(pipe: Connection, parents_ends: list[Connection], simulator: Simulator, count: int) -> None:
    """Runs until the parent closes its end, or dies."""
    gc.freeze()  # a forked process must not free its parent's CUDA tensors
    torch.set_num_threads(1)  # a simulator that uses torch would wait forever for threads that only the parent has
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)  # the parent finishes its evaluation before it stops
    for end in parents_ends:
        end.close()
    with contextlib.closing(Envs(simulator, count)) as envs, contextlib.suppress(EOFError, ConnectionError):
        while True:
            method, arguments = pipe.recv()
            pipe.send(getattr(envs, method)(*arguments))
