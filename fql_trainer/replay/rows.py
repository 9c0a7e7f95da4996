"""Reading a replay buffer's rows."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

#: The entries that `batches.py` lists, by their nested keys.
Stored = Mapping[Any, Tensor]


def shared(array: np.ndarray) -> Tensor:
    """Never a copy, which TensorDict would make of a read-only array that is mapped from disk."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array)


def picked(values: Tensor, numbers: Tensor) -> Tensor:
    """`values[numbers]`. On a CPU this copies whole rows, which is several times faster."""
    return values.index_select(0, numbers.flatten()).view(*numbers.shape, *values.shape[1:])


def sent(values: Tensor, device: torch.device) -> Tensor:
    """`values` on `device`. From pinned memory, a copy to a GPU is only queued, and the host does not wait for it."""
    if values.is_cpu and device.type != "cpu":
        return values.contiguous().pin_memory().to(device, non_blocking=True)
    return values.to(device)
