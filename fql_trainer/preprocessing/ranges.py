"""What each column by itself did in the data: how far it ranged, and how long it went without a new reading."""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from fql_trainer.data.column import spans
from fql_trainer.data.dataset import Dataset
from fql_trainer.data.missing import longest_run
from fql_trainer.specs import Category

#: A value is familiar up to this share of its column's range beyond either end of that range.
MARGIN = 0.25
#: A logged value is a glitch if it lies this many ranges beyond all but the outermost thousandth of its column.
GLITCH, OUTERMOST = 3, 0.001
#: A sensor has died once it has been silent this many times as long as ever in the data, and for this many steps.
LONGER, FEWEST_STEPS = 3, 10
#: The quantiles and the silences come from at most this many numbers.
MOST_NUMBERS = 2**21


class Ranges(nn.Module):
    """Clusters describe how columns go together, and miss one odd column among many. This looks at each by itself."""

    #: For the observation and then the action, in the user's units. Familiar values are within `reach` of `centre`.
    centre: Tensor
    reach: Tensor
    #: For the observation: whether a column changes in most steps, so that repeating a value counts as silence too.
    restless: Tensor
    #: How many silent steps in a row are familiar.
    patience: Tensor

    def __init__(self, centre: Tensor, reach: Tensor, restless: Tensor, patience: Tensor) -> None:
        super().__init__()
        for name, value in {"centre": centre, "reach": reach, "restless": restless, "patience": patience}.items():
            self.register_buffer(name, value)

    def forward(self, observation: Tensor, action: Tensor) -> Tensor:
        """How far out the step's most unusual column is. Beyond 1 it is unfamiliar."""
        return ((torch.cat([observation, action], -1) - self.centre).abs() / self.reach).amax(-1)

    @classmethod
    def fitted(cls, dataset: Dataset) -> Self:
        rows = dataset.rows
        low, high = np.hstack(
            [_bounds(values, dataset.index) for values in (rows.observations, dataset.actions.values)]
        )
        centre = (low + high) / 2
        reach = np.maximum((0.5 + MARGIN) * (high - low), 1e-5 * np.abs(centre))
        reach = np.where(high > low, reach, np.maximum(reach, 0.05))
        for at, part in dataset.spec.observation.encoded.items():
            count, start = (part.count, part.start) if isinstance(part, Category) else (2, 0)
            centre[at], reach[at] = start + (count - 1) / 2, count / 2

        count = max(2, MOST_NUMBERS // len(centre))
        observations, within = rows.observations[:count], dataset.has_next_row[:count][:-1]
        repeats = (observations[1:] == observations[:-1]) & within[:, None]
        restless = repeats.sum(0) < within.sum() / 2
        silence = np.array([longest_run(column) for column in (repeats & restless).T])
        patience = np.maximum(FEWEST_STEPS, LONGER * np.maximum(silence, rows.longest_held or 0))
        numbers = (torch.tensor(values, dtype=torch.float32) for values in (centre, reach, restless, patience))
        return cls(*numbers)


def _bounds(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    """[2, columns]: the lowest and the highest value in the rows of `index`, without glitches such as 9999."""
    sample = values[index[:: 1 + len(index) * values.shape[1] * 8 // MOST_NUMBERS]]
    low, high = np.quantile(sample.astype(np.float64), [OUTERMOST, 1 - OUTERMOST], axis=0, method="nearest")
    allowance = np.where(high > low, GLITCH * (high - low), np.inf)
    least, most = low - allowance, high + allowance
    for span in spans(len(index), values.shape[1]):
        part = values[index[span]]
        low = np.minimum(low, part.min(0, where=part >= least, initial=np.inf))
        high = np.maximum(high, part.max(0, where=part <= most, initial=-np.inf))
    return np.stack([low, high])
