"""The layers between a network's inputs and its head, alone or as several copies side by side."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Activation = Literal["gelu", "relu"]
Init = Literal["xavier", "torch"]
PAPER_SIZE = (512, 512, 512, 512)
#: The defaults of the networks whose papers are written in PyTorch.
TORCH_STYLE: dict[str, Any] = {"activation": "relu", "init": "torch"}

# The FQL paper is written in Flax, whose GELU and LayerNorm differ from PyTorch's defaults.
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"gelu": partial(F.gelu, approximate="tanh"), "relu": F.relu}
LAYER_NORM_EPS = 1e-6


def _per_unit(copies: int | None, width: int) -> tuple[int, ...]:
    return (width,) if copies is None else (copies, 1, width)


class Dense(nn.Module):
    """`x @ weight + bias`. It starts with Xavier-uniform weights and zero biases, or as `torch.nn.Linear` does."""

    #: Whether it is a head of several values.
    exact = False

    def __init__(self, inputs: int, outputs: int, copies: int | None, init: Init) -> None:
        super().__init__()
        bound = math.sqrt(6 / (inputs + outputs) if init == "xavier" else 1 / inputs)
        shape = (inputs, outputs) if copies is None else (copies, inputs, outputs)
        self.weight = nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
        bias = torch.zeros(_per_unit(copies, outputs))
        self.bias = nn.Parameter(bias if init == "xavier" else bias.uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        # A value head avoids rounding to bfloat16, in which the learner may run matrix products:
        # that format spaces values near Q = 1000 by 4 to 8, more than a reward.
        if self.weight.shape[-1] == 1:
            return (x * self.weight.mT).sum(-1, keepdim=True) + self.bias
        if self.exact:
            return (x[..., None] * self.weight).sum(-2) + self.bias
        return x @ self.weight + self.bias


class LayerNorm(nn.Module):
    def __init__(self, width: int, copies: int | None = None) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(_per_unit(copies, width)))
        self.bias = nn.Parameter(torch.zeros(_per_unit(copies, width)))

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.bias, F.layer_norm(x, x.shape[-1:], eps=LAYER_NORM_EPS), self.weight)


class MLP(nn.Module):
    """Hidden layers of a linear map, an activation and optional LayerNorm, then a bare linear map.

    Args:
        inputs: The summed widths of the inputs, which are joined along their last axis.
        outputs: Width of the output.
        hidden: Widths of the hidden layers.
        activation: `"gelu"` (the tanh approximation) or `"relu"`.
        layer_norm: Whether LayerNorm follows each activation.
        init: `"xavier"`, as in the FQL paper, or `"torch"`, as in `torch.nn.Linear`.
        copies: Makes that many independent networks in one batched product. The output gains a leading axis.
        shared_trunk: Whether the copies share all but their last layer.

    Example:
        >>> MLP(3 + 2, 1, [16], copies=4)(torch.zeros(5, 3), torch.zeros(5, 2)).shape
        torch.Size([4, 5, 1])
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        hidden: Sequence[int],
        activation: Activation = "gelu",
        layer_norm: bool = False,
        init: Init = "xavier",
        copies: int | None = None,
        shared_trunk: bool = False,
    ) -> None:
        super().__init__()
        self.trunks = trunks = None if shared_trunk else copies
        self.activation = ACTIVATIONS[activation]
        sizes = [inputs, *hidden]
        self.layers = nn.ModuleList(Dense(before, after, trunks, init) for before, after in pairwise(sizes))
        self.norms = nn.ModuleList(LayerNorm(width, trunks) if layer_norm else nn.Identity() for width in hidden)
        self.head = Dense(sizes[-1], outputs, copies, init)

    def forward(self, *inputs: Tensor) -> Tensor:
        x = torch.cat(inputs, -1)
        batch_shape = x.shape[:-1]
        x = x.reshape(-1, x.shape[-1])
        if self.trunks is not None:
            x = x.expand(self.trunks, -1, -1)
        for layer, norm in zip(self.layers, self.norms, strict=True):
            x = norm(self.activation(layer(x)))
        x = self.head(x)
        return x.reshape(*x.shape[:-2], *batch_shape, x.shape[-1])


def make_backbone(inputs: int, outputs: int, hidden: Sequence[int], **options: Any) -> MLP:
    """Actors, critics and flows get their layers here, with a linear `head`. `options` are as for `MLP`."""
    return MLP(inputs, outputs, hidden, **options)
