"""`dataset.relative_actions`: a chunk's targets as offsets from the position at which it was planned."""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from fql_trainer.data.dataset import Dataset
from fql_trainer.specs import TaskSpec


class Offsets(nn.Module):
    """The range of the offsets at each step of a chunk, which is far narrower at the first than at the last.

    Args:
        spec: Its `relative` says which numbers of an action are offsets, and from which of an observation.
        low, high: [steps, action size]. For any other number, they are the action's own bounds.
    """

    low: Tensor
    high: Tensor
    places: Tensor
    is_relative: Tensor

    def __init__(self, spec: TaskSpec, low: Tensor, high: Tensor) -> None:
        super().__init__()
        places = torch.tensor([spec.relative.get(at, -1) for at in range(spec.action.size)])
        self.register_buffer("low", low)
        self.register_buffer("high", high)
        self.register_buffer("places", places.clamp(min=0), persistent=False)
        self.register_buffer("is_relative", places >= 0, persistent=False)

    def origin(self, observation: Tensor) -> Tensor:
        """[..., 1, action size]: what to subtract from each action of a chunk."""
        return torch.where(self.is_relative, observation.index_select(-1, self.places), 0.0)[..., None, :]

    @classmethod
    def fitted(cls, dataset: Dataset, spec: TaskSpec, steps: int) -> Self:
        low, high = (np.tile(bound, (steps, 1)).astype(np.float32) for bound in spec.action.bounds)
        rows, acted = dataset.index, list(spec.relative)
        origins = dataset.rows.observations[..., list(spec.relative.values())][rows]
        for step in range(steps):
            offsets = (dataset.actions.values[rows][..., acted] - origins).reshape(-1, len(acted))
            low[step, acted], high[step, acted] = np.nanmin(offsets, 0), np.nanmax(offsets, 0)
            rows = rows + ~dataset.last[rows]  # at an episode's end, a chunk repeats the last action
        return cls(spec, torch.from_numpy(low), torch.from_numpy(high))
