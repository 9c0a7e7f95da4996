"""Logging a run to TensorBoard. No failure here stops training."""

import contextlib
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from fql_trainer.support.errors import first_line

log = logging.getLogger(__name__)

#: Marks our own event files among any that the user writes.
SUFFIX = ".fql_trainer"


class Events:
    """A launch replaces the event files of the one before it, and is then given all of the run's metrics again."""

    def __init__(self, run_folder: Path) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._folder = run_folder / "tensorboard"
        self._writer: Any = None
        with self._guard():
            for file in self._folder.glob(f"events.*{SUFFIX}"):
                file.unlink()
            self._writer = SummaryWriter(str(self._folder), flush_secs=10, filename_suffix=SUFFIX)

    def log(self, line: Mapping[str, float | None]) -> None:
        with self._guard():
            if self._writer:
                for name, value in line.items():
                    if name != "step" and value is not None:
                        self._writer.add_scalar(name, value, line["step"])

    def close(self) -> None:
        if self._writer:
            with self._guard():
                self._writer.close()

    @contextlib.contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._writer = None
            message = "%s cannot be written: %s. metrics.jsonl has every figure, and training is not affected."
            log.warning(message, self._folder, first_line(error), extra={"folder": self._folder.parent})
