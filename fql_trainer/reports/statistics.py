"""Summaries of many runs, with bootstrap intervals (Agarwal et al. 2021, arXiv 2108.13264)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

#: As rliable has them: for a single figure, and for a profile or a probability of improvement.
RESAMPLES, FEWER_RESAMPLES = 50_000, 2_000

#: For each task, the scores of its runs.
Tasks = Sequence[Sequence[float] | np.ndarray]


class Interval(NamedTuple):
    value: float
    #: None if some task has a single run, which tells nothing of the spread.
    low: float | None
    high: float | None

    def text(self, style: str) -> str:
        return f"{self.value:{style}}" + ("" if self.low is None else f" ({self.low:{style}} to {self.high:{style}})")


def iqm(tasks: Tasks) -> Interval:
    """Of all runs' scores. The 95% interval resamples the runs within each task, and keeps the tasks fixed.

    >>> iqm([[0.0, 1.0], [3.0, 100.0]])
    Interval(value=2.0, low=1.5, high=50.5)
    """
    samples = [np.asarray(task, float) for task in tasks]
    value = float(_middle_mean(np.concatenate(samples)))
    if min(map(len, samples)) < 2:
        return Interval(value, None, None)
    rng = np.random.default_rng(0)
    resampled = [sample[rng.integers(len(sample), size=(RESAMPLES, len(sample)))] for sample in samples]
    return Interval(value, *np.percentile(_middle_mean(np.concatenate(resampled, -1)), [2.5, 97.5]).tolist())


def performance_profile(tasks: Tasks, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The share of the runs above each threshold, with its pointwise 95% band. Every task counts the same.

    >>> performance_profile([[0.0, 1.0], [3.0]], np.array([0.0, 1.0, 3.0]))[0].tolist()
    [0.75, 0.5, 0.0]
    """
    rng, above = np.random.default_rng(0), [np.asarray(task)[:, None] > thresholds for task in tasks]
    resampled = np.mean([_weights(len(runs), rng) @ runs for runs in above], 0)
    low, high = np.percentile(resampled, [2.5, 97.5], 0)
    return np.mean([runs.mean(0) for runs in above], 0), low, high


def probability_of_improvement(first: Tasks, second: Tasks) -> Interval:
    """That a run of the `first` method beats one of the `second` on the same task. A tie counts half.

    >>> probability_of_improvement([[2.0], [1.0]], [[0.0, 1.0], [1.0, 5.0]])
    Interval(value=0.625, low=None, high=None)
    """
    wins = [(1 + np.sign(np.subtract.outer(own, other))) / 2 for own, other in zip(first, second, strict=True)]
    value, rng = float(np.mean([task.mean() for task in wins])), np.random.default_rng(0)
    if min(size for task in wins for size in task.shape) < 2:
        return Interval(value, None, None)
    resampled = [(_weights(len(task), rng) @ task * _weights(task.shape[1], rng)).sum(1) for task in wins]
    return Interval(value, *np.percentile(np.mean(resampled, 0), [2.5, 97.5]).tolist())


def _weights(runs: int, rng: np.random.Generator) -> np.ndarray:
    """[resamples, runs]: each run's share of a bootstrap resample."""
    return rng.multinomial(runs, np.full(runs, 1 / runs), FEWER_RESAMPLES) / runs


def _middle_mean(scores: np.ndarray) -> np.ndarray:
    """SciPy's `trim_mean` along the last axis. Importing that would take a quarter of a report's time."""
    dropped = scores.shape[-1] // 4
    return np.sort(scores)[..., dropped : scores.shape[-1] - dropped].mean(-1)


def style_for(values: Sequence[float]) -> str:
    """One number format that suits all of them.

    >>> style_for([-1234.5, 3.0]), style_for([0.5])
    (',.1f', '.3f')
    """
    largest = max(map(abs, values))
    return ",.1f" if largest >= 100 else ".2f" if largest >= 10 else ".3f" if largest >= 0.1 else ".3g"
