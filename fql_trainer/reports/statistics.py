"""The interquartile mean and its interval (Agarwal et al. 2021, arXiv 2108.13264)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

RESAMPLES = 50_000


class Interval(NamedTuple):
    value: float
    #: None if some task has a single run, which tells nothing of the spread.
    low: float | None
    high: float | None

    def text(self, style: str) -> str:
        return f"{self.value:{style}}" + ("" if self.low is None else f" ({self.low:{style}} to {self.high:{style}})")


def iqm(tasks: Sequence[Sequence[float]]) -> Interval:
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
