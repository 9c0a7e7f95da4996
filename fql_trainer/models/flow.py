"""The flow policy: a velocity field that carries noise to actions."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fql_trainer.models.backbones import PAPER_SIZE, make_backbone
from fql_trainer.models.settings import register_network


@register_network("flow")
class FlowPolicy(nn.Module):
    """The velocity field v(s, x, t), and the policy that integrates it from t = 0 to 1.

    Example:
        >>> flow = FlowPolicy(3, 2, hidden=[16, 16])
        >>> action = flow(torch.zeros(5, 3), torch.randn(5, 2), steps=10)
        >>> action.shape, bool(action.abs().max() <= 1)
        (torch.Size([5, 2]), True)
    """

    def __init__(
        self, observation_size: int, action_size: int, hidden: Sequence[int] = PAPER_SIZE, **backbone: Any
    ) -> None:
        super().__init__()
        self.mlp = make_backbone(observation_size + action_size + 1, action_size, hidden, **backbone)

    def velocity(self, observation: Tensor, x: Tensor, time: Tensor) -> Tensor:
        """v(s, x, t), with `time` of shape [..., 1]."""
        return self.mlp(observation, x, time)

    def forward(self, observation: Tensor, noise: Tensor, steps: int = 10) -> Tensor:
        """The action that `steps` Euler steps reach from `noise`, clipped once at the end."""
        return integrate(self, observation, noise, steps).clamp(-1, 1)


def integrate(flow: Any, observation: Any, noise: Tensor, steps: int) -> Tensor:
    """Where that many Euler steps of a flow's `velocity` carry the `noise`."""
    x = noise
    for step in range(steps):
        x = x + flow.velocity(observation, x, torch.full_like(x[..., :1], step / steps)) / steps
    return x
