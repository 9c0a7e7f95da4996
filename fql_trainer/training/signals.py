"""Stopping in good order on a signal."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any, Self

from fql_trainer.errors import STOP_SIGNALS, Interrupted


class Signals:
    """Inside this context a signal raises `Interrupted`, or waits in `received` while it is `deferred`.

    On the way out, the host program's own handlers get the signals too. That is how submitit comes to requeue a job.
    """

    def __init__(self) -> None:
        self.received: list[int] = []
        self._deferred = False
        self._before: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # no other may set handlers
            self._before = {number: signal.signal(number, self._receive) for number in STOP_SIGNALS}
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)
        for number in dict.fromkeys(self.received):
            if callable(handler := self._before[number]) and handler is not signal.default_int_handler:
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

    def _receive(self, number: int, frame: object) -> None:
        # A person who repeats it means it. A scheduler may send several kinds, and none may cut a checkpoint short.
        if number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._before[number])
        self.received.append(number)
        if not self._deferred and len(self.received) == 1:
            raise Interrupted(number)
