"""The episodes of a learned simulator: the logged ones, with a long log cut into stretches."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from fql_trainer.data.dataset import Dataset
from fql_trainer.data.rows import of_the_team

#: Longer episodes are cut, into about `ENOUGH` stretches in all, of no fewer steps than `SHORTEST`.
LONGEST, ENOUGH, SHORTEST = 1_000, 50, 100
HELD_OUT = 0.1


@dataclass(frozen=True)
class Stretches:
    """Runs of consecutive transitions, in a fixed random order. Each field has one value for each stretch."""

    #: The number of its first transition.
    first: np.ndarray
    length: np.ndarray
    #: For how many steps a policy plays from there. One that avoids a logged termination may go on beyond it.
    horizon: np.ndarray

    @classmethod
    def of(cls, dataset: Dataset, longest: int | None = None) -> Self:
        ends = np.flatnonzero(dataset.last[dataset.index]) + 1
        lengths = np.diff(ends, prepend=0)
        if longest is None and lengths.max() > LONGEST:
            longest = int(np.clip(len(dataset) // ENOUGH, SHORTEST, LONGEST))
        longest = min(longest or LONGEST, int(lengths.max()))
        first = np.concatenate(
            [
                np.linspace(end - length, end, math.ceil(length / longest), endpoint=False).astype(int)
                for end, length in zip(ends, lengths, strict=True)
            ]
        )
        length = np.diff(first, append=len(dataset))
        order = np.random.default_rng(0).permutation(len(first))
        return cls(first, length, np.where(terminations(dataset)[first + length - 1], longest, length))[order]

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, which: slice | np.ndarray) -> Self:
        return type(self)(self.first[which], self.length[which], self.horizon[which])

    def held_out(self) -> Self:
        """Those that the model is not trained on. Data of a single stretch has its last part held out."""
        return (
            self.cut(math.ceil(self.length[0] / 10))[-1:] if len(self) == 1 else self[: math.ceil(HELD_OUT * len(self))]
        )

    def cut(self, longest: int) -> Self:
        """Pieces of at most that many logged steps."""
        owner = np.repeat(np.arange(len(self)), -(-self.length // longest))
        done = (np.arange(len(owner)) - np.searchsorted(owner, owner)) * longest
        length = np.minimum(self.length[owner] - done, longest)
        return type(self)(self.first[owner] + done, length, length)

    def numbers(self) -> np.ndarray:
        """Of all their transitions."""
        return self.cut(1).first

    def sums(self, values: np.ndarray) -> np.ndarray:
        """For each stretch, the sum of `values`, which has one for each transition."""
        running = np.concatenate([[0], np.cumsum(values, dtype=np.float64)])
        return running[self.first + self.length] - running[self.first]


def terminations(dataset: Dataset) -> np.ndarray:
    """For each transition, whether it ends its episode by terminating."""
    return (of_the_team(dataset.episodes.terminated) & dataset.last)[dataset.index]
