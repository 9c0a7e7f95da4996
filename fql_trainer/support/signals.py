"""Stopping in good order on a signal, and leaving no process behind."""

import contextlib
import ctypes
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any, Self

from fql_trainer.support.errors import Interrupted

#: The signals on which training writes a checkpoint and stops. Windows has only the first two.
STOP_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2") if hasattr(signal, name)
]
PR_SET_PDEATHSIG = 1

_libc: Any = ctypes.CDLL(None) if sys.platform == "linux" else None
_installed_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))


class Signals:
    """Inside this context a signal raises `Interrupted`, or waits in `received` while it is `deferred`.

    The host program's own handlers get the signals too, at `pass_on` or on the way out. That is how submitit comes
    to requeue a job.
    """

    def __init__(self) -> None:
        self.received: list[int] = []
        self._deferred = False
        self._before: dict[int, Any] = {}
        self._passed: set[int] = set()

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # no other may set handlers
            watched = [number for number in STOP_SIGNALS if not _under_nohup(number)]
            self._before = {number: signal.signal(number, self._receive) for number in watched}
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)
        self.pass_on()

    def pass_on(self) -> None:
        for number in self.received:
            handler = self._before[number]
            if number not in self._passed and callable(handler) and handler is not signal.default_int_handler:
                self._passed.add(number)
                handler(number, None)

    @contextlib.contextmanager
    def deferred(self) -> Iterator[None]:
        """The first signal is raised only at the end of this block, which watches `received` to end early."""
        self._deferred = True
        try:
            yield
        finally:
            self._deferred = False
        if self.received:
            raise Interrupted(self.received[0])

    @contextlib.contextmanager
    def breakable(self) -> Iterator[None]:
        """For a simulator's turn, which may never end. The first signal is raised at once, even within `deferred`."""
        before, self._deferred = self._deferred, False
        # Python's handlers cannot run while compiled code is stuck. With System V's semantics a handler serves for one
        # signal, and so the system itself ends the process at a second Ctrl-C.
        once = _libc and self._before and not self.received
        if once:
            _libc.sysv_signal(signal.SIGINT, ctypes.c_void_p(_installed_handler(signal.SIGINT)))
        try:
            yield
        finally:
            self._deferred = before
            if once:
                signal.signal(signal.SIGINT, signal.getsignal(signal.SIGINT))

    def _receive(self, number: int, frame: object) -> None:
        # A person who repeats it means it. A scheduler may send several kinds, and none may cut a checkpoint short.
        if number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._before[number])
        self.received.append(number)
        if not self._deferred and len(self.received) == 1:
            raise Interrupted(number)


def _under_nohup(number: int) -> bool:
    return signal.Signals(number).name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN


def die_with(parent: int) -> None:
    """Have Linux kill this process when its parent ends, even if either is stuck or gets SIGKILL."""
    if _libc:
        _libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)
