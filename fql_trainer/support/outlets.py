"""Standard output and error that may break, as under `| head`, without breaking the program."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any


class Outlet:
    """A stream that drops what it cannot write, and keeps the first `error`."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.error: OSError | None = None

    def write(self, text: str) -> int:
        encoding = getattr(self._stream, "encoding", None) or "utf-8"
        self._call("write", text.encode(encoding, "backslashreplace").decode(encoding))
        return len(text)

    def flush(self) -> None:
        self._call("flush")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __eq__(self, other: object) -> bool:
        """absl, which simulators import, closes the stream that it logs to unless that equals `sys.stderr`."""
        return self._stream is (other._stream if isinstance(other, Outlet) else other)

    def __hash__(self) -> int:
        return hash(self._stream)

    def _call(self, method: str, *arguments: str) -> None:
        if self._stream is None or self.error:
            return
        try:
            getattr(self._stream, method)(*arguments)
        except OSError as error:
            self.error = error
            # Compiled code and Python's own exit write to the descriptor, and would fail as well.
            with contextlib.suppress(OSError), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self._stream.fileno())


@contextlib.contextmanager
def outlets() -> Iterator[tuple[Outlet, Outlet]]:
    """Puts an `Outlet` in the place of `sys.stdout` and of `sys.stderr`."""
    out, err = (each if isinstance(each, Outlet) else Outlet(each) for each in (sys.stdout, sys.stderr))
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            yield out, err
        finally:
            out.flush()
