"""How the agents' values combine into the team's."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from fql_trainer.models.backbones import MLP
from fql_trainer.models.settings import NetworkSettings, register_network
from fql_trainer.support.schema import Count


class Mixer(nn.Module):
    """The base of every mixer. `forward(values, state)` maps [..., agents] to the team's value, as [..., 1].

    `values` may have further leading axes, such as one for critics, that `state` [..., size] lacks.

    Args:
        state_size: Width of the global state.
        agents: Number of agents.

    Example:
        >>> import torch
        >>> class MeanMixer(Mixer):
        ...     def forward(self, values, state=None):
        ...         return values.mean(-1, keepdim=True)
        >>> MeanMixer()(torch.tensor([1.0, 3.0]))
        tensor([2.])
    """

    #: Whether each agent keeps its own value, reward and end flags.
    independent = False
    reads_state = False

    def __init__(self, state_size: int = 0, agents: int = 0) -> None:
        super().__init__()
        self.state_size, self.agents = state_size, agents


@register_network("iql", NetworkSettings, kind="mixer")
class IndependentMixer(Mixer):
    """Independent learners (Tan 1993): nothing is mixed, and the result keeps its agent axis.

    Example:
        >>> import torch
        >>> IndependentMixer()(torch.tensor([1.0, 3.0]))
        tensor([1., 3.])
    """

    independent = True

    def forward(self, values: Tensor, state: Tensor | None = None) -> Tensor:
        return values


@register_network("vdn", NetworkSettings, kind="mixer")
class VDNMixer(Mixer):
    """Value decomposition (Sunehag et al. 2017): Q_tot = Σ_i q_i.

    Example:
        >>> import torch
        >>> VDNMixer()(torch.tensor([1.0, 3.0]))
        tensor([4.])
    """

    def forward(self, values: Tensor, state: Tensor | None = None) -> Tensor:
        return values.sum(-1, keepdim=True)


class QMixerSettings(NetworkSettings):
    width: Count
    hidden: list[Count]


@register_network("qmix", QMixerSettings, kind="mixer")
class QMixer(Mixer):
    """QMIX (Rashid et al. 2018), as in PyMARL: Q_tot = ELU(q·W₁ + b₁)·W₂ + b₂, all four made from the state.

    W₁ and W₂ are never negative, so Q_tot rises with every q_i, and each agent's own best action is the team's.

    Args:
        state_size: Width of the global state.
        agents: Number of agents.
        width: Width of the mixing layer.
        hidden: The hidden layers of the networks that make W₁ and W₂. TorchRL's `QMixer` has none.

    Example:
        >>> import torch
        >>> QMixer(state_size=6, agents=3)(torch.zeros(5, 3), torch.zeros(5, 6)).shape
        torch.Size([5, 1])
    """

    reads_state = True

    def __init__(self, state_size: int, agents: int, width: int = 32, hidden: Sequence[int] = (64,)) -> None:
        super().__init__(state_size, agents)
        self.w1 = MLP(state_size, agents * width, hidden, "relu", init="torch")
        self.b1 = MLP(state_size, width, [], "relu", init="torch")
        self.w2 = MLP(state_size, width, hidden, "relu", init="torch")
        self.b2 = MLP(state_size, 1, [width], "relu", init="torch")

    def forward(self, values: Tensor, state: Tensor) -> Tensor:
        if state.shape[-1] != self.state_size:
            raise ValueError(
                f"This QMixer takes a state of size {self.state_size}, not {state.shape[-1]}. A batch without a state "
                "gives it the joined observations: check set_keys(state=…), or build it with that size."
            )
        w1 = self.w1(state).abs().unflatten(-1, (self.agents, -1))
        # Sums, not matrix products, which the learner may round to bfloat16: see `Dense`.
        mixed = F.elu((values[..., None] * w1).sum(-2) + self.b1(state))
        return (mixed * self.w2(state).abs()).sum(-1, keepdim=True) + self.b2(state)
