"""A run's settings as one typed value. This imports nothing heavy, so that a fault in them is reported at once."""

import re
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, WrapValidator, field_validator, model_validator

from fql_trainer.data.settings import DatasetSettings
from fql_trainer.envs.settings import EnvSettings
from fql_trainer.learner.settings import LearnerSettings
from fql_trainer.specs import History
from fql_trainer.support.limits import MOST_EVALUATION_EPISODES, MOST_HISTORY
from fql_trainer.support.schema import Candidates, Count, NonNegative, Settings, word_or_number

#: What may change when a run is resumed. None of these changes what it has learnt so far.
FREE_KEYS = (
    *("trainer.steps", "trainer.online_steps", "trainer.compile", "trainer.cuda_graph", "trainer.streams"),
    *("trainer.debug", "device", "dataset.path", "dataset.cache", "env.caveat", "plugins", "sweep.stack"),
    *("dataset.unconfounded", "dataset.columns.dither*", "dataset.columns.propensity", "checkpoint.*", "logger.*"),
)
#: Keys under `model` that belong to no single network.
SHARED_MODEL_KEYS = ("hidden", "activation", "init", "critic_layer_norm", "backbone", "history", "history_actions")


def is_free(key: str) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in FREE_KEYS)


def _auto_or_count(key: str) -> WrapValidator:
    return word_or_number(key, "auto or a whole number from 1")


EvaluationEpisodes = Annotated[int, Field(ge=1, le=MOST_EVALUATION_EPISODES)]


class TrainerSettings(LearnerSettings):
    log_every: Annotated[Literal["auto"] | Count, _auto_or_count("trainer.log_every")]
    init_from: str | None = None

    @model_validator(mode="after")
    def _some_steps(self) -> Self:
        if not self.last_step:
            raise ValueError("trainer.steps cannot be 0 unless trainer.online_steps is set: there would be no update.")
        return self


class AlgoSettings(Settings):
    """The algorithm's own class checks the other keys. It needs torch, and perhaps a plugin."""

    model_config = ConfigDict(extra="allow")

    name: str


class ModelSettings(Settings):
    """The keys under `model` that hold for all networks. Each network's class checks those under its role."""

    model_config = ConfigDict(extra="allow")

    hidden: list[Count]
    backbone: str = "mlp"
    history: Annotated[int, Field(ge=1, le=MOST_HISTORY)] = 1
    history_actions: bool = False

    @property
    def task_history(self) -> History:
        return History(self.history, self.history_actions)

    @property
    def shared(self) -> dict[str, Any]:
        return self.model_dump(include=set(SHARED_MODEL_KEYS))

    @property
    def networks(self) -> dict[str, Any]:
        return self.model_dump(exclude=set(SHARED_MODEL_KEYS) - {"backbone"})


class EvalSettings(Settings):
    every: Annotated[Literal["auto"] | Count, _auto_or_count("eval.every")]
    episodes: EvaluationEpisodes
    average_last: Count
    candidates: Candidates | None = None
    guidance: NonNegative = 0.0
    info: list[str] = Field(default_factory=list)


class CheckpointSettings(Settings):
    every: Count
    keep: Count


class SweepSettings(Settings):
    stack: Annotated[Literal["auto"] | Count, _auto_or_count("sweep.stack")]


class LoggerSettings(Settings):
    name: Literal["wandb", "tensorboard", "none"]
    project: str
    entity: str | None
    group: str | None


class RunSettings(Settings):
    """A whole config."""

    seed: Annotated[int, Field(ge=0, lt=2**32)]
    device: str
    plugins: list[str]
    algo: AlgoSettings
    model: ModelSettings
    mixer: Any = None
    env: EnvSettings
    dataset: DatasetSettings
    trainer: TrainerSettings
    eval: EvalSettings
    checkpoint: CheckpointSettings
    sweep: SweepSettings
    logger: LoggerSettings

    @field_validator("device")
    @classmethod
    def _known_device(cls, device: str) -> str:
        if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9]\d?))?", device):
            raise ValueError(f"device cannot be {device!r}: it should be auto, cpu, cuda or cuda:N.")
        return device

    @property
    def log_interval(self) -> int:
        every = self.trainer.log_every
        return _interval(self.trainer.last_step, 50, 10, 1_000) if every == "auto" else every

    @property
    def eval_interval(self) -> int:
        every = self.eval.every
        return _interval(self.trainer.last_step, 5, 100, 100_000) if every == "auto" else every


def _interval(steps: int, points: int, shortest: int, longest: int) -> int:
    """A round number of steps that gives a curve at least that many points, if the bounds allow it.

    >>> _interval(7_777, 5, 100, 100_000)
    1500
    """
    exact = min(max(steps // points, shortest), longest)
    return exact - exact % 10 ** max(0, len(str(exact)) - 2)


def without_old_keys(config: Any) -> Any:
    """A stored config may have `dataset.reading`, which no longer exists."""
    if isinstance(config, dict) and isinstance(dataset := config.get("dataset"), dict):
        return config | {"dataset": {key: value for key, value in dataset.items() if key != "reading"}}
    return config


StoredSettings = Annotated[RunSettings, BeforeValidator(without_old_keys)]
