"""What evaluation and the online phase ask of a simulator, and how a registered environment provides it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fql_trainer.envs.guarded import Outcome
from fql_trainer.envs.pool import EnvPool
from fql_trainer.envs.rollout import VectorEnv
from fql_trainer.envs.settings import SimulatorSpec
from fql_trainer.envs.vector import Envs
from fql_trainer.envs.video import Filmer
from fql_trainer.specs import TaskSpec


class EvaluationEnvs(VectorEnv, Protocol):
    #: Which of the last `reset`'s seeds got an episode.
    begun: np.ndarray


class TrainingEnvs(VectorEnv, Protocol):
    def restart(self, number: int, seed: int) -> Outcome: ...


class Simulator(Protocol):
    """Its methods make several copies of an environment for a policy of that `task`. The caller closes them."""

    @property
    def spec(self) -> SimulatorSpec: ...

    def for_evaluation(self, task: TaskSpec, count: int, info: Sequence[str], isolated: bool) -> EvaluationEnvs:
        """`info` names the entries to read from each step's info. The other arguments are as for `EnvPool`."""

    def for_training(self, task: TaskSpec) -> TrainingEnvs: ...


@dataclass(frozen=True)
class RealSimulator:
    """A Gymnasium or PettingZoo environment."""

    spec: SimulatorSpec
    filmer: Filmer | None = None

    def for_evaluation(self, task: TaskSpec, count: int, info: Sequence[str], isolated: bool) -> EnvPool:
        processes = 1 if task.observation.images else None  # OpenGL may not work in a fork
        return EnvPool(self.spec.model_copy(update={"info": tuple(info)}), count, processes, self.filmer, isolated)

    def for_training(self, task: TaskSpec) -> Envs:
        return Envs(self.spec, states=task.state_size > 0)
