"""What training says: on standard error, and in each run's `train.log`."""

import contextlib
import logging
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from tqdm import tqdm

from fql_trainer.support.outlets import outlets
from fql_trainer.support.progress import progress_bar

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 30


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "WARNING: " if record.levelno >= logging.WARNING else ""
        if not getattr(record, "quiet", False):
            tqdm.write(prefix + self.format(record), file=sys.stderr)  # above the progress bar, if there is one


class Transcript(logging.Handler):
    """Copies messages into the logs of a stack's runs. A message with a `folder` goes to that run's alone."""

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        self._files: list[Path] = []
        self._early: list[logging.LogRecord] = []

    def write_to(self, files: list[Path]) -> None:
        """Begin with what was said while the input was checked, before any folder existed."""
        self._files = files
        for record in self._early:
            self.emit(record)

    def emit(self, record: logging.LogRecord) -> None:
        if not self._files:
            self._early.append(record)
        for path in self._files:
            if getattr(record, "folder", path.parent) == path.parent:
                # A full disk is reported when a checkpoint meets it.
                with contextlib.suppress(OSError), path.open("a", encoding="utf-8", errors="backslashreplace") as file:
                    print(self.format(record), file=file)


@contextlib.contextmanager
def logging_to_console(*more: logging.Handler) -> Iterator[None]:
    """Send the package's messages to standard error and to `more`, however the host program set logging up."""
    logger = logging.getLogger("fql_trainer")
    before = logger.level, logger.propagate, logger.handlers
    logger.setLevel(logging.INFO)
    logger.propagate, logger.handlers = False, [_Console(), *more]
    try:
        with outlets() as streams:
            try:
                yield
            finally:
                for error in {stream.error.strerror for stream in streams if stream.error}:
                    log.warning(f"The console could not be written ({error}), so some of its lines are missing.")
    finally:
        logger.setLevel(before[0])
        logger.propagate, logger.handlers = before[1:]


def duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("hours", 3_600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"


class Progress:
    """Rate, time left and the last return: as a bar on a terminal, and as a plain line now and then elsewhere.

    Where some updates take longer than others, `work_until` gives the work up to a step, in any unit.
    """

    def __init__(
        self, first: int, total: int, runs: int, bar: bool, work_until: Callable[[int], float] = float
    ) -> None:
        layout = "{percentage:3.0f}%|{bar}| {n:,}/{total:,} {desc}"
        self._bar = progress_bar(shown=bar, initial=first, total=total, dynamic_ncols=True, bar_format=layout)
        self._first, self._total, self._runs, self._work_until = first, total, runs, work_until
        self._began = self._last_line = time.monotonic()
        self.last_return: float | None = None

    def show(self, step: int, rate: float) -> None:
        now = time.monotonic()
        at_first, so_far, in_all = map(self._work_until, (self._first, step, self._total))
        left = (now - self._began) / (so_far - at_first or 1) * (in_all - so_far)
        stacked = f" × {self._runs} runs" if self._runs > 1 else ""
        text = f"{rate:,.1f} updates/s{stacked}, {duration(left)} left"
        if self.last_return is not None:
            text += f", last return {self.last_return:,.1f}{' on average' if self._runs > 1 else ''}"
        if not self._bar.disable:
            self._bar.set_description_str(text, refresh=False)
            self._bar.update(step - self._bar.n)
        elif now - self._last_line >= SECONDS_BETWEEN_LINES:
            self._last_line = now
            log.info("Step %s of %s: %s", f"{step:,}", f"{self._total:,}", text)

    def close(self) -> None:
        self._bar.close()


@contextlib.contextmanager
def fit_progress(steps: int, fits: int) -> Iterator[Callable[[int], None]]:
    """For fits that belong to no run. It gives a function to call with the updates made so far."""
    progress, first, began = None, 0, 0.0

    def show(step: int) -> None:
        nonlocal progress, first, began
        if progress is None:  # the time before this is mostly start-up, and would spoil the estimate of the time left
            progress, first, began = Progress(step, steps, fits, bar=True), step, time.monotonic()
        elif step > first:
            progress.show(step, (step - first) / (time.monotonic() - began))

    try:
        yield show
    finally:
        if progress:
            progress.close()


@contextlib.contextmanager
def each_message_once(logger: str) -> Iterator[None]:
    seen: Counter[str] = Counter()

    def is_new(record: logging.LogRecord) -> bool:
        seen[record.getMessage()] += 1
        return seen[record.getMessage()] == 1

    logging.getLogger(logger).addFilter(is_new)
    try:
        yield
    finally:
        logging.getLogger(logger).removeFilter(is_new)
