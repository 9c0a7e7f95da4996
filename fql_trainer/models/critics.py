"""Value networks. A critic returns one value for each of its members, as [critics, *batch]."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from fql_trainer.models.backbones import PAPER_SIZE, make_backbone
from fql_trainer.models.settings import MLPSettings, register_network
from fql_trainer.support.schema import Count


class CriticSettings(MLPSettings):
    count: Count


@register_network("ensemble", CriticSettings, kind="critic")
class CriticEnsemble(nn.Module):
    """Independently initialised critics Q_j(s, a), computed in one batched product per layer.

    Args:
        count: Number of critics.

    Example:
        >>> import torch
        >>> critic = CriticEnsemble(3, 2, hidden=[16, 16], count=4)
        >>> critic(torch.zeros(5, 3), torch.zeros(5, 2)).shape
        torch.Size([4, 5])
    """

    shared_trunk = False

    def __init__(
        self,
        observation_size: int,
        action_size: int,
        hidden: Sequence[int] = PAPER_SIZE,
        count: int = 2,
        **backbone: Any,
    ) -> None:
        super().__init__()
        copies = {"copies": count, "shared_trunk": self.shared_trunk}
        self.mlp = make_backbone(observation_size + action_size, 1, hidden, **{"layer_norm": True} | backbone | copies)

    def forward(self, observation: Tensor, action: Tensor) -> Tensor:
        return self.mlp(observation, action).squeeze(-1)


@register_network("shared_trunk", CriticSettings, kind="critic")
class SharedTrunkCritic(CriticEnsemble):
    """One trunk h(s, a), and a linear head for each critic: Q_j = w_j·h + c_j.

    It costs as much as one critic. Its heads disagree less than independent critics do, which weakens their minimum.

    Example:
        >>> import torch
        >>> SharedTrunkCritic(3, 2, hidden=[16, 16], count=4)(torch.zeros(5, 3), torch.zeros(5, 2)).shape
        torch.Size([4, 5])
    """

    shared_trunk = True


@register_network("value")
class ValueNetwork(nn.Module):
    """V(s), of shape [*batch].

    Example:
        >>> import torch
        >>> ValueNetwork(3, hidden=[16, 16])(torch.zeros(5, 3)).shape
        torch.Size([5])
    """

    def __init__(
        self, observation_size: int, action_size: int = 0, hidden: Sequence[int] = PAPER_SIZE, **backbone: Any
    ) -> None:
        super().__init__()
        self.mlp = make_backbone(observation_size, 1, hidden, **{"layer_norm": True} | backbone)

    def forward(self, observation: Tensor) -> Tensor:
        return self.mlp(observation).squeeze(-1)
