"""The layers between a network's inputs and its head, alone or as several copies side by side."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, Literal, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fql_trainer.support.errors import UserError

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
    """`x @ weight + bias`. It starts with Xavier-uniform weights and zero biases, or as `torch.nn.Linear` does.

    Args:
        copies: Makes that many layers side by side. The output then has a leading axis of them.

    Example:
        >>> Dense(3, 2, copies=4, init="xavier")(torch.zeros(5, 3)).shape
        torch.Size([4, 5, 2])
    """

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


class Backbone(nn.Module):
    """The layers of a network. A subclass takes the arguments of `MLP`, writes `features`, and has a `Dense` as `head`.

    Args:
        trunks: How many copies of its layers it has side by side, or None for one.

    Example:
        >>> class Linear(Backbone):
        ...     def __init__(self, inputs, outputs, hidden, copies=None, init="xavier", **unused):
        ...         super().__init__(None)
        ...         self.head = Dense(inputs, outputs, copies, init)
        ...     def features(self, x):
        ...         return x
        >>> Linear(3, 2, [])(torch.zeros(5, 3)).shape
        torch.Size([5, 2])
    """

    head: Dense

    def __init__(self, trunks: int | None) -> None:
        super().__init__()
        self.trunks = trunks

    def features(self, x: Tensor) -> Tensor:
        """What the head reads, from [rows, inputs] or, with several trunks, from [trunks, rows, inputs]."""
        raise NotImplementedError

    def forward(self, *inputs: Tensor) -> Tensor:
        x = torch.cat(inputs, -1)
        batch_shape = x.shape[:-1]
        x = x.reshape(-1, x.shape[-1])
        x = self.head(self.features(x if self.trunks is None else x.expand(self.trunks, -1, -1)))
        return x.reshape(*x.shape[:-2], *batch_shape, x.shape[-1])


BACKBONES: dict[str, Callable[..., Backbone]] = {}

B = TypeVar("B", bound=type[Backbone])


def register_backbone(name: str) -> Callable[[B], B]:
    """A class decorator that lets `model/backbone=NAME` and stored policies ask for a `Backbone`.

    Example:
        >>> @register_backbone("relu_mlp")
        ... class ReluMLP(MLP):
        ...     def __init__(self, inputs, outputs, hidden, **options):
        ...         super().__init__(inputs, outputs, hidden, **options | {"activation": "relu"})
    """

    def register(backbone: B) -> B:
        if (owner := BACKBONES.get(name, backbone)).__qualname__ != backbone.__qualname__:
            raise UserError(f"The backbone name {name!r} is taken by {owner.__qualname__}. Register another name.")
        BACKBONES[name] = backbone
        return backbone

    return register


@register_backbone("mlp")
class MLP(Backbone):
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
        super().__init__(trunks := None if shared_trunk else copies)
        self.activation = ACTIVATIONS[activation]
        sizes = [inputs, *hidden]
        self.layers = nn.ModuleList(Dense(before, after, trunks, init) for before, after in pairwise(sizes))
        self.norms = nn.ModuleList(LayerNorm(width, trunks) if layer_norm else nn.Identity() for width in hidden)
        self.head = Dense(sizes[-1], outputs, copies, init)

    def features(self, x: Tensor) -> Tensor:
        for layer, norm in zip(self.layers, self.norms, strict=True):
            x = norm(self.activation(layer(x)))
        return x


def make_backbone(inputs: int, outputs: int, hidden: Sequence[int], **options: Any) -> Backbone:
    """Actors, critics and flows get their layers here. `options` are the `backbone`'s name, and those of `MLP`."""
    return BACKBONES[options.pop("backbone", "mlp")](inputs, outputs, hidden, **options)
