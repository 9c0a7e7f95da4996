"""Stopping in good order on SIGINT and SIGTERM."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

from fql_trainer.errors import Interrupted


@contextlib.contextmanager
def _handled(handler: Callable[[int], None]) -> Iterator[None]:
    """Passes the first SIGINT or SIGTERM to `handler`. A second one takes the course that it would have taken."""
    # Only the main thread may set handlers.
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.getsignal(number) for number in numbers}

    def restore() -> None:
        for number, earlier in before.items():
            signal.signal(number, earlier)

    def once(number: int, frame: object) -> None:
        restore()
        handler(number)

    for number in numbers:
        signal.signal(number, once)
    try:
        yield
    finally:
        restore()


def interruptible() -> contextlib.AbstractContextManager[None]:
    """A signal raises `Interrupted`, so that runs are marked as such even before their first update."""

    def stop(number: int) -> None:
        raise Interrupted(number)

    return _handled(stop)


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """A list to which a signal adds its number, so that training can stop between two updates."""
    received: list[int] = []
    with _handled(received.append):
        yield received
