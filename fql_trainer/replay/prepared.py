"""Small datasets whose transitions are gathered and scaled once, and not each time that they are drawn."""

import torch
from tensordict import TensorDict
from torch import Tensor

from fql_trainer.replay.rows import picked
from fql_trainer.replay.sampler import Source
from fql_trainer.replay.windows import BatchSpec

#: Gathering takes several times their size for a moment.
TRANSITIONS_AT_ONCE = 16_384


class Prepared:
    """It reads like `source`, which must not change, but only with the given `spec`."""

    def __init__(self, source: Source, spec: BatchSpec) -> None:
        self.spec, self.device, self.grows, self.weights = source.spec, source.device, False, source.weights
        parts = torch.arange(len(source), device=source.device).split(TRANSITIONS_AT_ONCE)
        self._transitions: TensorDict = torch.cat([source.read(numbers, spec) for numbers in parts])

    def __len__(self) -> int:
        return len(self._transitions)

    def read(self, numbers: Tensor, spec: BatchSpec) -> TensorDict:
        entries = {key: picked(values, numbers) for key, values in self._transitions.items(True, True)}
        return TensorDict(entries, numbers.shape)
