"""The result of an evaluation, and its names among a run's metrics."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np

from fql_trainer.support.plurals import amount

#: The fields of an `Evaluation` that are single numbers.
FIGURES = ("return_mean", "return_std", "episodes", "normalized_score", "success_rate")
INFO = "eval/info/"


@dataclass(frozen=True)
class Evaluation:
    """The result of playing a policy for some episodes.

    Args:
        return_mean: The mean of the undiscounted returns. A team's return is the mean over its agents.
        return_std: Their standard deviation over the episodes.
        episodes: How many were played.
        normalized_score: The return on a scale from 0 to 100 between the task's reference returns, if it has any.
        success_rate: The share of the episodes whose last step reports a success, if the simulator reports that.
        info: The figures that `eval.info` asked for, as `NAME_mean`, `NAME_sum` and `NAME_last`.

    Example:
        >>> print(Evaluation(-130.0, 60.0, 10, None, 0.9))
        return -130.0 ± 60.0 over 10 episodes, success 90%
    """

    return_mean: float
    return_std: float
    episodes: int
    normalized_score: float | None
    success_rate: float | None
    info: dict[str, float] = field(default_factory=dict)

    @classmethod
    def from_metrics(cls, line: Mapping[str, Any]) -> Self:
        """From a line of `metrics.jsonl`, in which a return that was not finite has become null."""
        values: dict[str, Any] = {name: line.get(f"eval/{name}") for name in FIGURES}
        known = {name: value for name, value in line.items() if value is not None}
        values["info"] = {name.removeprefix(INFO): value for name, value in known.items() if name.startswith(INFO)}
        values |= {name: math.nan for name in ("return_mean", "return_std") if values[name] is None}
        return cls(**values)

    def as_json(self) -> dict[str, Any]:
        """What `evaluate --json` prints."""
        return {name: value for name, value in asdict(self).items() if value != {}}

    def __str__(self) -> str:
        parts = [f"return {self.return_mean:,.1f} ± {self.return_std:,.1f} over {amount(self.episodes, 'episode')}"]
        if self.normalized_score is not None:
            parts.append(f"normalised score {self.normalized_score:.1f}")
        if self.success_rate is not None:
            parts.append(f"success {self.success_rate:.0%}")
        return ", ".join([*parts, *(f"{name} {value:.4g}" for name, value in self.info.items())])


def as_metrics(evaluation: Mapping[str, Any]) -> dict[str, float]:
    """An evaluation's JSON under the names of the metrics."""
    figures = {f"eval/{name}": evaluation.get(name) for name in FIGURES}
    figures |= {INFO + name: value for name, value in evaluation.get("info", {}).items()}
    return {name: value for name, value in figures.items() if value is not None}


def average(evaluations: Sequence[Evaluation]) -> Evaluation:
    """Each figure's mean over several evaluations of one run."""

    def mean(name: str) -> float:
        return float(np.mean([getattr(evaluation, name) for evaluation in evaluations]))

    last = evaluations[-1]
    return Evaluation(
        return_mean=mean("return_mean"),
        return_std=mean("return_std"),
        episodes=last.episodes,
        normalized_score=None if last.normalized_score is None else mean("normalized_score"),
        success_rate=None if last.success_rate is None else mean("success_rate"),
        info={
            name: float(np.mean([evaluation.info[name] for evaluation in evaluations if name in evaluation.info]))
            for name in last.info
        },
    )
