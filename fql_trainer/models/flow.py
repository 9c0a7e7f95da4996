"""The flow policy: a velocity field that carries noise to actions."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from fql_trainer.models.mlp import MLP, PAPER_SIZE, Activation, Init
from fql_trainer.models.settings import register_network


@register_network("flow")
class FlowPolicy(nn.Module):
    """The velocity field v(s, x, t), and the policy that integrates it from t = 0 to 1.

    Args:
        observation_size: Width of an observation.
        action_size: Width of an action.
        hidden, activation, layer_norm, init: As for `MLP`.

    Example:
        >>> flow = FlowPolicy(3, 2, hidden=[16, 16])
        >>> action = flow(torch.zeros(5, 3), torch.randn(5, 2), steps=10)
        >>> action.shape, bool(action.abs().max() <= 1)
        (torch.Size([5, 2]), True)
    """

    def __init__(
        self,
        observation_size: int,
        action_size: int,
        hidden: Sequence[int] = PAPER_SIZE,
        activation: Activation = "gelu",
        layer_norm: bool = False,
        init: Init = "xavier",
    ) -> None:
        super().__init__()
        self.mlp = MLP(observation_size + action_size + 1, action_size, hidden, activation, layer_norm, init)

    def velocity(self, observation: Tensor, x: Tensor, time: Tensor) -> Tensor:
        """v(s, x, t), with `time` of shape [..., 1]."""
        return self.mlp(observation, x, time)

    def forward(self, observation: Tensor, noise: Tensor, steps: int = 10) -> Tensor:
        """The action that `steps` Euler steps reach from `noise`, clipped once at the end."""
        x = noise
        for step in range(steps):
            x = x + self.velocity(observation, x, torch.full_like(x[..., :1], step / steps)) / steps
        return x.clamp(-1, 1)
