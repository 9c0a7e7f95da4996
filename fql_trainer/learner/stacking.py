"""Turning one run's gradient into a stack's, with the work that several runs have in common done once.

Runs with one seed and one dataset start from the same weights and draw the same batches. A network whose gradient
does not depend on the settings in which they differ therefore stays the same in all of them: FQL's flow policy under
several α, or IQL's critics under several temperatures. Such runs form a group, which holds that network once.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.fx import GraphModule

from fql_trainer.algorithms.base.algorithm import Phase
from fql_trainer.learner import tracing
from fql_trainer.learner.objective import Tensors, network_of
from fql_trainer.learner.update import Gradient


@dataclass(frozen=True)
class Layout:
    """Which row of a stacked tensor belongs to which run.

    Attributes:
        order: The runs, row by row. The `members` of a group are neighbours.
        members: The number of runs in each group.
        shared: The networks and scalars that have one row for each group, as the batch has.
    """

    order: tuple[int, ...]
    members: int = 1
    shared: frozenset[str] = frozenset()

    @classmethod
    def separate(cls, runs: int) -> Self:
        return cls(tuple(range(runs)))

    @property
    def leaders(self) -> tuple[int, ...]:
        """The first run of each group."""
        return self.order[:: self.members]

    def runs_in(self, name: str) -> tuple[int, ...]:
        """For each row of the state's tensor `name`, the run that it belongs to."""
        return self.leaders if network_of(name) in self.shared else self.order

    def row(self, tensor: Tensor, run: int) -> Tensor:
        return tensor[self.order.index(run) * len(tensor) // len(self.order)]


@dataclass(frozen=True)
class TracedGradient:
    """One run's gradient, as a graph from the state and the batch to a list of `gradients` and then `outputs`."""

    graph: GraphModule
    state: list[str]
    gradients: list[str]
    outputs: list[str]

    @classmethod
    def of(cls, gradient: Gradient, state: Tensors, batch: dict[Any, Tensor]) -> Self:
        names: list[list[str]] = []

        def flat(*tensors: Tensor) -> list[Tensor]:
            named = dict(zip(state, tensors, strict=False)), dict(zip(batch, tensors[len(state) :], strict=True))
            gradients, outputs = gradient(*named)
            names.extend([[*gradients], [*outputs]])
            return [*gradients.values(), *outputs.values()]

        return cls(tracing.trace(flat, [*state.values(), *batch.values()]), [*state], *names)

    def stacked(self, layout: Layout) -> Gradient:
        """`torch.vmap` leaves an operation unbatched while all of its inputs are, which does the shared work once."""
        groups, members = len(layout.leaders), layout.members
        own_results = [network_of(name) not in layout.shared for name in self.gradients] + [True] * len(self.outputs)

        def gradient(state: Tensors, batch: dict[Any, Tensor]) -> tuple[Tensors, Tensors]:
            tensors = [*(state[name] for name in self.state), *batch.values()]
            if members == 1:
                results = torch.vmap(self.graph.forward)(*tensors)
            else:
                in_group = torch.vmap(self.graph.forward, tuple(0 if len(x) > groups else None for x in tensors))
                tensors = [value.unflatten(0, (groups, -1)) if len(value) > groups else value for value in tensors]
                results = _over_groups(in_group, groups)(*tensors)
                results = [
                    x.flatten(0, 1) if is_own else x[:, 0] for x, is_own in zip(results, own_results, strict=True)
                ]
            gradients = dict(zip(self.gradients, results, strict=False))
            return gradients, dict(zip(self.outputs, results[len(gradients) :], strict=True))

        return gradient


def _over_groups(function: Callable[..., list[Tensor]], groups: int) -> Callable[..., list[Tensor]]:
    """One group skips vmap, whose batched products are slower than plain ones."""
    if groups > 1:
        return torch.vmap(function)
    return lambda *tensors: [result[None] for result in function(*(value[0] for value in tensors))]


def best_layout(
    phases: Sequence[Phase],
    gradients: Sequence[TracedGradient],
    states: Sequence[Tensors],
    rates: Sequence[float],
    draws: Sequence[Hashable],
) -> Layout:
    """The grouping that saves the most arithmetic.

    Args:
        phases, gradients: The algorithm's phases, and the gradient of each.
        states: Each run's state.
        rates: Each run's learning rate.
        draws: For each run, a value that is equal between runs that get the same batches.
    """
    best, most_saved = Layout.separate(len(states)), 0
    needs, costs = _dependencies(phases, gradients, states[0])
    scalars = [name for name in states[0] if "." not in name]
    settings = [
        {name: repr(state[name].tolist()) for name in scalars} | {"lr": repr(rate)}
        for state, rate in zip(states, rates, strict=True)
    ]
    swept = [name for name in settings[0] if len({run[name] for run in settings}) > 1]
    for count in range(1, len(swept) + 1):
        for differing in itertools.combinations(swept, count):
            alike = defaultdict(list)
            for run, (draw, run_settings) in enumerate(zip(draws, settings, strict=True)):
                alike[draw, *(value for name, value in run_settings.items() if name not in differing)].append(run)
            members = math.gcd(*map(len, alike.values()))  # vmap needs groups of one size
            separate = _affected(needs, set(differing))
            common = sum(cost for reads, cost in costs.items() if reads.isdisjoint(separate))
            saved = common * (len(states) - len(states) // members)
            if saved > most_saved:
                # Each run keeps its own scalars for the optimiser, which the learner reads row by row.
                shared = frozenset(map(network_of, states[0])) - separate - {"tau"}
                best, most_saved = Layout(tuple(itertools.chain(*alike.values())), members, shared), saved
    return best


def _dependencies(
    phases: Sequence[Phase], gradients: Sequence[TracedGradient], state: Tensors
) -> tuple[dict[str, set[str]], dict[frozenset[str], int]]:
    """What each network's step reads, and how much arithmetic derives from each set of networks and scalars."""
    needs: dict[str, set[str]] = defaultdict(set)
    costs: dict[frozenset[str], int] = defaultdict(int)
    for phase, gradient in zip(phases, gradients, strict=True):
        reads = tracing.sources_of(gradient.graph, map(network_of, gradient.state))
        results: Any = gradient.graph.graph.output_node().args[0]
        for name, node in zip(gradient.gradients, results, strict=False):
            needs[network_of(name)] |= reads[node] | {"lr"}
        for name in phase.steered:
            needs[name] |= reads[results[len(gradient.gradients) + gradient.outputs.index(name)]]
        for copy, source in phase.copies.items():
            needs[copy.removeprefix("target_")].add(source)
        for node, names in reads.items():
            costs[names] += tracing.flops(node)
    for name in state:
        if name.startswith("target_") and "." in name:
            needs[network_of(name)].add("tau")
    return needs, costs


def _affected(needs: dict[str, set[str]], differing: set[str]) -> set[str]:
    """The settings that differ, and every network that they reach, directly or through another."""
    while more := {network for network, reads in needs.items() if reads & differing} - differing:
        differing |= more
    return differing


def starts_alike(layout: Layout, states: dict[int, Tensors]) -> bool:
    """Whether runs that would share a network start with the same weights. Separately trained ones may not."""
    first: dict[int, Tensors] = {}
    for run, state in states.items():
        other = first.setdefault(layout.order.index(run) // layout.members, state)
        shared = (name for name in state if network_of(name) in layout.shared)
        if other is not state and not all(torch.equal(state[name], other[name]) for name in shared):
            return False
    return True
