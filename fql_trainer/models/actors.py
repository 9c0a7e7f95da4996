"""Policies that act in one pass."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Normal

from fql_trainer.models.backbones import PAPER_SIZE, TORCH_STYLE, make_backbone
from fql_trainer.models.settings import MLPSettings, register_network
from fql_trainer.support.schema import Positive


@register_network("one_step")
class OneStepActor(nn.Module):
    """μ(s, z): from noise straight to an action.

    The output is not clipped, because distillation needs a gradient outside [-1, 1]. Clip it to act.

    Example:
        >>> actor = OneStepActor(3, 2, hidden=[16, 16])
        >>> actor(torch.zeros(5, 3), torch.randn(5, 2)).clamp(-1, 1).shape
        torch.Size([5, 2])
    """

    def __init__(
        self, observation_size: int, action_size: int, hidden: Sequence[int] = PAPER_SIZE, **backbone: Any
    ) -> None:
        super().__init__()
        self.mlp = make_backbone(observation_size + action_size, action_size, hidden, **backbone)

    def forward(self, observation: Tensor, noise: Tensor) -> Tensor:
        return self.mlp(observation, noise)


class DeterministicSettings(MLPSettings):
    tanh: bool
    head_gain: Positive


@register_network("deterministic", DeterministicSettings)
class DeterministicActor(nn.Module):
    """π(s): one action for each observation.

    Args:
        tanh: Whether the output is squashed into [-1, 1]. If not, clip it to act.
        head_gain: A factor on the last layer's first weights.

    Example:
        >>> DeterministicActor(3, 2, hidden=[16, 16])(torch.zeros(5, 3)).shape
        torch.Size([5, 2])
    """

    def __init__(
        self,
        observation_size: int,
        action_size: int,
        hidden: Sequence[int] = PAPER_SIZE,
        tanh: bool = True,
        head_gain: float = 1.0,
        **backbone: Any,
    ) -> None:
        super().__init__()
        self.tanh = tanh
        self.mlp = make_backbone(observation_size, action_size, hidden, **backbone)
        self.mlp.head.weight.data *= head_gain

    def forward(self, observation: Tensor) -> Tensor:
        action = self.mlp(observation)
        return action.tanh() if self.tanh else action


@register_network("gaussian")
class GaussianActor(nn.Module):
    """Normal(tanh f(s), σ), as in d3rlpy's IQL.

    The mean is squashed and the sample is not, so the density has no Jacobian term. σ is the same
    for all observations, and log σ lies between −5 and 2.

    Example:
        >>> normal = GaussianActor(3, 2, hidden=[16, 16])(torch.zeros(5, 3))
        >>> normal.log_prob(torch.zeros(5, 2)).sum(-1).shape
        torch.Size([5])
    """

    def __init__(
        self, observation_size: int, action_size: int, hidden: Sequence[int] = (256, 256), **backbone: Any
    ) -> None:
        super().__init__()
        self.mlp = make_backbone(observation_size, action_size, hidden, **TORCH_STYLE | backbone)
        self.spread = nn.Parameter(torch.zeros(action_size))

    def forward(self, observation: Tensor) -> Normal:
        log_std = -5 + 7 * self.spread.sigmoid()
        return Normal(self.mlp(observation).tanh(), log_std.exp(), validate_args=False)  # validating reads values
