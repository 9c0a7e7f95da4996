"""`summary.json`: its fields, and how each is worked out. A field that an earlier release lacked has a default."""

import dataclasses
import re
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import BaseModel, ConfigDict

from fql_trainer.data.origins import IN_MEMORY, DataOrigin
from fql_trainer.envs.settings import SimulatorSpec
from fql_trainer.evaluation.figures import Evaluation, average
from fql_trainer.runs.metrics import RATE, Line, strict_json
from fql_trainer.runs.settings import RunSettings

if TYPE_CHECKING:  # reading a summary does not wait for torch
    from fql_trainer.data.task import Task
    from fql_trainer.learner.acceleration import Acceleration

SUMMARY_FORMAT = 1

Status = Literal["running", "finished", "interrupted", "diverged"]


class _Part(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False, extra="allow")

    def as_json(self) -> dict[str, Any]:
        """Without the fields that were never set."""
        return strict_json({name: _plain(value) for name, value in self if name in self.model_fields_set})


def _plain(value: Any) -> Any:
    if isinstance(value, _Part):
        return value.as_json()
    return value.model_dump() if isinstance(value, SimulatorSpec) else value


class HeldOut(_Part):
    episodes: int
    transitions: int


class DataSummary(_Part):
    name: str
    origin: DataOrigin | None = None
    fingerprint: str
    episodes: int
    transitions: int
    terminations: int
    observation_size: int
    action_size: int
    discrete: bool
    agents: int
    mean_return: float | None
    warnings: list[str]
    validation: HeldOut | None = None
    #: Of a mixture, the figures of each dataset in it.
    datasets: list[dict[str, Any]] = []
    tasks: list[str] = []

    @classmethod
    def of(cls, task: "Task") -> Self:
        dataset, spec = task.dataset, task.dataset.spec
        summary = cls(
            name=dataset.name,
            origin=task.origin,
            fingerprint=dataset.fingerprint,
            episodes=len(dataset.returns),
            transitions=len(dataset),
            terminations=dataset.terminations,
            observation_size=spec.observation.size,
            action_size=spec.action.size,
            discrete=spec.action.discrete,
            agents=spec.agents,
            mean_return=strict_json(float(dataset.returns.mean())) if dataset.rows.reward_origin else None,
            warnings=dataset.warnings,
        )
        if dataset.members:
            summary.datasets = task.members()
        if spec.tasks:
            summary.tasks = list(spec.tasks.names)
        if task.validation:
            summary.validation = HeldOut(episodes=len(task.validation.returns), transitions=len(task.validation))
        return summary

    def comes_from(self, origin: Literal["memory", "recorded"]) -> bool:
        """Earlier releases stored no origin, but the names that they gave to data tell these two."""
        names = {"memory": re.escape(IN_MEMORY), "recorded": r"fql_trainer/.+-recorded-[0-9a-f]{6}-v0"}
        return self.origin == origin if self.origin else re.fullmatch(names[origin], self.name) is not None


class EvaluationSummary(_Part):
    """As `Evaluation`, with None for a figure that was not finite."""

    return_mean: float | None
    return_std: float | None
    episodes: int
    normalized_score: float | None
    success_rate: float | None
    info: dict[str, float | None] = {}


class AccelerationSummary(_Part):
    """As the learner's `Acceleration`."""

    compile: bool
    cuda_graph: bool
    streams: bool
    precision: Literal["float32", "bfloat16"]
    traced: bool = True
    tuned_products: bool = False

    @classmethod
    def of(cls, acceleration: "Acceleration") -> Self:
        return cls(**dataclasses.asdict(acceleration))


class Summary(_Part):
    format: int
    status: Status
    step: int
    seed: int
    updates_per_second: float
    device: str
    #: What made the last updates.
    hardware: str | None = None
    stacked_runs: int = 1
    #: The same for runs that began in one stack.
    stack_id: str | None = None
    acceleration: AccelerationSummary
    dataset: DataSummary
    #: Of the data's files, or None for data in memory.
    files_digest: str | None = None
    #: Tells an environment that was passed as `env=` from another.
    simulator_probe: list[float] | None = None
    #: Whether the batches say which actions are legal.
    masked: bool = False
    simulator: SimulatorSpec | None
    #: The simulator's.
    time_limit: int | None = None
    #: The mean of the last `eval.average_last` evaluations.
    eval: EvaluationSummary | None
    wandb_id: str | None = None
    #: What `eval` was when the run went online.
    offline_eval: EvaluationSummary | None = None
    #: What stopped the run, unless that was a signal.
    error: str | None = None
    #: Whether a callback ended it.
    stopped_early: bool = False
    #: The last step that is known to be in W&B's files.
    wandb_step: int = 0

    @classmethod
    def at_start(
        cls,
        task: "Task",
        seed: int,
        *,
        device: str,
        hardware: str,
        runs: int,
        stack_id: str,
        acceleration: "Acceleration",
        masked: bool,
    ) -> Self:
        return cls(
            format=SUMMARY_FORMAT,
            status="running",
            step=0,
            seed=seed,
            updates_per_second=0.0,
            device=device,
            hardware=hardware,
            stacked_runs=runs,
            stack_id=stack_id,
            acceleration=AccelerationSummary.of(acceleration),
            dataset=DataSummary.of(task),
            files_digest=task.dataset.files_digest,
            simulator_probe=task.probe,
            masked=masked,
            simulator=task.simulator,
            time_limit=task.time_limit,
            eval=None,
        )


class Tally:
    """Keeps a summary's figures up to date with the lines of metrics. A resumed run replays its earlier lines."""

    def __init__(self, summary: Summary, settings: RunSettings) -> None:
        self._summary, self._settings = summary, settings
        self._evaluations: list[Evaluation] = []
        self._timed_steps, self._seconds = 0, 0.0

    def add_training(self, line: Line) -> None:
        summary = self._summary
        if rate := line.get(RATE):
            steps = line["step"] - summary.step
            self._timed_steps, self._seconds = self._timed_steps + steps, self._seconds + steps / rate
            summary.updates_per_second = self._timed_steps / self._seconds if self._seconds else 0.0
        summary.step = line["step"]

    def add_evaluation(self, line: Line) -> None:
        summary, trainer = self._summary, self._settings.trainer
        if line.get("eval/episodes"):
            self._evaluations.append(Evaluation.from_metrics(line))
            mean = average(self._evaluations[-self._settings.eval.average_last :])
            summary.eval = EvaluationSummary.model_construct(**strict_json(mean.as_json()))
            if line["step"] == trainer.steps < trainer.last_step:
                summary.offline_eval = summary.eval
