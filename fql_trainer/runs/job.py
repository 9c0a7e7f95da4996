"""A run before it starts."""

import functools
import shlex
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from fql_trainer.algorithms.base.agent import Agent
from fql_trainer.data.task import Task, load_task, random_start
from fql_trainer.ope.learned.model import require_learnable
from fql_trainer.preprocessing.fitting import reward_scale
from fql_trainer.runs.given import NOTHING, Given
from fql_trainer.runs.saved import SavedRun
from fql_trainer.runs.settings import RunSettings
from fql_trainer.runs.stored_data import as_its_policy_describes
from fql_trainer.support.errors import UserError, missing_extra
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
    given: Given = NOTHING

    @classmethod
    def of(cls, settings: RunSettings, folder: Path, **more: Any) -> Self:
        agent = Agent.parse(settings.algo.model_dump(), settings.model.networks, settings.mixer)
        return cls(agent, settings, folder, **more)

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

    def checked(self, task: Task, saved: SavedRun) -> Task:
        """The job's `task`, as any policy that is `saved` in its folder describes it.

        What does not suit the job is refused.
        """
        load = functools.partial(load_task, env=self.settings.env, data=self.given.data, warn=False)
        task = as_its_policy_describes(saved, task, self.settings.dataset, load)
        data, settings, chunk = task.training, self.settings, self.agent.algorithm.chunk
        if self.agent.algorithm.needs_rewards:
            data.require_rewards()
        self.agent.require_fit(data.name, data.spec)
        if chunk > data.longest_stretch:
            raise UserError(
                f"algo.chunk={chunk} is longer than every episode of {data.name}, so no chunk would be whole. "
                f"Set it to {data.longest_stretch} or less."
            )
        if settings.eval.candidates or settings.eval.guidance:
            self.agent.critic_to_guide("eval.candidates and eval.guidance")
        if settings.eval.info and not (task.simulator and task.simulator.is_environment):
            raise UserError("eval.info reads a real simulator's info, and there is none. Name one, or leave it out.")
        if settings.logger.name == "tensorboard" and not find_spec("tensorboard"):
            raise missing_extra("logger=tensorboard", "tensorboard")
        if task.simulator and task.simulator.learned:
            require_learnable(task.dataset)
        if settings.trainer.online_steps and (task.simulator is None or task.simulator.is_environment):
            task.first_observation()
        reward_scale(data, settings.dataset)  # it refuses some data
        return task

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
        env = self.settings.env
        others = [word for word in self.setting.split() if not word.startswith(("algo=", "mixer=", "env="))]
        task, mixer = env.name if env.is_preset else env.id, self.agent.mixer
        return " ".join(filter(None, [self.agent.algorithm.name, mixer.name if mixer else None, task, *others]))

    @property
    def name(self) -> str:
        return f"{self.name_without_seed} seed={self.settings.seed}"
