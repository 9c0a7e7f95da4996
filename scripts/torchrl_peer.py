"""TorchRL's FQL and IQL, from `torch.nn` layers with our weights: an oracle in tests, a peer in benchmarks."""

from typing import Any

import torch
from tensordict.nn import TensorDictModule
from torch import Tensor, nn
from torchrl.modules import FlowMatchingPolicy, IndependentNormal, OneStepPolicy, ProbabilisticActor
from torchrl.objectives import FQLLoss, IQLLoss


def plain_mlp(mlp: Any, copy: int | None = None) -> nn.Sequential:
    """A plain network, with the weights of one of ours (of copy number `copy`, for an ensemble)."""

    def linear(dense: Any) -> nn.Module:
        return load(nn.Linear(*dense.weight.shape[-2:]), dense.weight.mT, dense.bias)

    def load(layer: Any, weight: Tensor, bias: Tensor) -> nn.Module:
        for mine, theirs in ((weight, layer.weight), (bias, layer.bias)):
            theirs.data.copy_((mine if copy is None else mine[copy]).reshape(theirs.shape))
        return layer

    layers = []
    for dense, norm in zip(mlp.layers, mlp.norms, strict=True):
        layers += [linear(dense), nn.ReLU() if mlp.activation is nn.functional.relu else nn.GELU("tanh")]
        if not isinstance(norm, nn.Identity):
            layers.append(load(nn.LayerNorm(norm.weight.shape[-1], eps=1e-6), norm.weight, norm.bias))
    return nn.Sequential(*layers, linear(mlp.head))


class _Joined(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, observation: Tensor, action: Tensor) -> Tensor:
        return self.network(torch.cat([observation, action], -1))


def plain_critics(critic: Any) -> list[TensorDictModule]:
    return [
        TensorDictModule(_Joined(plain_mlp(critic.mlp, copy)), ["observation", "action"], ["state_action_value"])
        for copy in range(len(critic.mlp.head.bias))
    ]


def torchrl_fql(flow: Any, actor: Any, critic: Any, flow_steps: int = 10, **settings: Any) -> FQLLoss:
    action_size = actor.mlp.head.weight.shape[-1]
    return FQLLoss(
        FlowMatchingPolicy(plain_mlp(flow.mlp), action_size, flow_steps),
        OneStepPolicy(plain_mlp(actor.mlp), action_size),
        plain_critics(critic),
        num_qvalue_nets=len(critic.mlp.head.bias),
        **settings,
    )


class _Gaussian(nn.Module):
    def __init__(self, actor: Any) -> None:
        super().__init__()
        self.network, self.spread = plain_mlp(actor.mlp), nn.Parameter(actor.spread.detach().clone())

    def forward(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        mean = self.network(observation).tanh()
        return mean, (-5 + 7 * self.spread.sigmoid()).exp().expand_as(mean)


def torchrl_iql(actor: Any, critic: Any, value: Any, **settings: Any) -> IQLLoss:
    moments = TensorDictModule(_Gaussian(actor), ["observation"], ["loc", "scale"])
    return IQLLoss(
        ProbabilisticActor(moments, ["loc", "scale"], distribution_class=IndependentNormal),
        plain_critics(critic),
        TensorDictModule(plain_mlp(value.mlp), ["observation"], ["state_value"]),
        num_qvalue_nets=len(critic.mlp.head.bias),
        loss_function="l2",
        **settings,
    )
