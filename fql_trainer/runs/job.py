"""A run before it starts."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from fql_trainer.algorithms.base.agent import Agent
from fql_trainer.data.task import Task, load_task, random_start
from fql_trainer.runs.given import NOTHING, Given
from fql_trainer.runs.settings import RunSettings
from fql_trainer.support.plugins import import_plugins


@dataclass(frozen=True)
class Job:
    """A run to be made.

    In a sweep, `sweep` is its folder, and `setting` holds the overrides other than the seed that set this run apart.
    """

    agent: Agent
    settings: RunSettings
    folder: Path
    sweep: Path | None = None
    setting: str = ""
    #: Those in `setting` that do not choose the algorithm, the mixer or the task.
    details: str = ""
    given: Given = NOTHING

    @classmethod
    def of(cls, settings: RunSettings, folder: Path, given: Given = NOTHING) -> Self:
        agent = Agent.parse(settings.algo.model_dump(), settings.model.networks, settings.mixer)
        return cls(agent, settings, folder, given=given)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A job that is sent to a worker process needs its plugins there too."""
        self.__dict__.update(state)
        import_plugins(self.settings.plugins, Path.cwd())

    @property
    def without_data(self) -> bool:
        """With no offline phase, a preset's data is not used unless it is asked for."""
        dataset = self.settings.dataset
        named = dataset.path or dataset.id or dataset.recorded or self.given.data is not None
        return not (self.settings.trainer.steps or named)

    @property
    def portable(self) -> bool:
        """Whether another process can train it. That one lacks what is given, and the classes of a notebook."""
        parts = self.agent.algorithm, *self.agent.models.values()
        return not self.given and all(type(part).__module__ != "__main__" for part in parts)

    def load_task(self, warn: bool = True) -> Task:
        if self.without_data:
            return random_start(self.settings.dataset, self.settings.env)
        return load_task(self.settings.dataset, self.settings.env, self.given.data, warn)

    @property
    def how_to_resume(self) -> str:
        folder = str(self.sweep or self.folder)
        if not self.portable:
            again = (", data=data" if self.given.data is not None else "") + (", env=env" if self.given.env else "")
            return f"go on with `fql_trainer.resume({folder!r}{again})`"
        plugins = [f"plugins=[{','.join(self.settings.plugins)}]"] if self.settings.plugins else []
        return f"go on with `{shlex.join(['fql-trainer', 'resume', folder, *plugins])}`"

    @property
    def name_without_seed(self) -> str:
        env, mixer = self.settings.env, self.agent.mixer
        task = env.name if env.is_preset else env.id
        return " ".join(filter(None, [self.agent.algorithm.name, mixer.name if mixer else None, task, self.details]))

    @property
    def name(self) -> str:
        return f"{self.name_without_seed} seed={self.settings.seed}"
