"""The keys that say how a run goes. This imports nothing heavy, so that a fault in them is reported at once."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self

from pydantic import Field, WrapValidator, field_validator, model_validator

from fql_trainer.data.settings import DatasetSettings
from fql_trainer.envs.settings import EnvSettings
from fql_trainer.learner.settings import LearnerSettings
from fql_trainer.support.errors import UserError
from fql_trainer.support.limits import MOST_EVALUATION_EPISODES, MOST_HISTORY
from fql_trainer.support.schema import Candidates, Count, NonNegative, Settings, word_or_number

#: What may change when a run is resumed. None of these changes what it has learnt so far.
FREE_KEYS = (
    *("trainer.steps", "trainer.online_steps", "trainer.compile", "trainer.cuda_graph", "trainer.streams"),
    *("trainer.debug", "device", "dataset.path", "dataset.cache", "env.caveat", "plugins", "sweep.stack"),
    *("dataset.unconfounded", "checkpoint.*", "logger.*"),
)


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


class ModelSettings(Settings):
    """The keys under `model` that hold for all networks."""

    hidden: list[Count]
    history: Annotated[int, Field(ge=1, le=MOST_HISTORY)] = 1
    history_actions: bool = False

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> Self:
        return cls.parse({key: value for key, value in config["model"].items() if key in cls.model_fields}, "model")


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
    """Everything in a config but `algo`, `model` and `mixer`."""

    seed: Annotated[int, Field(ge=0, lt=2**32)]
    device: str
    plugins: list[str]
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


def checked_config(config: Any) -> dict[str, Any]:
    """A stored config without the keys that no longer exist. It must be whole, as far as that shows without plugins."""
    if not isinstance(config, dict):
        raise UserError("It holds no settings.")
    if isinstance(dataset := config.get("dataset"), dict):
        config = config | {"dataset": {key: value for key, value in dataset.items() if key != "reading"}}
    RunSettings.parse({name: config[name] for name in RunSettings.model_fields if name in config})
    for section in ("algo", "model"):
        if not isinstance(config.get(section), dict):
            raise UserError(f"It has no settings under {section}.")
    if not isinstance(config["algo"].get("name"), str):
        raise UserError("algo.name has no value.")
    return dict(config)
