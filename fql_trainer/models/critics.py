"""Action-value networks. Each returns one value per critic, as [critics, *batch]."""

from collections.abc import Sequence

from torch import Tensor, nn

from fql_trainer.models.mlp import MLP, PAPER_SIZE, Activation
from fql_trainer.models.settings import MLPSettings, register_network
from fql_trainer.schema import Count


class CriticSettings(MLPSettings):
    count: Count


@register_network("ensemble", CriticSettings)
class CriticEnsemble(nn.Module):
    """Independently initialised critics Q_j(s, a), computed in one batched product per layer.

    Args:
        observation_size: Width of an observation.
        action_size: Width of an action.
        hidden: Widths of the hidden layers.
        activation: `"gelu"` (the tanh approximation) or `"relu"`.
        layer_norm: Whether LayerNorm follows each activation.
        count: Number of critics.

    Example:
        >>> import torch
        >>> critic = CriticEnsemble(3, 2, hidden=[16, 16], count=4)
        >>> critic(torch.zeros(5, 3), torch.zeros(5, 2)).shape
        torch.Size([4, 5])
    """

    def __init__(
        self,
        observation_size: int,
        action_size: int,
        hidden: Sequence[int] = PAPER_SIZE,
        activation: Activation = "gelu",
        layer_norm: bool = True,
        count: int = 2,
    ) -> None:
        super().__init__()
        self.mlp = MLP(observation_size + action_size, 1, hidden, activation, layer_norm, copies=count)

    def forward(self, observation: Tensor, action: Tensor) -> Tensor:
        return self.mlp(observation, action).squeeze(-1)
