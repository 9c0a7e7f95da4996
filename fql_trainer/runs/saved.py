"""A run as its folder holds it."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING

from fql_trainer.runs.folder import RunFolder
from fql_trainer.runs.given import NOTHING, Given
from fql_trainer.runs.run import Run
from fql_trainer.runs.settings import RunSettings
from fql_trainer.runs.summary import Summary

if TYPE_CHECKING:
    from fql_trainer.runs.checkpoints import Checkpoints


class SavedRun:
    """Each file is read once, when it is first needed. Make a new one to see what was written since."""

    def __init__(self, path: Path) -> None:
        self.path, self.folder = path, RunFolder(path)

    @functools.cached_property
    def checkpoints(self) -> "Checkpoints":
        from fql_trainer.runs.checkpoints import Checkpoints  # late: a report needs no torch

        return Checkpoints(self.path)

    @functools.cached_property
    def summary(self) -> Summary | None:
        """None if the run has not started."""
        return self.folder.read_summary()

    @functools.cached_property
    def settings(self) -> RunSettings:
        return self.folder.read_settings()

    @functools.cached_property
    def steps(self) -> list[int]:
        """Those that have a checkpoint, oldest first."""
        return self.checkpoints.steps()

    @property
    def status(self) -> str:
        return self.summary.status if self.summary else "not started"

    @property
    def error(self) -> str | None:
        return self.summary.error if self.summary else None

    def finished_at(self, step: int) -> bool:
        return self.summary is not None and self.status == "finished" and self.summary.step == step

    def figure(self, name: str) -> float | None:
        """A field of the summary's evaluation, if there is one."""
        return getattr(self.summary.eval, name) if self.summary and self.summary.eval else None

    def for_the_user(self, given: Given = NOTHING) -> Run:
        return Run(self.path, self.summary.as_json() if self.summary else {"status": self.status}, given)
