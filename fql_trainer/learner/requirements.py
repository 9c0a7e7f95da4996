"""Checks, made before training, that an algorithm's settings reach its loss, and that its networks can be saved."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from fql_trainer.algorithms.base.agent import Agent
from fql_trainer.algorithms.base.algorithm import Algorithm
from fql_trainer.algorithms.base.loss import Loss
from fql_trainer.specs import TaskSpec
from fql_trainer.support.errors import UserError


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
    """Each schedule must name `lr` or a scalar of the loss, and be the same for all runs: only the first's is used."""
    done = torch.linspace(0, last_step, 1001, dtype=torch.float64).round()
    first, *others = (algorithm.scalar_factors(done) for algorithm in algorithms)
    scalars = [name for name, _ in loss.named_buffers(recurse=False)]
    for name in sorted(set(first).union(*others)):
        schedule = f"algo={algorithms[0].name} has a schedule for {name}"
        if name not in ("lr", *scalars):
            raise UserError(
                f"{schedule}, but the scalars of its loss are {', '.join(scalars)}. Name lr or one of those in "
                f'scalar_factors, or hold the value with add_scalar("{name}", value).'
            )
        if not all(name in first and name in other and torch.equal(other[name], first[name]) for other in others):
            raise UserError(
                f"{schedule} that differs between runs that are trained together. Remove the PerRun mark from the "
                "settings that scalar_factors reads."
            )


def require_all_to_be_saved(agent: Agent, spec: TaskSpec, networks: nn.ModuleDict, seed: int) -> None:
    """A policy is loaded by building its networks again. So what `state_dict` lacks must be the same at every build.

    `networks` are the agent's for that `seed`.
    """
    if not (unsaved := _unsaved(networks)):
        return
    again = _unsaved(agent.networks(spec, seed + 1))
    for name, value in unsaved.items():
        if name not in again or value.tobytes() != again[name].tobytes():
            raise UserError(
                f"{name} differs each time that the network is built, but would not be saved, so a loaded policy would "
                "act differently from the trained one. Hold a fixed tensor with register_buffer, a trained one as an "
                "nn.Parameter, and a list of layers in an nn.ModuleList."
            )


def _unsaved(networks: nn.ModuleDict) -> dict[str, np.ndarray]:
    seen = {id(tensor) for tensor in networks.state_dict(keep_vars=True).values()}

    def arrays(name: str, value: object) -> Iterator[tuple[str, np.ndarray]]:
        if id(value) in seen:
            return
        if isinstance(value, Tensor):
            yield name, value.detach().double().numpy()
        elif isinstance(value, np.ndarray | float):
            yield name, np.asarray(value)
        elif isinstance(value, nn.Module | Mapping | list | tuple):
            seen.add(id(value))
            for key, inner in _contents(value):
                # A module keeps its buffers and layers in dicts, whose names the user never writes.
                yield from arrays(name if key in ("_buffers", "_modules", "_parameters") else f"{name}.{key}", inner)

    return {name: array for role, network in networks.items() for name, array in arrays(role, network)}


def _contents(holder: nn.Module | Mapping | Sequence) -> list[tuple[object, object]]:
    if isinstance(holder, nn.Module):
        return [*vars(holder).items()]
    return [*holder.items()] if isinstance(holder, Mapping) else [*enumerate(holder)]
