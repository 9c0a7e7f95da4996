"""Turning a step's results into a dynamics network's targets, and its predictions back into results."""

import numpy as np
import torch
from torch import Tensor

from fql_trainer.algorithms.dynamics import Prediction
from fql_trainer.data.dataset import Dataset
from fql_trainer.ope.learned.columns import Columns

#: A column with no more values than this is predicted as one of them, as every category is.
FEW_VALUES = 8
#: How far a prediction may lie beyond the logged range, as a share of that range.
BEYOND = 0.5


class Targets:
    """A target is a predicted observation or an outcome, in the order of `Columns.names`.

    The networks predict an observation's change and an outcome's value, both standardised.

    Attributes:
        values: [transitions, numbers + choices], as `DynamicsLoss` takes them.
        numbers, choices: The targets of each kind.
        classes: [choices, classes]: the values that each choice may take, padded with NaN.
    """

    def __init__(self, dataset: Dataset, columns: Columns) -> None:
        logged, rows, self._predicted = columns.logged, dataset.rows, columns.predicted
        before, after = logged.observation[:, self._predicted], logged.next_observation[:, self._predicted]
        after = np.concatenate([after, logged.outcomes], 1)
        categories = np.isin(self._predicted, list(dataset.spec.observation.encoded)).tolist()
        categories += [False] * logged.outcomes.shape[1]
        found = [_few_values(column, category) for column, category in zip(after.T, categories, strict=True)]
        self.numbers = np.flatnonzero([values is None for values in found])
        self.choices = np.flatnonzero([values is not None for values in found])
        few = [values for values in found if values is not None]
        self.classes = torch.full((len(few), max(map(len, few))), torch.nan)
        for row, values in zip(self.classes, few, strict=True):
            row[: len(values)] = torch.from_numpy(values)

        changes = after - np.pad(before, [(0, 0), (0, logged.outcomes.shape[1])])
        changes[:, self.choices] = np.stack(
            [np.searchsorted(values, after[:, at]) for at, values in zip(self.choices, few, strict=True)], 1
        )
        # A termination may have no next observation.
        changes[~(dataset.has_next_row | rows.stores_next)[dataset.index], : len(self._predicted)] = np.nan
        numbers = changes[:, self.numbers]
        known = np.ma.masked_invalid(numbers)
        mean, deviation = (moment.filled(0) for moment in (known.mean(0, np.float64), known.std(0, np.float64)))
        deviation = np.maximum(deviation, 1e-6 * np.abs(after[:, self.numbers]).max(0, initial=1e-6))
        self.values = torch.from_numpy(np.hstack([(numbers - mean) / deviation, changes[:, self.choices]])).float()
        self._mean, self._deviation = torch.from_numpy(mean).float(), torch.from_numpy(deviation).float()
        outcomes = (self.numbers - len(self._predicted)).tolist()
        self._noisy = torch.tensor([number < 0 or columns.needs_noise(number) for number in outcomes], dtype=torch.bool)
        low, high = after.min(0), after.max(0)
        room = BEYOND * (high - low)
        outcome = np.arange(len(low)) >= len(self._predicted)  # such as an energy, which never changes its sign
        self._low = torch.from_numpy(np.where(outcome & (low >= 0), np.maximum(low - room, 0), low - room))
        self._high = torch.from_numpy(np.where(outcome & (high <= 0), np.minimum(high + room, 0), high + room))

    @property
    def noise_size(self) -> int:
        return len(self.numbers) + len(self.choices)

    def chances(self, logits: Tensor) -> Tensor:
        return logits.masked_fill(self.classes.isnan(), -torch.inf).softmax(-1)

    def sample(self, prediction: Prediction, observation: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The predicted part of the next observation, and the outcomes. `noise` is standard normal.

        A numeric outcome takes its mean where that will do, since cutting its noise at a bound would bias it.
        """
        count = len(self._predicted)
        normal, other = noise.split([len(self.numbers), len(self.choices)], -1)
        scaled = prediction.mean + (prediction.log_variance / 2).exp() * normal * self._noisy
        after = scaled.new_zeros(*scaled.shape[:-1], self.noise_size)
        after[..., :count] = observation[:, self._predicted]
        after[..., self.numbers] += self._mean + self._deviation * scaled
        below = self.chances(prediction.logits).cumsum(-1) < torch.special.ndtr(other)[..., None].clamp(max=1 - 1e-5)
        after[..., self.choices] = self.classes[torch.arange(len(self.classes)), below.sum(-1)]
        after = after.clamp(self._low, self._high)
        return after[..., :count], after[..., count:]


def _few_values(column: np.ndarray, category: bool) -> np.ndarray | None:
    if not category and len(np.unique(column[:: max(1, len(column) // 100)])) > FEW_VALUES:
        return None
    values = np.unique(column)
    return values if category or len(values) <= FEW_VALUES else None
