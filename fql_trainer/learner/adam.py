"""Adam for one run, or for weights with a leading run axis.

`torch.optim.Adam` would not do: it has one learning rate for a whole tensor.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from fql_trainer.algorithms.algorithm import Schedule
from fql_trainer.learner.settings import LearnerSettings

BETA1, BETA2, EPS = 0.9, 0.999, 1e-8


def per_run(value: Tensor, like: Tensor) -> Tensor:
    """A number for each run, shaped to broadcast against `like`."""
    return value.view(-1, *[1] * (like.ndim - 1)) if value.ndim else value


def schedule_factor(schedule: Schedule, done: Tensor, settings: LearnerSettings) -> Tensor:
    """The share of the learning rate to use once `done` updates are made. The online phase starts the schedule anew."""
    if schedule == "constant":
        return torch.ones_like(done)
    offline, online = settings.steps, settings.online_steps
    progress = torch.where(done < offline, done / offline, (done - offline) / online if online else 1.0)
    return (1 + torch.cos(math.pi * progress.clamp(max=1))) / 2


def coefficients(lr: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
    """The step size and epsilon of Adam's step number `count`, with both bias corrections folded in."""
    correction = (1 - BETA2**count).sqrt()
    return torch.broadcast_tensors(lr * correction / (1 - BETA1**count), EPS * correction)


def step(weight: Tensor, gradient: Tensor, mean: Tensor, square: Tensor, size: Tensor, eps: Tensor) -> None:
    mean.lerp_(gradient, 1 - BETA1)
    square.mul_(BETA2).addcmul_(gradient, gradient, value=1 - BETA2)
    weight.addcdiv_(mean * per_run(size, mean), square.sqrt().add_(per_run(eps, square)), value=-1)


def clip(gradients: Sequence[Tensor], max_norm: Tensor) -> list[Tensor]:
    """Each run's gradient, shortened to its `max_norm` as `torch.nn.utils.clip_grad_norm_` does."""
    norm = torch.stack([gradient.flatten(max_norm.ndim).square().sum(-1) for gradient in gradients]).sum(0).sqrt()
    factor = (max_norm / (norm + 1e-6)).clamp(max=1)
    return [gradient * per_run(factor, gradient) for gradient in gradients]
