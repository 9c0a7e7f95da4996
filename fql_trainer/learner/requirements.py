"""Checks, made before training, that an algorithm's settings reach its loss."""

from collections.abc import Sequence

import torch
from torch import nn

from fql_trainer.algorithms.base.algorithm import Algorithm
from fql_trainer.algorithms.base.loss import Loss
from fql_trainer.errors import UserError


def require_per_run_scalars(algorithms: Sequence[Algorithm], networks: nn.ModuleDict) -> None:
    """Only the first run's loss is traced. A setting that it holds as a Python number would be every run's."""
    first = algorithms[0]

    def scalars(algorithm: Algorithm) -> list[object]:
        return [value.tolist() for value in algorithm.loss(networks).buffers(recurse=False)]

    for name in set(first.per_run_settings()) - {"lr", "tau", "max_grad_norm"}:  # the learner reads these itself
        others = [other for other in algorithms if getattr(other, name) != getattr(first, name)]
        if others and scalars(first) == scalars(first.model_copy(update={name: getattr(others[0], name)})):
            raise UserError(
                f"algo.{name} is marked PerRun, but changes no scalar of {first.name}'s loss, so runs that are trained "
                "together would all use the first run's value. Pass it to add_scalar (or, for the discount, to "
                "make_value_estimator), or remove the PerRun mark."
            )


def require_chunks(algorithm: Algorithm, loss: Loss) -> None:
    if algorithm.chunk > 1 and loss.chunk != algorithm.chunk:
        raise UserError(
            f"algo.chunk={algorithm.chunk} does not reach {algorithm.name}'s loss, which would learn from chunks that "
            "run into the next episode. Pass chunk=self.chunk to the loss, or leave algo.chunk out."
        )


def require_usable_schedules(algorithms: Sequence[Algorithm], loss: Loss, last_step: int) -> None:
    """Each schedule must name a scalar of the loss, and be the same for all runs: only the first run's is used."""
    done = torch.linspace(0, last_step, 1001, dtype=torch.float64).round()
    first, *others = (algorithm.scalar_factors(done) for algorithm in algorithms)
    scalars = dict(loss.named_buffers(recurse=False))
    for name in sorted(set(first).union(*others)):
        schedule = f"algo={algorithms[0].name} has a schedule for {name}"
        if name not in scalars:
            raise UserError(
                f"{schedule}, but the scalars of its loss are {', '.join(scalars)}. Name one of those in "
                f'scalar_factors, or hold the value with add_scalar("{name}", value).'
            )
        if not all(name in first and name in other and torch.equal(other[name], first[name]) for other in others):
            raise UserError(
                f"{schedule} that differs between runs that are trained together. Remove the PerRun mark from the "
                "settings that scalar_factors reads."
            )
