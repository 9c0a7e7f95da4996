"""A stack's update as something to call: plain and run by run, or traced and accelerated."""

import dataclasses
import functools
import logging
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor
from torch.fx import GraphModule

from fql_trainer.algorithms.base.algorithm import Phase
from fql_trainer.learner import compiling, cpu, products, streams, tracing
from fql_trainer.learner.acceleration import Acceleration, is_gpu
from fql_trainer.learner.compiling import Update
from fql_trainer.learner.feed import Feed
from fql_trainer.learner.objective import network_of
from fql_trainer.learner.stacking import Layout
from fql_trainer.learner.subgraphs import Subgraph, cut
from fql_trainer.learner.update import STEP_RATES, Gradient, Inputs, update
from fql_trainer.support.limits import usable_cores

log = logging.getLogger(__name__)

#: The numbers of the phases that run in one update.
Due = tuple[int, ...]
#: The traced update of each kind, in float32.
Graphs = dict[Due, GraphModule]


@dataclasses.dataclass(frozen=True)
class Program:
    """Updates a stack's state."""

    #: Makes an update of each of those kinds, from the feed's next steps. The feed must have prepared them all.
    advance: Callable[[Sequence[Due]], None]
    #: Weights, each with the bfloat16 copy that the updates read and keep up to date.
    copies: Sequence[tuple[Tensor, Tensor]] = ()

    def refresh(self) -> None:
        """Call this after anything but an update has changed the weights."""
        for weight, copy in self.copies:
            copy.copy_(weight)


class Builder:
    """Makes programs for one stack.

    Args:
        phases: The algorithm's.
        gradients: Each phase's gradient for one run.
        stacked: Gives each phase's gradient for the whole stack.
        inputs, layout: The stack's tensors, and which of their rows is whose.
        feed: What fills the batch and the rates among the `inputs`.
    """

    def __init__(
        self,
        phases: Sequence[Phase],
        gradients: Sequence[Gradient],
        stacked: Callable[[], Sequence[Gradient]],
        inputs: Inputs,
        layout: Layout,
        feed: Feed,
    ) -> None:
        self._phases, self._gradients, self._stacked = phases, gradients, stacked
        self._inputs, self._layout, self._feed = inputs, layout, feed
        self._device, self._threads = inputs.flat()[0].device, min(torch.get_num_threads(), usable_cores())
        self._period = period = math.lcm(*(phase.every for phase in phases))
        self._stages = stages = sorted({0, *(edge for phase in phases for edge in (phase.start, phase.stop) if edge)})
        #: The kinds of update. The last has every phase of the last stage.
        self.kinds = sorted(
            dict.fromkeys(self.due(start + step) for start in stages for step in range(period)), key=self._size
        )
        self._graphs: dict[bool, Graphs] = {}
        first = len(inputs.state) + len(inputs.totals)
        paths = [{key} if isinstance(key, str) else set(key) for key in inputs.batch]
        #: Where observations and a team's states stand among a graph's inputs.
        self.observations = [first + index for index, path in enumerate(paths) if path & {"observation", "state"}]

    def due(self, step: int) -> Due:
        return tuple(number for number, phase in enumerate(self._phases) if phase.is_due(step))

    def updates_until(self, step: int) -> Counter[Due]:
        """How many of the first `step` updates are of each kind."""
        counts: Counter[Due] = Counter()
        for start, stop in zip(self._stages, [*self._stages[1:], step], strict=True):
            for first in range(start, start + self._period):
                counts[self.due(first)] += len(range(first, min(stop, step), self._period))
        return counts

    def _size(self, due: Due) -> tuple[int, int]:
        return max((self._phases[number].start for number in due), default=0), len(due)

    def of_run(self, run: int) -> Inputs:
        return self._inputs.holding([self._layout.row(value, run) for value in self._inputs.flat()])

    def graphs(self, compiled: bool) -> Graphs:
        """Those of the whole stack, or those of one run if the CPU's back end is to apply them to each.

        One run alone has no run axis either, because batched products are slower than plain ones.
        """
        whole = len(self._layout.order) > 1 and not self._for_the_cpu(compiled)
        if whole not in self._graphs:
            gradients, inputs = (self._stacked(), self._inputs) if whole else (self._gradients, self.of_run(0))

            def traced(due: Due) -> GraphModule:
                phases = self._numbered(due)
                return tracing.trace(lambda *tensors: update(phases, gradients, inputs.holding(tensors)), inputs.flat())

            self._graphs[whole] = {due: traced(due) for due in self.kinds}
        return self._graphs[whole]

    def update_plainly(self, due: Due, inputs: Inputs) -> None:
        """For one run."""
        update(self._numbered(due), self._gradients, inputs)

    def build(self, acceleration: Acceleration) -> Program:
        """Capturing runs a few updates. Inductor compiles at an update's first call."""
        if not acceleration.traced:
            return Program(_one_by_one({due: functools.partial(self._run_by_run, due) for due in self.kinds}))
        if self._for_the_cpu(acceleration.compile):
            return self._on_kernels(acceleration)
        return self._through_torch(acceleration)

    def _for_the_cpu(self, compiled: bool) -> bool:
        return compiled and not is_gpu(self._device)

    def _on_kernels(self, acceleration: Acceleration) -> Program:
        graphs, layout, feed = [*self.graphs(compiled=True).values()], self._layout, self._feed
        fixed = [*self._inputs.state.values(), *self._inputs.totals.values()]
        tensors = [*fixed, *(steps[0] for steps in feed.ahead.values())]
        shared = {position for position, tensor in enumerate(tensors) if len(tensor) < len(layout.order)}
        if any(name.startswith("adam_") and network_of(name) in layout.shared for name in self._inputs.state):
            # Runs that train a network together have the same learning rate.
            keys = enumerate(feed.ahead, len(fixed))
            shared |= {position for position, key in keys if str(key).partition(".")[0] in STEP_RATES}
        rounded = [node for graph in graphs for node in products.rounded(graph, self.observations)]
        executable = cpu.Executable(
            graphs,
            inputs=[[layout.row(tensor, run) for tensor in tensors] for run in layout.order],
            threads=self._threads,
            members=layout.members,
            shared=shared,
            per_step={at: steps.stride(0) * steps.itemsize for at, steps in enumerate(feed.ahead.values(), len(fixed))},
            bfloat16=set(rounded) if acceleration.precision == "bfloat16" else (),
        )
        if executable.unknown:
            names = ", ".join(executable.unknown)
            log.info(f"The compiled update has no kernel for {names}, and calls torch for that, which is slower.")
        numbers = {due: number for number, due in enumerate(self.kinds)}
        return Program(lambda dues: executable.run([numbers[due] for due in dues], feed.skip(len(dues))))

    def _through_torch(self, acceleration: Acceleration) -> Program:
        traced, names = self.graphs(acceleration.compile), [*self._inputs.state]
        inputs = (self._inputs if len(self._layout.order) > 1 else self.of_run(0)).flat()
        recipe = acceleration.recipe(self._device)
        graphs, copied = products.rewrite([*traced.values()], recipe, self.observations, range(len(names)))
        copies = [(inputs[position], inputs[position].bfloat16()) for position in copied]
        tensors = [*inputs, *(copy for _, copy in copies)]
        steered = {name for phase in self._phases for name in phase.steered}
        owners = [network_of(name) if "." in name or name in steered else None for name in names]
        owners += [None] * (len(inputs) - len(names)) + [owners[position] for position in copied]
        updates = {
            due: self._assemble(graph, cut(graph, owners, fine=acceleration.streams), tensors, acceleration)
            for due, graph in zip(traced, graphs, strict=True)
        }
        return Program(_one_by_one(updates), copies)

    def _assemble(
        self, graph: GraphModule, subgraphs: list[Subgraph], tensors: list[Tensor], acceleration: Acceleration
    ) -> Update:
        device, feed = self._device, self._feed
        runnable: Callable[..., Callable] = compiling.compiled if acceleration.compile else compiling.eager
        subgraphs = [dataclasses.replace(subgraph, run=runnable(subgraph.run)) for subgraph in subgraphs]
        function = (
            streams.on_streams(graph, subgraphs, device) if acceleration.streams else streams.in_turn(graph, subgraphs)
        )

        def run_once() -> None:
            feed.take()
            function(*tensors)

        return compiling.captured(run_once, device) if acceleration.cuda_graph else run_once

    @torch.no_grad()
    def _run_by_run(self, due: Due) -> None:
        self._feed.take()
        layout = self._layout
        for row, run in enumerate(layout.order, 1):
            inputs = self.of_run(run)
            if row % layout.members:  # only a group's last run moves the networks that the group shares
                state = inputs.state
                state |= {name: value.clone() for name, value in state.items() if network_of(name) in layout.shared}
            self.update_plainly(due, inputs)

    def _numbered(self, due: Due) -> dict[int, Phase]:
        return {number: self._phases[number] for number in due}


def _one_by_one(updates: Mapping[Due, Update]) -> Callable[[Sequence[Due]], None]:
    def advance(dues: Sequence[Due]) -> None:
        for due in dues:
            updates[due]()

    return advance
