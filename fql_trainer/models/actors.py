"""Policies that act in one pass."""

from collections.abc import Sequence

from torch import Tensor, nn

from fql_trainer.models.mlp import MLP, PAPER_SIZE, Activation
from fql_trainer.models.settings import register_network


@register_network("one_step")
class OneStepActor(nn.Module):
    """μ(s, z): from noise straight to an action.

    The output is not clipped, because distillation needs a gradient outside [-1, 1]. Clip it to act.

    Args:
        observation_size: Width of an observation.
        action_size: Width of an action, and of the noise.
        hidden: Widths of the hidden layers.
        activation: `"gelu"` (the tanh approximation) or `"relu"`.
        layer_norm: Whether LayerNorm follows each activation.

    Example:
        >>> import torch
        >>> actor = OneStepActor(3, 2, hidden=[16, 16])
        >>> actor(torch.zeros(5, 3), torch.randn(5, 2)).clamp(-1, 1).shape
        torch.Size([5, 2])
    """

    def __init__(
        self,
        observation_size: int,
        action_size: int,
        hidden: Sequence[int] = PAPER_SIZE,
        activation: Activation = "gelu",
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        self.mlp = MLP(observation_size + action_size, action_size, hidden, activation, layer_norm)

    def forward(self, observation: Tensor, noise: Tensor) -> Tensor:
        return self.mlp(observation, noise)
