"""Drawing transitions from the datasets of a mixture in given shares. No row is copied for that."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from fql_trainer.data.dataset import Dataset


class Weights:
    """The datasets' transitions are numbered one after another.

    Example:
        >>> numbers = Weights(np.array([10, 990]), np.array([0.5, 0.5]), torch.device("cpu")).redrawn(
        ...     torch.zeros(100_000, dtype=torch.long), torch.Generator().manual_seed(0)
        ... )
        >>> round(float((numbers < 10).float().mean()), 2)
        0.5
    """

    def __init__(self, counts: np.ndarray, shares: np.ndarray, device: torch.device) -> None:
        counts, shares = counts[counts > 0], shares[counts > 0]
        self._total = int(counts.sum())
        self._counts, self._starts, self._edges = (
            torch.tensor(values, device=device) for values in (counts, counts.cumsum() - counts, shares.cumsum()[:-1])
        )

    @classmethod
    def of(cls, dataset: Dataset, device: torch.device) -> Self | None:
        """None if every transition is as likely as any other."""
        return cls(dataset.transitions_by_member, dataset.batch_shares, device) if dataset.weights else None

    def redrawn(self, numbers: Tensor, generator: torch.Generator) -> Tensor:
        """From uniform `numbers`. Those beyond the mixture's, as an online run's own transitions have, stay."""
        chance = torch.rand(numbers.shape, generator=generator, dtype=torch.float64, device=numbers.device)
        dataset = torch.bucketize(chance, self._edges, right=True)
        within = torch.randint(2**62, numbers.shape, generator=generator, device=numbers.device) % self._counts[dataset]
        return torch.where(numbers < self._total, self._starts[dataset] + within, numbers)
