"""The map between the user's units and the networks'."""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from fql_trainer.data.dataset import Dataset
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.errors import UserError


class Scaling(nn.Module):
    """Standardised observations, actions in [-1, 1], and rewards times a scale plus a shift."""

    observation_mean: Tensor
    observation_std: Tensor
    action_low: Tensor
    action_high: Tensor
    reward_scale: Tensor
    reward_shift: Tensor
    #: Whether the data never terminates, so that every value is a sum over endless steps.
    endless: Tensor

    def __init__(self, observation_size: int, action_size: int) -> None:
        super().__init__()
        self.observation_size, self.action_size = observation_size, action_size
        self.register_buffer("observation_mean", torch.zeros(observation_size))
        self.register_buffer("observation_std", torch.ones(observation_size))
        self.register_buffer("action_low", -torch.ones(action_size))
        self.register_buffer("action_high", torch.ones(action_size))
        self.register_buffer("reward_scale", torch.ones(()))
        self.register_buffer("reward_shift", torch.zeros(()))
        self.register_buffer("endless", torch.tensor(False))

    @classmethod
    def fit(cls, dataset: Dataset, settings: DatasetSettings) -> Self:
        scaling = cls(dataset.observation_size, dataset.action_size)
        if settings.normalize:
            mean, std = dataset.observations.mean(0, np.float64), dataset.observations.std(0, np.float64)
            # A column that varies by no more than its rounding is constant, and must not be blown up.
            constant = std <= np.maximum(np.finfo(np.float32).eps * np.abs(mean), 1e-12)
            scaling.observation_mean.copy_(torch.tensor(mean))
            scaling.observation_std.copy_(torch.tensor(np.where(constant, np.maximum(1, 1e-5 * np.abs(mean)), std)))
        scaling.action_low.copy_(torch.tensor(dataset.action_low))
        scaling.action_high.copy_(torch.tensor(dataset.action_high))
        scaling.reward_scale.fill_(reward_scale(dataset, settings))
        scaling.reward_shift.fill_(settings.reward_shift)
        scaling.endless.fill_(not dataset.terminated.any())
        return scaling

    def observation_in(self, observation: Tensor) -> Tensor:
        return (observation - self.observation_mean) / self.observation_std

    def action_in(self, action: Tensor) -> Tensor:
        centre, reach = self._action_range()
        return (action - centre) / torch.where(reach > 0, reach, 1)

    def action_out(self, action: Tensor) -> Tensor:
        centre, reach = self._action_range()
        return (centre + reach * action).clamp(self.action_low, self.action_high)  # rounding may overshoot

    def reward_in(self, reward: Tensor) -> Tensor:
        return self.reward_scale * reward + self.reward_shift

    def value_out(self, value: Tensor, discount: float) -> Tensor:
        """A value in the user's reward units.

        Where episodes terminate, a shift rewards or punishes their length. It is then part of the
        task, and stays in the value.
        """
        steps = self.endless / (1 - discount) if discount < 1 else 0
        return (value - steps * self.reward_shift) / self.reward_scale

    def _action_range(self) -> tuple[Tensor, Tensor]:
        return (self.action_high + self.action_low) / 2, (self.action_high - self.action_low) / 2


def reward_scale(dataset: Dataset, settings: DatasetSettings) -> float:
    if settings.reward_scale != "return_range":
        return settings.reward_scale
    # IQL's locomotion recipe sets the best and the worst episode 1000 apart.
    spread = float(np.ptp(dataset.returns))
    if spread <= 1e-6 * np.abs(dataset.returns).max():
        raise UserError(
            f"dataset.reward_scale=return_range needs episodes with different returns, but all of {dataset.name}'s "
            f"are {dataset.returns[0]:g}. Give a number, such as dataset.reward_scale=1."
        )
    return 1000 / spread
