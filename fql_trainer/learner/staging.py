"""Preparing the next batches while a GPU still works on the last, for data that stays in the host's memory."""

import contextlib
from collections.abc import Iterator

import torch


class Staging:
    """A stream of its own for drawing and copying batches.

    The host needs the drawn row numbers. On the updates' stream it would wait for every queued update to get them, and
    the GPU would then wait for the rows.
    """

    def __init__(self, device: torch.device) -> None:
        self._device, self._stream = device, torch.cuda.Stream(device)
        self._stream.wait_stream(torch.cuda.current_stream(device))
        self._handed_over = torch.cuda.Event()

    @contextlib.contextmanager
    def preparing(self) -> Iterator[None]:
        """What is made inside may be read afterwards, until `done_reading`."""
        # The last batches must have been read, since their memory is used again. Their updates are then only beginning.
        self._handed_over.synchronize()
        with torch.cuda.stream(self._stream):
            yield
        torch.cuda.current_stream(self._device).wait_stream(self._stream)

    def done_reading(self) -> None:
        self._handed_over.record(torch.cuda.current_stream(self._device))
