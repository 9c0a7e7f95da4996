"""Networks with one value for each discrete action."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fql_trainer.models.backbones import ACTIVATIONS, TORCH_STYLE, Dense, make_backbone
from fql_trainer.models.settings import register_network
from fql_trainer.support.errors import UserError


@register_network("q_network")
class QNetwork(nn.Module):
    """Q(s, ·), of shape [*batch, choices].

    Example:
        >>> QNetwork(3, 4)(torch.zeros(5, 3)).shape
        torch.Size([5, 4])
    """

    def __init__(
        self, observation_size: int, action_size: int, hidden: Sequence[int] = (64, 64), **backbone: Any
    ) -> None:
        super().__init__()
        self.mlp = make_backbone(observation_size, action_size, hidden, **TORCH_STYLE | backbone)
        self.mlp.head.exact = True

    def forward(self, observation: Tensor) -> Tensor:
        return self.mlp(observation)


@register_network("recurrent", kind="q_network")
class RecurrentQNetwork(nn.Module):
    """A `QNetwork` whose last hidden layer is a GRU cell. It takes one step at a time, and starts from zeros.

    Args:
        hidden: Widths of the hidden layers; the last is `hidden_size`, that of the memory.

    Example:
        >>> network = RecurrentQNetwork(3, 4, hidden=[16, 8])
        >>> values, hidden = network(torch.zeros(5, 3), torch.zeros(5, network.hidden_size))
        >>> values.shape, hidden.shape
        (torch.Size([5, 4]), torch.Size([5, 8]))
    """

    def __init__(
        self, observation_size: int, action_size: int, hidden: Sequence[int] = (64, 64), **backbone: Any
    ) -> None:
        super().__init__()
        if not hidden:
            raise UserError("A recurrent network needs a hidden layer for its memory. Set model.hidden=[64,64].")
        *before, self.hidden_size = hidden
        backbone = TORCH_STYLE | backbone
        self.activation, init = ACTIVATIONS[backbone["activation"]], backbone["init"]
        # The cell of `nn.GRUCell`, written out because that one cannot be vmapped.
        self.from_input = make_backbone(observation_size, 3 * self.hidden_size, before, **backbone)
        self.from_hidden = Dense(self.hidden_size, 3 * self.hidden_size, None, init)
        self.head = Dense(self.hidden_size, action_size, None, init)
        self.head.exact = True

    def forward(self, observation: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Q(s, ·), and the memory with this observation in it."""
        new, old = self.from_input(observation).chunk(3, -1), self.from_hidden(hidden).chunk(3, -1)
        reset, keep = torch.sigmoid(new[0] + old[0]), torch.sigmoid(new[1] + old[1])
        hidden = (1 - keep) * torch.tanh(new[2] + reset * old[2]) + keep * hidden
        return self.head(self.activation(hidden)), hidden
