"""A backbone of residual blocks, which stays trainable when it is deep."""

from collections.abc import Sequence

from torch import Tensor, nn

from fql_trainer.models.backbones import ACTIVATIONS, Activation, Backbone, Dense, Init, LayerNorm, register_backbone
from fql_trainer.support.errors import UserError


class Block(nn.Module):
    """x + W₂·f(W₁·LayerNorm(x))."""

    def __init__(self, width: int, activation: Activation, copies: int | None, init: Init) -> None:
        super().__init__()
        self.norm, self.activation = LayerNorm(width, copies), ACTIVATIONS[activation]
        self.first, self.second = (Dense(width, width, copies, init) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(self.activation(self.first(self.norm(x))))


@register_backbone("residual")
class Residual(Backbone):
    """A linear map, a block for each of the `hidden` widths, and LayerNorm, as in SimBa (arXiv 2410.09754).

    Its arguments are those of `MLP`, but it always has LayerNorm. Unlike SimBa's, a block is no wider inside.

    Example:
        >>> import torch
        >>> Residual(3 + 2, 1, [16, 16], copies=4)(torch.zeros(5, 3), torch.zeros(5, 2)).shape
        torch.Size([4, 5, 1])
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        hidden: Sequence[int],
        activation: Activation = "gelu",
        layer_norm: bool = True,
        init: Init = "xavier",
        copies: int | None = None,
        shared_trunk: bool = False,
    ) -> None:
        super().__init__(None if shared_trunk else copies)
        if len(set(hidden)) != 1:
            raise UserError(
                f"model/backbone=residual needs one or more layers of one width, and not {list(hidden)}. Set them "
                "as in model.hidden=[256,256]. A recurrent network needs one more, for its GRU."
            )
        self.stem = Dense(inputs, hidden[0], self.trunks, init)
        self.blocks = nn.Sequential(*(Block(width, activation, self.trunks, init) for width in hidden))
        self.norm = LayerNorm(hidden[0], self.trunks)
        self.head = Dense(hidden[0], outputs, copies, init)

    def features(self, x: Tensor) -> Tensor:
        return self.norm(self.blocks(self.stem(x)))
