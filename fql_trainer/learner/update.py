"""One update of a run or a stack of runs, and the state that it changes. It knows no algorithm by name."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from fql_trainer.algorithms.base.algorithm import Phase
from fql_trainer.learner import adam
from fql_trainer.learner.averaging import AVERAGE
from fql_trainer.learner.objective import Tensors, network_of
from fql_trainer.learner.tracing import writing
from fql_trainer.support.torch_internals import each_add_, each_addcmul_, each_mul_

#: From the state and a batch to a phase's gradients and its outputs.
Gradient = Callable[[Tensors, dict[Any, Tensor]], tuple[Tensors, Tensors]]
#: The kinds of a `Feed`'s rates that a network's step reads.
STEP_RATES = ("size", "eps", "keep", "average")


class Inputs(NamedTuple):
    """The tensors that an update reads and changes."""

    #: Weights, targets, scalars and Adam's moments.
    state: Tensors
    #: Running sums of the loss's outputs.
    totals: Tensors
    #: This step's data and noise.
    batch: dict[Any, Tensor]
    #: This step's coefficients for Adam, and its factors for the scalars that have a schedule.
    rates: Tensors

    def flat(self) -> list[Tensor]:
        return [value for part in self for value in part.values()]

    def holding(self, tensors: Sequence[Tensor]) -> "Inputs":
        """The same names for other tensors, which come in the order of `flat`."""
        remaining = iter(tensors)
        return Inputs(*({name: next(remaining) for name in part} for part in self))


def update(phases: Mapping[int, Phase], gradients_of: Sequence[Gradient], inputs: Inputs) -> None:
    """Run `phases`, which are keyed by their number in the algorithm.

    Every change is made in place, because a captured graph reads and writes fixed addresses.
    """
    state, totals, batch, rates = inputs
    state = with_factors(state, {name: rates[key] for name in state if (key := f"factor.{name}") in rates})
    for number, phase in phases.items():
        gradients, outputs = gradients_of[number](state, batch)
        if outputs:
            with writing("totals"):
                each_add_([totals[name] for name in outputs], [*outputs.values()])
        _update_targets(state, phase.targets_before, rates.get(f"follow.{number}"))
        for network in dict.fromkeys(map(network_of, gradients)):
            # A network that several phases move has rates of its own.
            own = {kind: rates.get(f"{kind}.{number}.{network}", rates.get(f"{kind}.{number}")) for kind in STEP_RATES}
            with writing(network):
                _step(state, {name: gradients[name] for name in gradients if network_of(name) == network}, **own)
        _update_targets(state, phase.targets_after, rates.get(f"follow.{number}"))
        for name in phase.steered:
            with writing(name):
                state[name].copy_(outputs[name])


def _step(state: Tensors, gradients: Tensors, size: Any, eps: Any, keep: Tensor | None, average: Tensor | None) -> None:
    """For one network: any weight decay, Adam's step, and any moving average."""
    weights, means, squares = (
        [state[kind + name] for name in gradients] for kind in ("", "adam_mean.", "adam_square.")
    )
    if keep is not None:
        each_mul_(weights, adam.per_run(keep, weights))
    adam.step(weights, [*gradients.values()], means, squares, size, eps)
    if average is not None:
        _move_towards([state[AVERAGE + name] for name in gradients], weights, average)


def with_factors(state: Tensors, factors: Tensors) -> Tensors:
    """The state as the loss sees it at one step. The stored scalars stay as they were set."""
    return state | {
        name: state[name] * adam.per_run(factors[name], [state[name]])[0] for name in state if name in factors
    }


def _update_targets(state: Tensors, networks: Sequence[str], now: Tensor | None) -> None:
    """The Polyak update of target networks. On steps without one its rate is 0, so that one graph serves all steps."""
    for network in networks:
        names = [name for name in state if name.startswith(f"{network}.") and f"adam_mean.{name}" in state]
        if not names:
            continue
        with writing(network):
            tau = state["tau"] if now is None else state["tau"] * now
            _move_towards([state[f"target_{name}"] for name in names], [state[name] for name in names], tau)


def _move_towards(followers: list[Tensor], weights: list[Tensor], rate: Tensor) -> None:
    each_mul_(followers, adam.per_run(1 - rate, followers))
    each_addcmul_(followers, weights, adam.per_run(rate, followers))


def copy_networks(state: Tensors, copies: Mapping[str, str]) -> None:
    """As a `Phase` names them. A network that neighbouring runs share is copied to each of them."""
    for name, value in state.items():
        prefix = AVERAGE if name.startswith(AVERAGE) else ""
        network, _, rest = name.removeprefix(prefix).partition(".")
        if network in copies:
            source = state[f"{prefix}{copies[network]}.{rest}"]
            value.unflatten(0, (len(source), -1)).copy_(source[:, None])


def adam_state(weights: Mapping[str, Tensor]) -> Tensors:
    """Zeros that take no memory until they are stacked."""
    return {
        f"adam_{kind}.{name}": w.new_zeros(()).expand_as(w)
        for kind in ("mean", "square")
        for name, w in weights.items()
    }
