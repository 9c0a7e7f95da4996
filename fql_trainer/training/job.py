"""A run before it starts, and after it ends."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fql_trainer.algorithms.agent import Agent
from fql_trainer.training.settings import RunSettings


@dataclass(frozen=True)
class Job:
    """A run to be made. `config` is the resolved config that `agent` and `settings` were read from."""

    agent: Agent
    settings: RunSettings
    config: dict[str, Any]
    folder: Path

    @property
    def name(self) -> str:
        return f"{self.agent.algorithm.name} {self.settings.env.name} seed={self.settings.seed}"


@dataclass(frozen=True)
class Run:
    """What `train` returns.

    Args:
        path: The run's folder, which `load_policy` takes.
        summary: The content of its `summary.json`.

    Example:
        >>> import json
        >>> run = Run(run_folder, json.loads((run_folder / "summary.json").read_text()))
        >>> run.summary["status"]
        'finished'
    """

    path: Path
    summary: dict[str, Any]
