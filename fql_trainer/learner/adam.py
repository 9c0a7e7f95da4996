"""Adam for one run, or for weights with a leading run axis.

`torch.optim.Adam` would not do: it has one learning rate for a whole tensor.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from fql_trainer.algorithms.base.algorithm import Algorithm, Phase
from fql_trainer.learner.settings import LearnerSettings
from fql_trainer.support.torch_internals import (
    each_add_,
    each_addcdiv_,
    each_addcmul_,
    each_lerp_,
    each_mul,
    each_mul_,
    each_sqrt,
)

BETA1, BETA2, EPS = 0.9, 0.999, 1e-8


def per_run(value: Tensor, weights: Sequence[Tensor]) -> list[Tensor]:
    """A number for each run, shaped to broadcast against each of a network's weights.

    A network that neighbouring runs share has one row for all of them, and takes the first one's number.
    """
    if not value.ndim:
        return [value] * len(weights)
    value = value[:: len(value) // len(weights[0])]
    return [value.view(-1, *[1] * (weight.ndim - 1)) for weight in weights]


def schedule_factor(algorithm: Algorithm, phase: Phase, done: Tensor, settings: LearnerSettings) -> Tensor:
    """The share of the learning rate to use once `done` updates are made. The online phase starts a cosine anew."""
    factor = ((done + 1 - phase.start).clamp(min=1) / max(1, algorithm.lr_warmup_steps)).clamp(max=1)
    if algorithm.lr_schedule == "constant" or not phase.scheduled:
        return factor
    offline, online = settings.steps, settings.online_steps
    span = max(1, (offline if phase.stop is None else min(phase.stop, offline)) - phase.start)
    progress = torch.where(done < offline, (done - phase.start) / span, (done - offline) / online if online else 1.0)
    return factor * (1 + torch.cos(math.pi * progress.clamp(0, 1))) / 2


def step_counts(phases: Sequence[Phase], index: int, done: Tensor) -> dict[str, Tensor]:
    """Which of Adam's steps the phase `index` makes, in the update that follows `done` others.

    A network has one pair of moments, so its count includes the steps of every phase that moves it. The count under
    `<index>` serves the networks that no other phase moves, and each of the others has one under `<index>.<network>`.
    """

    def made_by(number: int) -> Tensor:
        phase = phases[number]
        return (done + (number <= index)).clamp(phase.start, phase.stop) // phase.every - phase.start // phase.every

    def count(movers: Sequence[int]) -> Tensor:
        return torch.stack([*map(made_by, movers)]).sum(0).clamp(min=1)

    counts = {f"{index}": count([index])}
    for network in phases[index].networks:
        if len(movers := [other for other, phase in enumerate(phases) if network in phase.networks]) > 1:
            counts[f"{index}.{network}"] = count(movers)
    return counts


def coefficients(lr: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
    """The step size and epsilon of Adam's step number `count`, with both bias corrections folded in."""
    correction = (1 - BETA2**count).sqrt()
    return torch.broadcast_tensors(lr * correction / (1 - BETA1**count), EPS * correction)


def step(
    weights: list[Tensor],
    gradients: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    size: Tensor,
    eps: Tensor,
) -> None:
    each_lerp_(means, gradients, 1 - BETA1)
    each_mul_(squares, BETA2)
    each_addcmul_(squares, gradients, gradients, value=1 - BETA2)
    roots = each_sqrt(squares)
    each_add_(roots, per_run(eps, weights))
    each_addcdiv_(weights, each_mul(means, per_run(size, weights)), roots, value=-1)


def clip(gradients: Sequence[Tensor], max_norm: Tensor) -> list[Tensor]:
    """One run's gradient, shortened to `max_norm` as `torch.nn.utils.clip_grad_norm_` does."""
    norm = torch.stack([gradient.square().sum() for gradient in gradients]).sum().sqrt()
    factor = (max_norm / (norm + 1e-6)).clamp(max=1)
    return [gradient * factor for gradient in gradients]
