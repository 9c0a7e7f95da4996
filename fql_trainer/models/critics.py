"""Value networks. A critic returns one value for each of its members, as [critics, *batch]."""

from collections.abc import Sequence

from torch import Tensor, nn

from fql_trainer.models.mlp import MLP, PAPER_SIZE, Activation, Init
from fql_trainer.models.settings import MLPSettings, register_network
from fql_trainer.support.schema import Count


class CriticSettings(MLPSettings):
    count: Count


@register_network("ensemble", CriticSettings, kind="critic")
class CriticEnsemble(nn.Module):
    """Independently initialised critics Q_j(s, a), computed in one batched product per layer.

    Args:
        observation_size: Width of an observation.
        action_size: Width of an action.
        hidden, activation, layer_norm, init: As for `MLP`.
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
        activation: Activation = "gelu",
        layer_norm: bool = True,
        count: int = 2,
        init: Init = "xavier",
    ) -> None:
        super().__init__()
        self.mlp = MLP(
            observation_size + action_size, 1, hidden, activation, layer_norm, init, count, self.shared_trunk
        )

    def forward(self, observation: Tensor, action: Tensor) -> Tensor:
        return self.mlp(observation, action).squeeze(-1)


@register_network("shared_trunk", CriticSettings, kind="critic")
class SharedTrunkCritic(CriticEnsemble):
    """One trunk h(s, a), and a linear head for each critic: Q_j = w_j·h + c_j.

    It costs as much as one critic. Its heads disagree less than independent critics do, which weakens their minimum.

    Args:
        observation_size, action_size, hidden, activation, layer_norm, count, init: As for `CriticEnsemble`.

    Example:
        >>> import torch
        >>> SharedTrunkCritic(3, 2, hidden=[16, 16], count=4)(torch.zeros(5, 3), torch.zeros(5, 2)).shape
        torch.Size([4, 5])
    """

    shared_trunk = True


@register_network("value")
class ValueNetwork(nn.Module):
    """V(s), of shape [*batch].

    Args:
        observation_size: Width of an observation.
        action_size: Unused; every network is built from both sizes.
        hidden, activation, layer_norm, init: As for `MLP`.

    Example:
        >>> import torch
        >>> ValueNetwork(3, hidden=[16, 16])(torch.zeros(5, 3)).shape
        torch.Size([5])
    """

    def __init__(
        self,
        observation_size: int,
        action_size: int = 0,
        hidden: Sequence[int] = PAPER_SIZE,
        activation: Activation = "gelu",
        layer_norm: bool = True,
        init: Init = "xavier",
    ) -> None:
        super().__init__()
        self.mlp = MLP(observation_size, 1, hidden, activation, layer_norm, init)

    def forward(self, observation: Tensor) -> Tensor:
        return self.mlp(observation).squeeze(-1)
