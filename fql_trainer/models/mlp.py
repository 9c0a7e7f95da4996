"""The multilayer perceptron that every network is made of, alone or as several copies side by side."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Activation = Literal["gelu", "relu"]
PAPER_SIZE = (512, 512, 512, 512)

# The FQL paper is written in Flax, whose GELU and LayerNorm differ from PyTorch's defaults.
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"gelu": partial(F.gelu, approximate="tanh"), "relu": F.relu}
LAYER_NORM_EPS = 1e-6


def _per_unit(copies: int | None, width: int) -> tuple[int, ...]:
    return (width,) if copies is None else (copies, 1, width)


class Dense(nn.Module):
    """`x @ weight + bias`, with Xavier-uniform weights and zero biases."""

    def __init__(self, inputs: int, outputs: int, copies: int | None = None) -> None:
        super().__init__()
        bound = math.sqrt(6 / (inputs + outputs))
        shape = (inputs, outputs) if copies is None else (copies, inputs, outputs)
        self.weight = nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(_per_unit(copies, outputs)))

    def forward(self, x: Tensor) -> Tensor:
        if self.weight.shape[-1] == 1:
            # A value head avoids the matrix product, which the learner may run in bfloat16:
            # that format spaces values near Q = 1000 by 4 to 8, more than a reward.
            return (x * self.weight.mT).sum(-1, keepdim=True) + self.bias
        return x @ self.weight + self.bias


class LayerNorm(nn.Module):
    def __init__(self, width: int, copies: int | None = None) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(_per_unit(copies, width)))
        self.bias = nn.Parameter(torch.zeros(_per_unit(copies, width)))

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.bias, F.layer_norm(x, x.shape[-1:], eps=LAYER_NORM_EPS), self.weight)


class MLP(nn.Module):
    """Hidden layers of Dense, activation and optional LayerNorm, then a bare Dense.

    Its inputs are joined along the last axis. With `copies`, independent networks read the same
    input in one batched product, and the output gains a leading axis of that size.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        hidden: Sequence[int],
        activation: Activation,
        layer_norm: bool,
        copies: int | None = None,
    ) -> None:
        super().__init__()
        self.copies = copies
        self.activation = ACTIVATIONS[activation]
        sizes = [inputs, *hidden]
        self.layers = nn.ModuleList(Dense(before, after, copies) for before, after in pairwise(sizes))
        self.norms = nn.ModuleList(LayerNorm(width, copies) if layer_norm else nn.Identity() for width in hidden)
        self.head = Dense(sizes[-1], outputs, copies)

    def forward(self, *inputs: Tensor) -> Tensor:
        x = torch.cat(inputs, -1)
        batch_shape = x.shape[:-1]
        x = x.reshape(-1, x.shape[-1])
        if self.copies is not None:
            x = x.expand(self.copies, -1, -1)
        for layer, norm in zip(self.layers, self.norms, strict=True):
            x = norm(self.activation(layer(x)))
        x = self.head(x)
        return x.reshape(*x.shape[:-2], *batch_shape, x.shape[-1])
