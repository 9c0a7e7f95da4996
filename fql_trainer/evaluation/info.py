"""From the numbers in a simulator's `info` to an evaluation's figures. NaN stands for a number that was not there."""

from collections.abc import Sequence
from typing import Any

import numpy as np

#: The ways in which an episode's steps become one figure.
KINDS = ("mean", "sum", "last")


class InfoTally:
    """Adds up episodes that are played side by side. A step that does not report a number does not count for it."""

    def __init__(self) -> None:
        self._sums: Any = 0.0
        self._counts: Any = 0
        self._last: Any = np.nan

    def add(self, numbers: np.ndarray, running: np.ndarray) -> None:
        """`numbers` are [episodes, names]."""
        counted = running[:, None] & np.isfinite(numbers)
        self._sums, self._counts = self._sums + np.where(counted, numbers, 0), self._counts + counted
        self._last = np.where(counted, numbers, self._last)

    def by_episode(self) -> np.ndarray:
        """As [episodes, names, kinds]."""
        means = self._sums / np.where(self._counts, self._counts, np.nan)
        return np.stack([means, self._sums, self._last], -1)


def info_figures(names: Sequence[str], by_episode: np.ndarray) -> dict[str, float]:
    """The means over the episodes. One that never reports a number has the sum 0, and is left out of the others."""
    return {
        f"{name}_{kind}": float(np.nanmean(values))
        for name, by_kind in zip(names, np.moveaxis(by_episode, 0, -1), strict=True)
        if np.isfinite(by_kind[0]).any()
        for kind, values in zip(KINDS, by_kind, strict=True)
    }
