"""A run before it starts, and after it ends."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fql_trainer.algorithms.agent import Agent
from fql_trainer.plugins import import_plugins
from fql_trainer.training.settings import RunSettings


@dataclass(frozen=True)
class Job:
    """A run to be made.

    `config` is the resolved config that `agent` and `settings` were read from. In a sweep, `sweep`
    is its name, and `setting` holds the overrides other than the seed that set this run apart.
    """

    agent: Agent
    settings: RunSettings
    config: dict[str, Any]
    folder: Path
    sweep: str | None = None
    setting: str = ""
    #: Data in memory, in place of a file.
    data: Any = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A job that is sent to a worker process needs its plugins there too."""
        self.__dict__.update(state)
        import_plugins(self.settings.plugins, Path.cwd())

    @property
    def name_without_seed(self) -> str:
        env = self.settings.env
        others = [word for word in self.setting.split() if not word.startswith(("algo=", "mixer=", "env="))]
        task, mixer = env.name if env.behaviour or env.dataset else env.id, self.agent.mixer
        return " ".join(filter(None, [self.agent.algorithm.name, mixer.name if mixer else None, task, *others]))

    @property
    def name(self) -> str:
        return f"{self.name_without_seed} seed={self.settings.seed}"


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

    @property
    def objective(self) -> float | None:
        """The evaluation's mean return, if there is one. Hydra's optimising sweepers get this."""
        return (self.summary.get("eval") or {}).get("return_mean")
