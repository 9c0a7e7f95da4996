"""Networks that were trained within narrower action bounds, and act as they did within the wider ones.

Losses clip actions to [-1, 1], which always spans the present bounds. So each network gets a change of variables,
action = scale × its own + shift, and keeps its weights.
"""

import functools
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Normal

from fql_trainer.models.flow import FlowPolicy
from fql_trainer.support.errors import UserError


class Widening(nn.Module):
    """It starts as no change. An actor's is trained, so that one that ends in a tanh can reach further."""

    scale: Tensor
    shift: Tensor

    def __init__(self, size: int, is_trained: bool) -> None:
        super().__init__()
        for name, value in {"scale": torch.ones(size), "shift": torch.zeros(size)}.items():
            self.register_parameter(name, nn.Parameter(value)) if is_trained else self.register_buffer(name, value)


def add_widening(network: nn.Module, kind: str, size: int, flow_steps: int) -> None:
    """To a network of that `kind`, whose actions have that `size`."""
    if kind == "critic":
        network.add_module("widening", Widening(size, is_trained=False))
        network.register_forward_pre_hook(_critics_action)
    elif kind in ("one_step", "deterministic", "gaussian"):
        network.add_module("widening", Widening(size, is_trained=True))
        network.register_forward_hook(_actors_action)
    elif isinstance(network, FlowPolicy):
        network.mlp.add_module("widening", Widening(size, is_trained=False))
        network.mlp.register_forward_pre_hook(_flows_point)
        network.mlp.register_forward_hook(functools.partial(_flows_velocity, step=1 / flow_steps))
    elif kind == "flow":
        raise UserError(
            f"trainer.init_from cannot widen the action bounds of a {type(network).__name__}. Give the earlier run's "
            "bounds in dataset.action_low and dataset.action_high."
        )


def _critics_action(critic: Any, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    observation, action, *others = inputs
    return observation, (action - critic.widening.shift) / critic.widening.scale, *others


def _actors_action(actor: Any, inputs: object, action: Tensor | Normal) -> Tensor | Normal:
    scale, shift = actor.widening.scale, actor.widening.shift
    if isinstance(action, Normal):
        return Normal(scale * action.loc + shift, scale.abs() * action.scale, validate_args=False)
    return scale * action + shift


def _flows_point(layers: Any, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """A path must begin at standard noise, so the change sets in with time: y = (1 + t·(scale − 1))·x + t·shift."""
    (observation, y, time), widening = inputs, layers.widening
    return observation, (y - time * widening.shift) / (1 + time * (widening.scale - 1)), time


def _flows_velocity(layers: Any, inputs: tuple[Tensor, ...], velocity: Tensor, step: float) -> Tensor:
    """That with which an Euler step of y lands exactly where one of x does."""
    (_, x, time), growth = inputs, layers.widening.scale - 1
    return growth * x + layers.widening.shift + (1 + (time + step) * growth) * velocity
