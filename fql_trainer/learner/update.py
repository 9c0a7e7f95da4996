"""One update of a stack of runs, and the state that it changes. It knows no algorithm by name."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from fql_trainer.algorithms.algorithm import Phase
from fql_trainer.learner import adam
from fql_trainer.learner.objective import Objective, Tensors, network_of
from fql_trainer.learner.tracing import writing


def update(
    objective: Objective,
    phases: Mapping[int, Phase],
    *,
    state: Tensors,
    totals: Tensors,
    batch: dict[Any, Tensor],
    rates: Tensors,
) -> None:
    """Run `phases`, which are keyed by their number in the algorithm.

    Every change is made in place, because a captured graph reads and writes fixed addresses.

    Args:
        objective: The loss.
        phases: The phases that are due.
        state: Weights, targets, scalars and Adam's moments.
        totals: Running sums of the loss's outputs.
        batch: This step's data and noise.
        rates: This step's coefficients for Adam.
    """
    for number, phase in phases.items():
        gradients, outputs = objective.gradient(phase, state, batch)
        if "max_grad_norm" in state:
            gradients = dict(zip(gradients, adam.clip(list(gradients.values()), state["max_grad_norm"]), strict=True))
        with writing("totals"):
            for name, value in outputs.items():
                totals[name].add_(value)
        _follow(state, objective.weights_of(*phase.targets_before), rates.get(f"follow.{number}"))
        for name, gradient in gradients.items():
            moments = state[f"adam_mean.{name}"], state[f"adam_square.{name}"]
            with writing(network_of(name)):
                adam.step(state[name], gradient, *moments, rates[f"size.{number}"], rates[f"eps.{number}"])
        _follow(state, objective.weights_of(*phase.targets_after), rates.get(f"follow.{number}"))


def _follow(state: Tensors, names: Sequence[str], now: Tensor | None) -> None:
    """A rate of 0 on the steps between keeps the update one graph, which compiles and is captured once."""
    for name in names:
        with writing(network_of(name)):
            tau = state["tau"] if now is None else state["tau"] * now
            state[f"target_{name}"].lerp_(state[name], adam.per_run(tau, state[name]))


def adam_state(weights: Mapping[str, Tensor]) -> Tensors:
    return {f"adam_{kind}.{name}": torch.zeros_like(w) for kind in ("mean", "square") for name, w in weights.items()}
